"""What `--preset` names.

Each attack or fuzzer declares the papers' settings for it, and the catalog carries them as its trait `presets`.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

from faultlens.core.base.errors import UserError

# The searches of `evaluate`.
ADAPTIVE = "adaptive"
EXHAUSTIVE = "exhaustive"
QUICK = "quick"

DRTEST_LEVELS = ("drtest-low", "drtest", "drtest-high")
PRESETS = ("robot", "covtesting", "drtest", "drtest-low", "drtest-high")
# RobOT's L∞ budget for each family of data, which is the same for all of its attacks.
ROBOT_EPS = {"mnist": 0.3, "fashion-mnist": 0.03, "svhn": 0.03, "cifar10": 0.01}


class PaperSettings(TypedDict):
    """How one paper runs one method."""

    preset: str
    family: str | None  # of the data that they are for; None for any data
    eps: float | None  # the L∞ budget, if the paper sets one
    options: dict[str, Any]


def paper_settings(preset: str, family: str | None = None, eps: float | None = None, **options: Any) -> PaperSettings:
    return PaperSettings(preset=preset, family=family, eps=eps, options=options)


def preset_for(preset: str, method: str, declared: Sequence[PaperSettings], family: str | None) -> PaperSettings:
    """Return the one of the method's `declared` settings that the preset has for this family of data."""
    of_preset = [settings for settings in declared if settings["preset"] == preset]
    if not of_preset:
        raise UserError(f"The {preset} preset has no settings for {method}: that paper does not use it.")
    for settings in of_preset:
        if settings["family"] in (None, family):
            return settings
    families = ", ".join(str(settings["family"]) for settings in of_preset)
    raise UserError(f"The {preset} preset has {method} settings for {families} only. Give --eps and --set.")
