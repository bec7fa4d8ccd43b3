"""An audit's stored cases: the sets behind its findings and marks, each under a key, and what review made of them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Rate, rate
from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.phrases import plural
from faultlens.core.base.titles import method_title
from faultlens.core.results import shortcuts
from faultlens.core.results.audit import FINDING_IMAGES
from faultlens.core.store.reviews import Verdict
from faultlens.core.store.run import Run

_NUMBERED = re.compile(r"(slice|class|cell)_(\d{1,9})(?:_(-?\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Subset:
    title: str
    rows: NDArray[np.intp]  # of the case table, in the order of showing
    images: pd.DataFrame | None = None  # for untouched images, their rows of `images`: the right ones too


def subset(run: Run, key: str, cases: pd.DataFrame) -> Subset | None:
    """Return None for a key that names nothing. `cases` is the table of all stored cases."""
    methods = cases["method"]
    summary = run.summary
    if key == "attacks":
        is_attacked = ~methods.isin([UNCHANGED, shortcuts.METHOD, *summary["scores"]])
        return Subset("Broken by an attack", np.flatnonzero(is_attacked))
    for cue in summary.get("shortcuts", ()):
        if key == shortcuts.PICTURES.format(cue["number"]):
            is_own = (methods == shortcuts.METHOD) & (cases["prediction"] == cue["label"])
            return Subset(f"Images with the cue of {cue['class']}", np.flatnonzero(is_own))
    if key.startswith("change_") and (name := key.removeprefix("change_")) in summary["scores"]:
        return Subset(f"Broken by {method_title(name)}", np.flatnonzero(methods == name))
    if not summary.get("labelled", True) or (found := _untouched(run, key, (*summary["classes"], "NaN"))) is None:
        return None
    title, images = found
    rows = np.flatnonzero((methods == UNCHANGED) & cases["seed"].isin(images["image"]))
    if key == "sure":
        rows = rows[np.argsort(-cases["confidence"].to_numpy()[rows], kind="stable")]
    return Subset(title, rows, images)


def _untouched(run: Run, key: str, names: tuple[str, ...]) -> tuple[str, pd.DataFrame] | None:
    images = run.table("images")
    if key in ("mistakes", "sure"):
        return "Clean mistakes" if key == "mistakes" else "Clean mistakes, the surest first", images
    if key.startswith("finding_") and FINDING_IMAGES in run.table_names():
        named = run.table(FINDING_IMAGES).query("subset == @key")["image"]
        return f"Mistakes behind {key.replace('_', ' ')}", images[images["image"].isin(named)]
    if key == "suspects" and "suspects" in run.table_names():
        suspects = run.table("suspects")
        return "Suspect labels", images[images["image"].isin(suspects.loc[suspects["likely"], "image"])]
    match = _NUMBERED.fullmatch(key)
    if match is None:
        return None
    kind, number, answer = match[1], int(match[2]), match[3]
    if kind == "slice":
        if "slices" not in run.table_names():
            return None
        slices = run.table("slices")
        if number >= len(slices):
            return None
        row = slices.iloc[number]
        images = images[run.table("slice_members")[row["grouping"]] == row["code"]]
        within = row.get("within", -1)
        return f"Mistakes on {row['name']}", images if within < 0 else images[images["label"] == within]
    if number >= len(names) or int(answer or 0) not in range(-1, len(names)):
        return None
    of_class = images[images["label"] == number]
    if answer is None:
        return f"Mistakes on class {names[number]}", of_class
    return f"{names[number]} taken for {names[int(answer)]}", of_class[of_class["prediction"] == int(answer)]


@dataclass(frozen=True)
class MistakeReview:
    judged: int
    corrected: int  # labels
    right_after_all: int  # corrected to the model's own answer
    invalid: int

    @staticmethod
    def of(annotated: pd.DataFrame) -> "MistakeReview":
        mistakes = annotated[annotated["method"] == UNCHANGED]
        return MistakeReview(
            judged=int((mistakes["review"] != "").sum()),
            corrected=int((mistakes["label"] != mistakes["seed_label"]).sum()),
            right_after_all=int((mistakes["label"] == mistakes["prediction"]).sum()),
            invalid=int((mistakes["review"] == Verdict.INVALID).sum()),
        )

    def accuracy(self, found: Rate) -> Rate | None:
        """Return the clean accuracy, without the images that show no class; None if review has not moved it."""
        if not self.right_after_all and not self.invalid:
            return None
        return rate(found["count"] + self.right_after_all, found["total"] - self.invalid)

    def sentence(self) -> str:
        return (
            f"Review of {plural(self.judged, 'clean mistake')} corrected {plural(self.corrected, 'label')}, and found "
            f"{self.invalid:,} not valid."
        )


def named_images(run: Run, key: str) -> list[str]:
    """Return the ids of the images that a finding names; none for one that leads to stored cases."""
    if not key.startswith("finding_"):
        return []
    table = run.table(FINDING_IMAGES)
    return table.loc[table["subset"] == key, "image"].tolist()
