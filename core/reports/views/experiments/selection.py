"""What is said of a run of `study selection`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import Drawers
from faultlens.core.results.experiments import BY_SHARE, Figure, by_share_of

if TYPE_CHECKING:
    import pandas as pd


class SelectionView(ExperimentView):
    order = 20
    claim = (
        "RobOT: picking by FOL (BE-ST, KM-ST) raises robustness far more than DeepGini does. It has no random "
        "control, and its robustness is what we call replayed accuracy."
    )
    figures = (BY_SHARE,)

    @classmethod
    def figure(cls, key: str) -> Figure:
        pool = key.partition(" ")[2]
        return by_share_of(pool) if pool else BY_SHARE

    @classmethod
    def table_drawers(cls) -> Drawers:
        from faultlens.core.reports.charts import score_charts

        return {**super().table_drawers(), "pool": score_charts.picks}

    def findings(self) -> Iterator[Finding]:
        tables = self.run.tables()
        if "cases" in tables.get("results", ()):
            yield _lesson(tables["results"])
        yield from self.findings_from(tables)


def _lesson(results: "pd.DataFrame") -> Finding:
    from faultlens.core.reports.charts.figure_charts import pooled

    table = pooled(results)
    last = table[table["x"] == table["x"].max()]
    replayed = last.loc[last["measure"] == "replayed", "value"]
    fresh = last.loc[last["measure"] == "fresh", "value"]
    return Finding(
        f"Retraining on {results['cases'].max():,.0f} picked cases fixed between {replayed.min():.1%} and "
        f"{replayed.max():.1%} of the known failures, depending on the strategy. "
        f"Under a fresh attack, at most {fresh.max():.1%} of images stayed correct."
    )


VIEW = SelectionView
