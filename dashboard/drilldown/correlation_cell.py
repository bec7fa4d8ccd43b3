"""Behind a cell of a correlation heatmap: its scatter."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from faultlens.core.reports.charts import correlations
from faultlens.core.reports.charts.marks import CorrelationCell
from faultlens.core.results.experiments import Heatmap
from faultlens.dashboard.controls import show
from faultlens.dashboard.drilldown import marks


def chart(rows: pd.DataFrame, about: Heatmap, coefficient: str, scope: str, view: Mapping[str, str]) -> None:
    draw = partial(_scatter, rows, about, coefficient)
    behind = marks.Behind("The scatter behind this cell", "Click a cell to see its scatter.", draw, view)
    marks.chart(correlations.heatmap(rows, about, coefficient, scope), coefficient, behind)


def _scatter(rows: pd.DataFrame, about: Heatmap, coefficient: str, cell: CorrelationCell) -> None:
    show.text(f"{about.title}: {cell.scope}" if cell.scope else about.title, "headline")
    show.chart(correlations.scatter(rows, about, cell.row, cell.column, coefficient), cell.key)
