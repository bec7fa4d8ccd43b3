"""From what became of each image to a run's figures: over all images and for each class, with intervals over groups."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from faultlens.core.base import Rate, rate
from faultlens.core.base.rates import Score, grouped_rate, mean_of_rates
from faultlens.core.results.comparison import CHANGES
from faultlens.core.results.measures import REGRESSED, class_keys, class_measure
from faultlens.core.store.run import Run

# The table of the images that were added to a sample for their rare class: `image`, and the `measure` of the sample.
EXTRA_IMAGES = "extra_images"
MAX_CLASSES_REPORTED = 20


@dataclass(frozen=True)
class Ledger:
    """Counts outcomes. Each is a series over images' ids, of booleans or of how many variants are correct."""

    labels: "pd.Series[int]"  # by image id
    groups: "pd.Series[int] | None"
    keys: Sequence[str]  # of the classes, as measures name them
    reported: Sequence[int]  # the classes that get a figure under each condition
    extras: Mapping[str, Collection[str]] = field(default_factory=dict)  # by measure; they count only for their class

    @classmethod
    def of(
        cls, ids: Sequence[str], labels: Any, groups: Any, classes: Sequence[str], wanted: Iterable[int] = ()
    ) -> Self:
        """Every class is reported if there are few; otherwise those `wanted`, and the commonest."""
        by_image = pd.Series(np.asarray(labels), index=pd.Index(list(ids)))
        present = by_image.value_counts().index.tolist()
        reported = sorted({*wanted, *(present if len(present) <= MAX_CLASSES_REPORTED else present[:1])})
        grouped = None if groups is None else pd.Series(np.asarray(groups), index=pd.Index(list(ids)))
        return cls(by_image, grouped, class_keys(classes), reported)

    def without(self, images: Collection[str]) -> Self:
        return replace(self, labels=self.labels[~self.labels.index.isin(images)])

    def rate(self, correct: "pd.Series[Any]", each: int = 1) -> Rate:
        return grouped_rate(correct.tolist(), each, None if self.groups is None else self.groups[correct.index])

    def rates_by(self, classes: "pd.Series[int]", correct: "pd.Series[Any]", each: int = 1) -> dict[int, Rate]:
        """Return the rate among the images of each value of `classes`."""
        parts = correct.astype(int).groupby(classes[correct.index].to_numpy())
        if self.groups is None and each == 1:  # much faster, with a thousand classes
            sums = parts.agg(["sum", "size"])
            return {label: rate(*counted) for label, counted in zip(sums.index, sums.values.tolist(), strict=True)}
        return {int(str(label)): self.rate(part, each) for label, part in parts}

    def scores(self, measure: str, correct: "pd.Series[Any]", each: int = 1, sample: str = "") -> dict[str, Rate]:
        """Return the measure, and that of each reported class. `sample` names the measure whose images it shares."""
        correct = correct[correct.index.isin(self.labels.index)]
        found = {measure: self.rate(correct[~correct.index.isin(self.extras.get(sample or measure, ()))], each)}
        of_reported = correct[self.labels[correct.index].isin(self.reported)]
        for label, value in self.rates_by(self.labels, of_reported, each).items():
            found[class_measure(measure, self.keys[label])] = value
        return found

    def clean_scores(self, images: pd.DataFrame) -> dict[str, Score]:
        """`images` is a run's table of that name."""
        images = images.set_index("image").loc[self.labels.index]
        recalls = self.rates_by(self.labels, images["clean"])
        worst = min(recalls.values(), key=lambda one: (one["count"] / one["total"], -one["total"]))
        found: dict[str, Score] = {"clean": self.rate(images["clean"]), "worst_class": worst}
        found["balanced"] = mean_of_rates(list(recalls.values()))
        found |= {class_measure("recall", self.keys[label]): value for label, value in recalls.items()}
        if "prediction" in images:
            precisions = self.rates_by(images["prediction"], images["clean"])
            for label in sorted({*recalls, *self.reported}):
                found[class_measure("precision", self.keys[label])] = precisions.get(label, rate(0, 0))
        return found

    def band_scores(self, images: pd.DataFrame) -> dict[str, Rate]:
        images = images.set_index("image").loc[self.labels.index]
        return {"unsure": self.rate(images["unsure"]), **self.scores("decided", images["clean"][~images["unsure"]])}

    def corruption_scores(self, variants: pd.DataFrame) -> dict[str, Rate]:
        """`variants` is a run's table of that name, with a column for each CORRUPTION/SEVERITY."""
        variants = variants.set_index("image")
        found = self.scores("corrupted", variants.sum(axis=1), variants.shape[1])
        corruptions = variants.columns.map(lambda variant: variant.rpartition("/")[0])
        for name in corruptions.unique():
            own = variants.loc[:, corruptions == name]
            found |= self.scores(name, own.sum(axis=1), own.shape[1], sample="corrupted")
        return found


def recounted(run: Run, ledger: Ledger, measured: Mapping[str, Any]) -> dict[str, Score]:
    """Return every figure that a run's tables give for the ledger's images. The run need not have ended."""
    tables = run.table_names()
    table = run.table("images")
    ledger = replace(ledger.without(ledger.labels.index.difference(pd.Index(table["image"]))), extras=extras_of(run))
    if "clean" not in table or ledger.labels.empty:
        return {}
    images = table.set_index("image")
    found = ledger.clean_scores(table)
    if "unsure" in images and images["unsure"].dtype == bool:  # and not a label file's column of that name
        found |= ledger.band_scores(table)
    if "proved" in measured:
        found |= ledger.scores("proved", images["status"] == "proved")
        found |= ledger.scores("robust", images["status"].isin(["proved", "open"]))
    elif "robust" in measured:
        tested = images["robust"].dropna()
        # Images of a sample that were left untested count as not robust, and the table does not say which they are.
        if len(tested) - len(ledger.extras.get("robust", ())) == measured["robust"]["total"]:
            found |= ledger.scores("robust", tested)
    if "variants" in tables:
        found |= ledger.corruption_scores(run.table("variants"))
    if REGRESSED in measured:
        changes = run.table(CHANGES)
        worse = changes.loc[(changes["measure"] == "clean") & (changes["after"] < changes["before"]), "image"]
        found |= ledger.scores(REGRESSED, images.index.to_series().isin(worse))
    return found


def extras_of(run: Run) -> dict[str, set[str]]:
    if EXTRA_IMAGES not in run.table_names():
        return {}
    return {str(measure): set(rows["image"]) for measure, rows in run.table(EXTRA_IMAGES).groupby("measure")}
