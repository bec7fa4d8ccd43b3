"""The papers' settings for each attack, by data set."""

from typing import Any

from faultlens.core.base.errors import UserError

PRESETS = ("robot", "covtesting", "drtest", "drtest-low", "drtest-high")
_ROBOT_EPS = {"mnist": 0.3, "fashion-mnist": 0.03, "svhn": 0.03, "cifar10": 0.01}
_COVTESTING = {
    "mnist": (0.3, 0.03, 20),
    "svhn": (8 / 255, 0.01, 30),
    "cifar10": (8 / 255, 2 / 255, 30),
}  # eps, step, steps
_DRTEST = {  # low, middle and high
    "fgsm": {"mnist": (0.2, 0.3, 0.4), "cifar10": (0.01, 0.02, 0.03)},
    "cw": {"mnist": (9.0, 10.0, 11.0), "cifar10": (0.1, 0.2, 0.3)},
    "jsma": {"mnist": (0.09, 0.1, 0.11), "cifar10": (0.09, 0.1, 0.11)},
}


def preset_for(preset: str, method: str, family: str | None) -> tuple[float | None, dict[str, Any]]:
    """Return the L∞ budget, if the preset has one, and the method's options."""

    def by_data(table: dict[str, Any]) -> Any:
        if family not in table:
            raise UserError(
                f"The {preset} preset has {method} settings for {', '.join(table)} only. Give --eps and --set."
            )
        return table[family]

    level = {"drtest-low": 0, "drtest-high": 2}.get(preset, 1)
    match preset.partition("-")[0], method:
        case "robot", "fgsm":
            return by_data(_ROBOT_EPS), {"random_start": True}
        case "robot", "pgd":
            return by_data(_ROBOT_EPS), {"steps": 10, "reach": 10 / 6}
        case "robot", "fgsm+pgd":
            return by_data(_ROBOT_EPS), {}
        case "robot", "fol-fuzz":
            return None, {"least_step": 0.0, "least_gradient": 1e-3}
        case "covtesting", "pgd":
            eps, step, steps = by_data(_COVTESTING)
            return eps, {"steps": steps, "reach": steps * step / eps}
        case "covtesting", "cw":
            return None, {"constant": 10.0, "searches": 1, "steps": 50, "rate": 0.1}
        case "covtesting", "deephunter":
            return None, {"wide": True, "single_shot": True}
        case "drtest", "fgsm":
            return by_data(_DRTEST[method])[level], {}
        case "drtest", "cw":
            return None, {
                "constant": by_data(_DRTEST[method])[level],
                "searches": 1,
                "steps": 1000,
                "rate": 0.1,
                "spread": True,
            }
        case "drtest", "jsma":
            return None, {"gamma": by_data(_DRTEST[method])[level], "spread": True}
    raise UserError(f"The {preset} preset has no settings for {method}: that paper does not use it.")
