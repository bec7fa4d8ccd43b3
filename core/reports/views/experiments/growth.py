"""What is said of a run of `study growth`."""

from faultlens.core.reports.text.figures import Figure, Heatmap
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import Drawers

ADDING_NOTHING = Figure(key="C2a", title="Images that add no coverage", y="Share of images", control="clean")


class GrowthView(ExperimentView):
    order = 60
    claim = (
        "CovTesting: the ratios level off early, and TKNP grows almost linearly, for PGD cases and clean images alike."
    )
    figures = (ADDING_NOTHING,)
    heatmaps = (
        Heatmap(
            title="Criteria against criteria, by increments of a growing set",
            table="increments",
            rows=("coverage",),
            columns=("coverage",),
            is_worded=False,
        ),
    )

    @classmethod
    def table_drawers(cls) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"growth": result_charts.growth, **super().table_drawers()}


VIEW = GrowthView
