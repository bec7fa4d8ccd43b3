"""The base of an experiment's view. Ours is worded from the numbers, whatever the paper found."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import Drawers, StudyView, draw
from faultlens.core.results.experiments import ExperimentResult, Figure, Heatmap

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.charts.chart import Chart

Tables: TypeAlias = "Mapping[str, pd.DataFrame]"


class ExperimentView(StudyView[ExperimentResult]):
    """All that it says comes from tables, so the class methods also serve for a recorded result, which has no run."""

    study: ClassVar[str]  # the name of its experiment
    claim: ClassVar[str]  # what the paper found: a hypothesis, not our result
    figures: ClassVar[tuple[Figure, ...]] = ()
    heatmaps: ClassVar[tuple[Heatmap, ...]] = ()

    @classmethod
    def figure(cls, key: str) -> Figure:
        return {figure.key: figure for figure in cls.figures}[key]

    @classmethod
    def findings_from(cls, tables: Tables) -> Iterator[Finding]:
        from faultlens.core.reports.charts import correlations, figure_charts
        from faultlens.core.reports.views import comparisons

        measured = [heatmap for heatmap in cls.heatmaps if heatmap.table in tables]
        for heatmap in measured:
            if heatmap.is_answer:
                yield Finding(correlations.answer(tables[heatmap.table], heatmap))
        for heatmap in measured:
            if heatmap.is_worded:
                yield Finding(correlations.worded(tables[heatmap.table], heatmap), is_detail=True)
        if "results" in tables:
            for figure, table in figure_charts.by_figure(tables["results"], cls.figure):
                if figure.is_worded:
                    yield from comparisons.findings(figure, table)

    @classmethod
    def table_drawers(cls) -> Drawers:
        from faultlens.core.reports.charts import figure_charts

        return {"results": lambda results: figure_charts.charts(results, cls.figure)}

    @classmethod
    def charts_from(cls, tables: Tables) -> "list[Chart]":
        """Draw all but the heatmaps, for which a page has controls."""
        return draw(cls.table_drawers(), tables)

    def findings(self) -> Iterator[Finding]:
        return self.findings_from(self.run.tables())

    def drawers(self) -> Drawers:
        return self.table_drawers()

    def charts(self, only: Collection[str] | None = None) -> "list[Chart]":
        from faultlens.core.reports.charts import correlations

        charts = super().charts(only)
        for heatmap in self.heatmaps:
            if heatmap.table in self.run.table_names() and (only is None or heatmap.table in only):
                charts.append(correlations.heatmap(self.run.table(heatmap.table), heatmap, "kendall"))
        return charts

    def report_opening(self) -> Iterator[str]:
        yield blocks.text(f"The paper's finding. {self.claim}", "info")
