"""Each measure over a model's versions."""

import pandas as pd

from faultlens.core.reports.charts.chart import Chart, label, lines, with_share
from faultlens.core.results.measures import paired_measure

_LONGEST_NAME = 24
_NOTE = (
    "Every model that had been measured on the same images and terms when this comparison was made, the oldest first. "
    "Whiskers are 95% intervals."
)


def versions(table: pd.DataFrame) -> Chart:
    ticks = [_tick(name, run) for name, run in zip(table["version"], table["run"], strict=True)]
    shown = with_share(table).assign(tick=ticks, title=table["measure"].map(lambda name: paired_measure(name).title))
    figure = lines(shown, "tick", "value", None, ("", ""), panel="title", across=_across(shown), shared=False)
    figure.update_xaxes(type="category", categoryorder="array", categoryarray=list(dict.fromkeys(ticks)))
    figure.update_yaxes(tickformat=".1~%")
    return Chart("Each measure over the versions", _NOTE, figure, table, wide=True)


def _across(table: pd.DataFrame) -> int:
    """Many versions need the width."""
    return min(table["measure"].nunique(), 3 if table["run"].nunique() <= 4 else 2)


def _tick(name: str, run: str) -> str:
    short = name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"
    return f"{label(short)}<br>{label(run[-6:])}"
