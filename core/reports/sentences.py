"""Results in plain words, worded from the numbers. The command line and the pages say the same."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from faultlens.core.base.numbers import threat_text
from faultlens.core.base.rates import Rate, clearly_above, rate, share
from faultlens.core.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {"clean": "Clean", "replayed": "Replayed", "fresh": "Fresh attack"}
_TITLES = {
    **{name: name.upper() for name in ("fgsm", "pgd", "be-st", "km-st", "zol")},
    **{"deepgini": "DeepGini", "random": "Random", "fgsm+pgd": "FGSM + PGD", "before": "Before", "after": "After"},
}
_NEAR_ZERO = 0.1


def method_title(name: str) -> str:
    return _TITLES.get(name, name)


def percent(value: Rate) -> str:
    """Write a rate, which reads 0% or 100% only when it is exactly that."""
    fraction = share(value)
    if fraction is None:
        return "not defined"
    return f"{fraction:.0%}" if fraction in (0, 1) else f"{min(max(fraction, 0.001), 0.999):.1%}"


def counts(value: Rate) -> str:
    return f"{value['count']:,} of {value['total']:,}"


def interval(value: Rate) -> str:
    return "" if value["low"] is None else f"{100 * value['low']:.1f}–{value['high']:.1%}"


def rate_text(value: Rate) -> str:
    details = f"{counts(value)}; 95% interval {interval(value)}" if value["total"] else counts(value)
    return f"{percent(value)} ({details})"


def bound(summary: Mapping[str, Any]) -> str:
    return threat_text(summary["threat"]["norm"], summary["threat"]["eps"])


def findings(run: Run) -> list[str]:
    """Return what a finished run found, the headline first."""
    summary = run.summary
    if summary["status"] != "done":
        return []
    match run.study:
        case "check" if not summary.get("labelled", True):
            return ["The model runs on these images. They have no labels, so its accuracy is not defined."]
        case "check" | "train":
            return [f"The model gets {counts(summary['clean'])} images right ({percent(summary['clean'])})."]
        case "generate":
            return _generated(run, summary)
        case "select":
            return [f"{method_title(summary['method'])} picked {summary['selected']:,} of {summary['pool']:,} cases."]
        case "harden":
            return _hardened(summary)
        case "selection":
            return compared(run.table("selection"))
        case "tour":
            parts = run.parts()
            return [line for key in ("hardened", "attack", "picks", "comparison") for line in findings(parts[key])[:2]]
    return []


def compared(table: "pd.DataFrame") -> list[str]:
    """Say how the strategies did against the random control, at the largest share."""
    last = table[table["share"] == table["share"].max()]
    replayed, fresh = (
        {row["strategy"]: rate(row["count"], row["total"]) for _, row in last[last["measure"] == name].iterrows()}
        for name in ("replayed", "fresh")
    )
    best = max(fresh.values(), key=lambda value: value["count"])
    ordered = sorted(replayed.values(), key=lambda value: value["count"])
    lines = [
        f"Retraining on {last['cases'].max():,} picked cases fixed {percent(ordered[0])} to {percent(ordered[-1])} of "
        f"the known failures; under a fresh attack at most {percent(best)} of images stayed right."
    ]
    control = replayed.pop("random")
    groups: dict[str, list[str]] = {}
    for name, value in replayed.items():
        verdict = "above" if clearly_above(value, control) else "below" if clearly_above(control, value) else ""
        groups.setdefault(verdict or "not distinguishable from", []).append(f"{method_title(name)} ({percent(value)})")
    clauses = [f"{', '.join(names)} {'was' if len(names) == 1 else 'were'} {how} it" for how, names in groups.items()]
    if clauses:
        lines.append(f"Random picks fixed {percent(control)}: {'; '.join(clauses)}. This is one training seed.")
    return lines


def _generated(run: Run, summary: Mapping[str, Any]) -> list[str]:
    method, broken = run.request.options["method"], summary["broken"]
    if broken["total"] == 0:
        return ["The model was wrong on every image before any attack, so there was nothing to break."]
    what = f"broke {counts(broken)} images that the model had right"
    if not summary.get("labelled", True):
        what = f"changed the prediction for {counts(broken)} images"
    lines = [f"Within {bound(summary)}, {method_title(method)} {what} ({percent(broken)})."]
    if method == "fgsm" and broken["count"] < broken["total"]:
        lines.append("FGSM takes a single step and misses failures. What it leaves unbroken is not robust: try PGD.")
    return lines


def _hardened(summary: Mapping[str, Any]) -> list[str]:
    before, after = summary["before"], summary["after"]

    def change(measure: str) -> str:
        return f"from {percent(before[measure])} to {percent(after[measure])}"

    lines = [
        f"Under a fresh attack within {bound(summary)}, accuracy went {change('fresh')}. "
        f"Clean accuracy went {change('clean')}."
    ]
    if clearly_above(after["replayed"], after["fresh"]) and (share(after["fresh"]) or 0) < _NEAR_ZERO:
        lines.append(
            f"The model now passes {percent(after['replayed'])} of the old failures, yet a new attack breaks it almost "
            "as before. Passing stored tests is not robustness."
        )
    if "stopped" in summary:
        lines.append(f"The loop stopped after round {summary['rounds']}. {summary['stopped']['why']}")
    if gate := summary.get("gate"):
        verdict = "meets" if gate["passed"] else "is not shown to meet"
        lines.append(
            f"On the test images, {gate['measure']} accuracy ({percent(after[gate['measure']])}) {verdict} the target "
            f"of {100 * gate['target']:g}%."
        )
    return lines
