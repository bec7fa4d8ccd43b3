"""The charts that a run's tables give."""

from collections.abc import Callable, Collection

import pandas as pd

from faultlens.core.reports import result_charts, score_charts, training_charts
from faultlens.core.reports.charts import Chart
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
    "pool": score_charts.loss_maps,
    "selection": training_charts.selection,
}


def charts_of(run: Run, only: Collection[str] | None = None) -> list[Chart]:
    """Return a chart for each table that the run has written so far, or for `only` those."""
    names = set(run.table_names()) & set(_BY_TABLE if only is None else only)
    if "rounds" in names:
        names.discard("epochs")  # they start again in every round
    drawn = [draw(table) for name, draw in _BY_TABLE.items() if name in names and len(table := run.table(name))]
    return [chart for some in drawn for chart in (some if isinstance(some, list) else [some])]
