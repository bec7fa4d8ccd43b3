"""The charts that a run's tables give."""

from collections.abc import Callable, Collection, Mapping

import pandas as pd

from faultlens.core.reports.charts import correlations, result_charts, score_charts, training_charts
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.views import study_results
from faultlens.core.store.run import Run

_BY_TABLE: dict[str, Callable[[pd.DataFrame], Chart | list[Chart]]] = {
    "curve": result_charts.curve,
    "by_class": result_charts.by_class,
    "stages": result_charts.stages,
    "attacks": result_charts.attacks,
    "fuzzing": result_charts.fuzzing,
    "similarity": result_charts.similarity,
    "growth": result_charts.growth,
    "layers": result_charts.layers,
    "surprise": result_charts.surprise,
    "gan": result_charts.gan,
    "accuracies": training_charts.accuracies,
    "rounds": training_charts.rounds,
    "epochs": training_charts.epochs,
    "training": training_charts.training,
    "results": study_results.charts,
    "pool": lambda pool: [score_charts.loss_maps(pool), score_charts.fol_against_loss(pool)],
    "fol": study_results.fol_charts,
}


def charts_of(run: Run, only: Collection[str] | None = None) -> list[Chart]:
    """Return a chart for each table that the run has written so far, or for `only` those."""
    drawable = {*_BY_TABLE, *(view.table for view in correlations.VIEWS.values())} if only is None else only
    return charts_from({name: run.table(name) for name in run.table_names() if name in drawable})


def charts_from(tables: Mapping[str, pd.DataFrame]) -> list[Chart]:
    names = {name for name, table in tables.items() if len(table)}
    if "rounds" in names:
        names.discard("epochs")  # they start again in every round
    drawn = [draw(tables[name]) for name, draw in _BY_TABLE.items() if name in names]
    drawn += [
        correlations.heatmap(tables[view.table], view, "kendall")
        for view in correlations.VIEWS.values()
        if view.table in names
    ]
    return [chart for some in drawn for chart in (some if isinstance(some, list) else [some])]
