"""What is said of a run of `study growth`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from faultlens.core.base.titles import method_title, traits_of
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView, Tables
from faultlens.core.reports.views.study_view import Drawers
from faultlens.core.results.experiments import ADDING_NOTHING, SUCCESS, Heatmap

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.charts.chart import Chart


class GrowthView(ExperimentView):
    order = 60
    claim = (
        "CovTesting: the ratios level off early, and TKNP grows almost linearly, for PGD cases and clean images alike. "
        "An adaptive attack can break nearly every image while it limits the change in coverage."
    )
    figures = (SUCCESS, ADDING_NOTHING)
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
    def findings_from(cls, tables: Tables) -> Iterator[Finding]:
        if "added" in tables:
            for attack, curves in tables["added"].groupby("source", sort=False):
                yield Finding(_added_in_all(str(attack), curves))
        yield from super().findings_from(tables)

    @classmethod
    def table_drawers(cls) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"added": _added_chart, "growth": result_charts.growth, **super().table_drawers()}


def _added_in_all(attack: str, curves: "pd.DataFrame") -> str:
    failures = curves["images"].max()
    last = curves[curves["images"] == failures]
    said = []
    for criterion, value in zip(last["criterion"], last["value"], strict=True):
        amount = f"{value:,.0f}" if traits_of(criterion).get("is_count") else f"{value:.1%}"
        said.append(f"{method_title(criterion)} +{amount}")
    return f"{attack}'s {failures:,} failures add to the clean images' coverage: {', '.join(said)}."


def _added_chart(table: "pd.DataFrame") -> "Chart":
    from faultlens.core.reports.charts import result_charts

    chart = result_charts.growth(table)
    chart.figure.update_xaxes(title_text="Failures", selector={"title_text": "Images"})
    chart.figure.update_yaxes(title_text="Added", col=1)
    note = "Beyond what all the clean test images cover. The coverage-limited attack knows those images."
    return replace(chart, title="Coverage that each attack adds", note=note, marks={})


VIEW = GrowthView
