"""What is said of a run of `study augmentation`."""

from collections.abc import Iterator

from faultlens.core.base.titles import method_title
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView, Tables
from faultlens.core.results.experiments import (
    BEFORE_AND_AFTER,
    EQUAL_CASES_BY_EPOCH,
    OWN_CASES_BY_EPOCH,
)


class AugmentationView(ExperimentView):
    order = 90
    claim = (
        "CAGFuzz: accuracy falls when generated cases join the test set (for LeNet-5, from 98.6% to 93.0%), and "
        "retraining on others wins it back."
    )
    figures = (BEFORE_AND_AFTER, OWN_CASES_BY_EPOCH, EQUAL_CASES_BY_EPOCH)

    @classmethod
    def findings_from(cls, tables: Tables) -> Iterator[Finding]:
        if "results" in tables:
            results = tables["results"]
            for method, rows in results[results["figure"] == BEFORE_AND_AFTER.key].groupby("group", sort=False):
                accuracy = dict(zip(rows["measure"], rows["value"], strict=True))
                yield Finding(
                    f"With {method_title(str(method))}'s cases in the test set, accuracy goes from "
                    f"{accuracy['Original, clean']:.1%} to {accuracy['Original, mixed']:.1%}. After retraining it is "
                    f"{accuracy['Retrained, mixed']:.1%}, and {accuracy['fresh']:.1%} under a fresh attack."
                )
        yield from super().findings_from(tables)


VIEW = AugmentationView
