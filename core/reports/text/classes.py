"""Each class's figures, the decision rule, and what an auditor must know of a run, as words and tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from faultlens.core.base.caveats import base_name
from faultlens.core.base.phrases import counts, interval, percent, plural, rate_text
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.results.labels import data_label, decision_text
from faultlens.core.results.measures import BUILT_IN, class_in, class_measure
from faultlens.core.store.run import Run

_COLUMNS = {
    "recall": "Recall",
    "precision": "Precision",
    "worst_slice": "Worst slice",
    "corrupted": "Under corruptions",
    "robust": "Under attack",
    "proved": "Proved",
    "replayed": "On the suite",
}
_MAX_ROWS = 30
_MAX_FINDINGS = 2
_CONDITIONS = {"corrupted": "under corruptions", "robust": "under attack", "proved": "by proof"}


def class_table(scores: Mapping[str, Any], guarded: Sequence[str], most: int | None = _MAX_ROWS) -> Iterator[Table]:
    """The guarded classes come first, and then the lowest recall."""
    recalls = {class_in(name) or "": value for name, value in scores.items() if base_name(name) == "recall"}
    keys = sorted(recalls, key=lambda key: (key not in guarded, recalls[key]["count"] / recalls[key]["total"]))
    measured = {base_name(name) for name in scores if class_in(name) is not None}
    shown = [measure for measure in _COLUMNS if measure in measured]
    rows = [
        [key, f"{recalls[key]['total']:,}", *(_cell(scores.get(class_measure(measure, key))) for measure in shown)]
        for key in keys[:most]
    ]
    note = "In brackets are 95% confidence intervals."
    if len(shown) > 2:
        note = f"All but precision are the class's recall under that condition. {note}"
    if len(rows) < len(keys):
        note += f" These are {len(rows)} of {len(keys):,} classes; the HTML report and --json have all."
    if rows:
        yield Table("Each class", ("Class", "Images", *(_COLUMNS[measure] for measure in shown)), rows, note)


def guarded_findings(scores: Mapping[str, Any], guarded: Sequence[str]) -> Iterator[Finding]:
    """For the commands that have no findings of their own about a class."""
    for key in guarded[:_MAX_FINDINGS]:
        if (recall := scores.get(class_measure("recall", key))) is None:
            continue
        parts = [f"{percent(recall)} on clean images ({counts(recall)})"]
        for measure, where in _CONDITIONS.items():
            if value := scores.get(class_measure(measure, key)):
                parts.append(f"{percent(value)} {where}")
        yield Finding(f"The recall of {key} is {', '.join(parts)}.")
    if "unsure" in scores:
        yield Finding(
            f"{counts(scores['unsure'])} images go to a person, and accuracy on the others is "
            f"{percent(scores['decided'])}."
        )


def suggestion_text(suggested: Mapping[str, Any]) -> str:
    return (
        f"For a recall of {suggested['target_recall']:g}, use --threshold {suggested['value']:g}. It was chosen on "
        f"half of the images. On the other half, recall is {rate_text(suggested['recall'])}, and precision "
        f"{rate_text(suggested['precision'])}."
    )


def statement(run: Run, result: Mapping[str, Any]) -> Iterator[Table]:
    """Say what was tested and what was not, for someone who did not run the audit."""
    request = run.request
    images = f"{plural(result['images'], 'image')} of the {request.split} split of {data_label(run)}"
    grouping = "Every image was taken as independent."
    if request.group:
        grouping = f"Images with one value of {request.group} were taken as one item."
    rows = [
        ("Decision rule", f"The model {decision_text(result.get('decision'))}."),
        ("Data", f"{images}{', a seeded sample' if request.limit else ''}. {grouping}"),
        ("Data's fingerprint", run.env.get("data", {}).get("fingerprint", "not recorded")),
        ("Model's fingerprint", run.env.get("model", {}).get("weights_sha256", "not recorded")),
    ]
    codes = dict.fromkeys(one["code"] for one in result.get("caveats", ()) if one["measures"])
    listed = f"{', '.join(codes)}. The warnings have each in full." if codes else "None bears on a figure."
    if "caveats" in result:
        rows.append(("Caveats", listed))
    yield Table("What was tested", ("What", "How"), rows)
    reasons: dict[str, list[str]] = {}
    for measure, reason in result["not_measured"].items():
        reasons.setdefault(reason, []).append(BUILT_IN[measure].title if measure in BUILT_IN else measure)
    if reasons:
        rows = [(", ".join(some), why) for why, some in reasons.items()]
        yield Table("What was not measured", ("Measure", "Why"), rows)


def _cell(value: Any) -> str:
    return f"{percent(value)} ({interval(value)})" if value and value["total"] else "–"
