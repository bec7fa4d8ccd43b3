"""What is said of a run of `explore`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from faultlens.core.base.phrases import counts, percent
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import Drawers, StudyView

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.charts.chart import Chart
    from faultlens.core.reports.views.audit_subsets import Subset
    from faultlens.core.results.feature_map import ExploreResult  # noqa: F401  # named in the base class below


class ExploreView(StudyView["ExploreResult"]):
    has_own_failures = True

    def title(self) -> str:
        return f"Map of {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        clean = self.result["clean"]
        accuracy = f" The model classifies {counts(clean)} correctly ({percent(clean)})." if self.labelled else ""
        yield Finding(f"The images are laid out by the model's features, for the dashboard's Explore page.{accuracy}")

    def drawers(self) -> Drawers:
        return {"map": self._chart}

    def subset(self, key: str, cases: "pd.DataFrame") -> "Subset | None":
        from faultlens.core.reports.views.audit_subsets import Subset
        from faultlens.core.results.feature_map import PLACES, within

        if (chosen := within(key, self.run.table(PLACES))) is None:
            return None
        images = self.run.table("images")[chosen]
        return Subset("Mistakes in the selection", cases["seed"].isin(images["image"]).to_numpy().nonzero()[0], images)

    def _chart(self, places: "pd.DataFrame") -> "Chart":
        from faultlens.core.reports.charts.audit_charts import feature_map

        return feature_map(places.join(self.run.table("images")[["image", "clean"]]))


VIEW = ExploreView
