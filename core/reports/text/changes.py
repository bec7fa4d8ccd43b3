"""A comparison of two models as words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from faultlens.core.base.caveats import base_name
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.results.comparison import FLIPPED, NO_ANSWER, Change, Comparison
from faultlens.core.results.measures import PAIRED_MEASURES, class_measure, is_main, paired_measure
from faultlens.core.results.significance import LEVEL

if TYPE_CHECKING:
    import pandas as pd

_MIN_P_SHOWN = 0.001
_MAX_LISTED = 10
IMAGE_COLUMNS = ("Image", "Class", "Now")


def side_names(comparison: Comparison) -> tuple[str, str]:
    """Two checkpoints often have the same name, and are then told apart by their runs."""
    first = comparison["first"]
    second = comparison["second"]
    if first["model"] != second["model"]:
        return first["model"], second["model"]
    return f"{first['model']} of run {first['run'][-6:]}", f"{second['model']} of run {second['run'][-6:]}"


def tests_explained(comparison: Comparison) -> str:
    sentences = ["p is how often two equally good models would differ this much, by McNemar's exact test."]
    if "corrupted" in comparison["measures"]:
        sentences.append("Under corruptions the counts are of variants, and the test is over images.")
    if any(base_name(name) == "precision" for name in comparison["measures"]):
        sentences.append("For a precision, the counts and the test are of false alarms.")
    corrected = ", after Holm's correction for several measures" if len(comparison["measures"]) > 1 else ""
    return " ".join([*sentences, f"Worse and better need a p under 0.05{corrected}."])


def p_text(p_value: float) -> str:
    return f"< {_MIN_P_SHOWN}" if p_value < _MIN_P_SHOWN else f"{p_value:#.2g}"


def outcome(change: Change) -> str:
    if paid := change.get("at_the_cost_of"):
        return f"a trade against {_listed(paid)}"
    if change["beyond_chance"]:
        return "worse" if change["regressed"] > change["fixed"] else "better"
    return "could be chance" if change["fixed"] or change["regressed"] else "the same"


def outcome_with_p(change: Change) -> str:
    words = outcome(change)
    sign = "" if change["p_value"] < _MIN_P_SHOWN else "= "
    is_lost_by_correction = change["p_value"] < LEVEL and not change["beyond_chance"]
    remark = ", but one of several tests" if is_lost_by_correction else ""
    return f"{words[0].upper()}{words[1:]} (p {sign}{p_text(change['p_value'])}{remark})"


def headline(comparison: Comparison, earlier: str, later: str) -> Finding:
    paired = _paired_headline(comparison, earlier, later)
    if (shortcut := comparison.get("shortcut")) is None:
        return paired
    before, after = shortcut["before"], shortcut["after"]
    if not after:
        cue = f"The shortcut is gone: it carried {before:.0%} of the images, and the new audit finds none."
    elif not before:
        cue = f"The new model has a shortcut, which carries {after:.0%} of the images."
    else:
        cue = f"A shortcut remains: it carried {before:.0%} of the images, and now {after:.0%}."
    return Finding(f"{cue} {paired.text}")


def _paired_headline(comparison: Comparison, earlier: str, later: str) -> Finding:
    measures = comparison["measures"]
    same = comparison["agreement"]["same"] if "agreement" in comparison else None
    is_unchanged = not any(change["fixed"] or change["regressed"] for change in measures.values())
    if same and (not measures or (is_unchanged and same["count"] < same["total"])):
        return Finding(f"{earlier} and {later} make the same prediction for {counts(same)} images.")
    for name, change in measures.items():
        if is_main(name) and (paid := change.get("at_the_cost_of")):
            own = class_measure(name, paid[0])
            return Finding(
                f"Compared with {earlier}, {later} trades {paid[0]} for the other classes "
                f"{paired_measure(name).paired_where}: its recall went from {moved(measures[own], ' to ')}, while "
                f"accuracy went from {moved(change, ' to ')}."
            )
    if is_unchanged:
        return Finding(f"Nothing changed: {later} is correct on just the same images as {earlier}.")
    sides = []
    for word in ("worse", "better"):
        names = [name for name, change in measures.items() if outcome(change) == word]
        names = [name for name in names if is_main(name) or ("[" not in name and "corrupted" not in names)]
        names = [name for name in names if base_name(name) != "precision"]  # which is tested only by its false alarms
        names = [name for name in names if name == base_name(name) or base_name(name) not in names]
        if names:
            sides.append(f"{word} {_listed([paired_measure(name).paired_where for name in names])}")
    if not sides:
        return Finding(
            f"Compared with {earlier}, {later} is not shown to be better or worse: what changed could be chance."
        )
    return Finding(f"Compared with {earlier}, {later} is {', but '.join(sides)}, by more than chance.")


def measure_findings(comparison: Comparison) -> Iterator[Finding]:
    for name, change in comparison["measures"].items():
        if is_main(name) and (change["fixed"] or change["regressed"]):
            counted = f"{change['regressed']:,} regressed and {change['fixed']:,} fixed, of {out_of(name, change)}"
            yield Finding(f"{paired_measure(name).title} went from {moved(change, ' to ')}: {counted}.", measure=name)


def agreement_finding(comparison: Comparison) -> Iterator[Finding]:
    if "agreement" not in comparison:
        return
    same, gap = comparison["agreement"]["same"], comparison["agreement"]["largest_gap"]
    flips = same["total"] - same["count"]
    sentence = f"The prediction flips for {flips:,} of {plural(same['total'], 'clean image')}."
    if not flips:
        sentence = f"The prediction is the same for each of the {plural(same['total'], 'clean image')}."
    yield Finding(sentence if gap is None else f"{sentence} The largest gap between two probabilities is {gap:.2g}.")


def flipped_table(comparison: Comparison, flips: "pd.DataFrame") -> Table:
    names = [*comparison["classes"], "NaN"]
    rows = flips.head(_MAX_LISTED).to_dict("records")
    listed = [(row["image"], names[row["prediction_before"]], names[row["prediction_after"]]) for row in rows]
    title = regressed_title(FLIPPED, len(listed), len(flips))
    return Table(title, ("Image", "Before", "After"), listed, is_detail=True)


def moved(change: Change, between: str = " → ") -> str:
    return f"{percent(change['before'])}{between}{percent(change['after'])}"


def out_of(measure: str, change: Change) -> str:
    if change["total"] != change["images"]:
        return f"{change['total']:,} variants of {plural(change['images'], 'image')}"
    if base_name(measure) == "precision":
        return f"{plural(change['total'], 'image')} of other classes"
    return plural(change["total"], "case" if base_name(measure) == "replayed" else "image")


def measures_table(comparison: Comparison, title: str, *, main: bool) -> Iterator[Table]:
    """Yield the table of the main measures, or that of the single corruptions with the greatest loss first."""
    chosen = [(name, change) for name, change in comparison["measures"].items() if is_main(name) == main]
    if not main:
        chosen.sort(key=lambda entry: entry[1]["fixed"] - entry[1]["regressed"])
    rows = [
        (
            paired_measure(name).title,
            percent(change["before"]),
            percent(change["after"]),
            *(f"{count:,}" for count in (change["regressed"], change["fixed"], change["total"])),
            p_text(change["p_value"]),
            outcome(change),
        )
        for name, change in chosen
    ]
    if rows:
        header = ("Measure", "Before", "After", "Regressed", "Fixed", "Of", "p", "Outcome")
        yield Table(title, header, rows, tests_explained(comparison) if main else "", is_detail=not main)


def regressed_rows(changes: "pd.DataFrame", measure: str) -> "pd.DataFrame":
    return changes[(changes["measure"] == measure) & (changes["after"] < changes["before"])]


def regressed_table(comparison: Comparison, changes: "pd.DataFrame") -> Iterator[Table]:
    """Name the first few images that regressed, for the first measure that has any."""
    for measure in PAIRED_MEASURES:
        rows = regressed_rows(changes, measure)
        if len(rows):
            classes = comparison["classes"]
            listed = [
                (row["image"], classes[row["label"]], what_happened(row, classes))
                for row in rows.head(_MAX_LISTED).to_dict("records")
            ]
            yield Table(regressed_title(measure, len(listed), len(rows)), IMAGE_COLUMNS, listed, is_detail=True)
            return


def regressed_title(measure: str, shown: int, count: int) -> str:
    some = f"{shown} of {count:,}" if shown < count else f"{count:,}"
    if measure == FLIPPED:
        return f"Predictions that flip ({some})"
    return f"Regressed {paired_measure(measure).paired_where} ({some})"


def what_happened(row: dict[Any, Any], classes: list[str]) -> str:
    if row["of"] > 1:
        return f"{row['before']} → {row['after']} of {row['of']} right"
    if row["prediction_after"] != NO_ANSWER:
        return f"taken for {classes[row['prediction_after']]}"
    return "not robust" if row["measure"] == "robust" else "wrong"


def _listed(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
