"""The labels that people give to new images at the review desk.

Such an image is stored as a case that has the model's prediction for its label, until somebody gives it one. A run of
`monitor` has a fair sample of them in the order in which they were drawn, and a run of `select` has ranked picks.
"""

from typing import Any

import pandas as pd

from faultlens.core.base import Rate, rate
from faultlens.core.store.reviews import Reviews, Verdict
from faultlens.core.store.run import MONITOR, Run, runs_in

VERDICT_TITLES: dict[str, str] = {
    Verdict.RELABELLED: "Labelled",
    Verdict.INVALID: "None of the classes",
    Verdict.UNSURE: "Unsure",
}
NO_LABEL = -1
_FROM_LABELS = ("clean", "recall")


def labels_in(run: Run) -> pd.DataFrame:
    """Return `image`, `prediction`, `review` and `label` for each of the run's own cases, in their order."""
    stored = run.cases()
    table = Reviews(run).annotated(stored.view(stored.columns("case", "seed", "label", "prediction")))
    label = table["label"].where(table["review"] == Verdict.RELABELLED, NO_LABEL)
    return table[["prediction", "review"]].assign(image=table["seed"], label=label)


def unbroken_start(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows before the first without a verdict. Only they are fair: one who skips, skips the hard ones."""
    return table[(table["review"] != "").cummin().astype(bool)]


def accuracy_of(labels: pd.DataFrame) -> Rate:
    """An image of no class has no right answer. One that is unsure counts as wrong, but for the interval's high end."""
    is_labelled = labels["review"] == Verdict.RELABELLED
    correct = int((is_labelled & (labels["label"] == labels["prediction"])).sum())
    at_best = rate(correct + int((labels["review"] == Verdict.UNSURE).sum()), len(labels))
    return rate(correct, len(labels)) | {"high": at_best["high"]}


def fair_scores(labels: pd.DataFrame, class_keys: list[str]) -> dict[str, Rate]:
    """Return the accuracy on a fair sample, and the recall of each class that it holds."""
    if labels.empty:
        return {}
    scores = {"clean": accuracy_of(labels)}
    for label in sorted(set(labels["label"]) - {NO_LABEL}):
        scores[f"recall[{class_keys[label]}]"] = accuracy_of(labels[labels["label"] == label])
    return scores


def with_labels_so_far(run: Run, result: dict[str, Any]) -> dict[str, Any]:
    """Return a result with the scores that its fair sample gives by now, if it has one. Its gate stays as it was."""
    if not (result.get("to_label") and (run.shares_verdicts or (run.folder / "reviews").exists())):
        return result
    kept = {name: value for name, value in result["scores"].items() if name.partition("[")[0] not in _FROM_LABELS}
    scores = fair_scores(unbroken_start(labels_in(run)), result["class_keys"])
    lacking = {name: why for name, why in result["not_measured"].items() if not (scores and name in _FROM_LABELS)}
    return {**result, "scores": kept | scores, "not_measured": lacking}


def picks_from(monitor: Run) -> list[Run]:
    """Return the runs of `select` on these images, the oldest first."""
    sources = {run.id for run in Reviews(monitor).lineage()}
    found = [run for run in runs_in(monitor.folder.parent) if run.study != MONITOR and run.shares_verdicts]
    own = [run for run in found if run.request.cases in sources and run.has_cases]
    return sorted(own, key=lambda run: run.created)


def every_label(monitor: Run) -> pd.DataFrame:
    """Return each image that has a verdict, with the `run` and `row` of its case, and whether it `is_fair`."""
    runs = [run for run in (monitor, *picks_from(monitor)) if run.has_cases]
    tables = [labels_in(run).assign(run=run.id, row=lambda table: table.index) for run in runs]
    if not tables:
        return pd.DataFrame(columns=["image", "prediction", "review", "label", "run", "row", "is_fair"])
    fair = set(unbroken_start(tables[0])["image"] if monitor.has_cases else ())
    judged = pd.concat(tables, ignore_index=True).query("review != ''")
    # Where two runs hold an image and disagree, nobody's label is taken for the right one.
    is_disputed = judged.groupby("image")["label"].transform("nunique").gt(1) & ~judged["image"].isin(fair)
    judged.loc[is_disputed, "review"] = Verdict.UNSURE.value
    judged.loc[is_disputed, "label"] = NO_LABEL
    return judged.drop_duplicates("image").assign(is_fair=lambda table: table["image"].isin(fair))
