"""What hardening gained and cost, as words."""

from collections.abc import Iterator, Mapping, Sequence

from faultlens.core.base.phrases import percent, plural
from faultlens.core.base.rates import FLOAT_SLACK
from faultlens.core.base.titles import method_title
from faultlens.core.reports.text.facts import columns
from faultlens.core.reports.text.findings import Finding
from faultlens.core.results.studies import Accuracies, Blend, CorruptionChange, Gain, clean_drop

_ENOUGH_TO_CHOOSE_BY = 200  # images


def points(value: float) -> str:
    """Write a difference of two shares."""
    return f"{100 * value:.1f} points"


def gain_text(gain: Gain) -> str:
    return f"{100 * gain['mean']:+z.1f}"


def gain_interval(gain: Gain) -> str:
    if gain["low"] is None or gain["high"] is None:
        return ""
    return f"{100 * gain['low']:+z.1f} to {100 * gain['high']:+z.1f}"


def blend_findings(blend: Blend, before: Accuracies, after: Accuracies) -> Iterator[Finding]:
    """Say what `max_clean_drop` chose, and whether the reported images bear it out."""
    images = f"{plural(blend['images'], 'image')} set aside for this choice"
    limit = points(blend["limit"])
    if blend["share"] == 0:
        yield Finding(f"Every blend, down to a tenth of the trained weights, lost more than {limit} on {images}.")
    else:
        cost = f"fell by {points(blend['drop'])}" if blend["drop"] > 0 else "did not fall"
        chosen = f"The model is a blend of {blend['share']:.0%} trained and {1 - blend['share']:.0%} original weights"
        if blend["share"] == 1:
            chosen = "The trained weights were kept whole"
        yield Finding(f"{chosen}. On {images}, clean accuracy {cost} (limit: {limit}).")
    drop = clean_drop(before, after)
    if drop > blend["limit"] + FLOAT_SLACK:
        yield Finding(
            f"On the reported images clean accuracy fell by {points(drop)}, which is more than the {limit} asked for. "
            "A smaller max_clean_drop leaves room for that difference between samples."
        )
    if blend["images"] < _ENOUGH_TO_CHOOSE_BY:
        yield Finding(f"So few images make the choice rough: each is worth {points(1 / blend['images'])}.")


def corruption_findings(changes: Sequence[CorruptionChange]) -> Iterator[Finding]:
    """Name the changes under which the model became clearly worse."""
    worse = [one for one in changes if one["gain"]["high"] is not None and one["gain"]["high"] < 0]
    if worse:
        listed = ", ".join(f"{method_title(one['name'])} ({gain_text(one['gain'])} points)" for one in worse)
        yield Finding(f"It became clearly worse under: {listed}.")


def gain_lines(
    changes: Sequence[CorruptionChange], gains: Mapping[str, Gain], before: Accuracies, after: Accuracies
) -> list[str]:
    """Return a table of each corruption's accuracy over its severities, the unseen first."""
    rows = [["Change", "Before", "After", "Gain", "95% interval"]]
    for group, title in (("unseen", "Never seen"), ("seen", "Trained on")):
        if group not in gains:
            continue
        lines = [(title, before[group], after[group], gains[group])]
        for one in changes:
            if one["seen"] == (group == "seen"):
                lines.append((f"  {one['name']}", one["before"], one["after"], one["gain"]))
        rows += [
            [name, percent(old), percent(new), gain_text(gain), gain_interval(gain)] for name, old, new, gain in lines
        ]
    return columns(rows)
