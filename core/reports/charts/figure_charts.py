"""The figures of an experiment, from its table `results`."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from faultlens.core.base import rate
from faultlens.core.reports.charts.chart import Chart, as_percent, bars, lines, name_of
from faultlens.core.results.experiments import Figure

_PANELS_ACROSS = 4


def pooled(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean over seeds of each point. Its interval spans both the sampling error and the seeds' range."""
    rows = rows.reindex(columns=["group", "x", "measure", "value", "total"]).astype({"value": float, "total": float})
    by_point = rows.groupby(["group", "x", "measure"], sort=False)
    found = by_point.agg(
        value=("value", "mean"),
        least=("value", "min"),
        most=("value", "max"),
        seeds=("value", "size"),
        total=("total", "max"),
    )
    found = found.dropna(subset="value").reset_index()
    spans = [
        rate(round(value * total), int(total)) if total > 0 else rate(0, 0)
        for value, total in zip(found["value"], found["total"], strict=True)
    ]
    low = np.array([span["low"] for span in spans], dtype=float)
    high = np.array([span["high"] for span in spans], dtype=float)
    return found.assign(low=np.fmin(low, found["least"]), high=np.fmax(high, found["most"]))


def by_figure(results: pd.DataFrame, figure_of: Callable[[str], Figure]) -> list[tuple[Figure, pd.DataFrame]]:
    return [(figure_of(str(key)), pooled(rows)) for key, rows in results.groupby("figure", sort=False)]


def charts(results: pd.DataFrame, figure_of: Callable[[str], Figure]) -> list[Chart]:
    return [
        Chart(about.title, _sizes(table), _drawn(about, table), table, wide=True)
        for about, table in by_figure(results, figure_of)
    ]


def _drawn(about: Figure, table: pd.DataFrame) -> go.Figure:
    are_rates = bool((table["total"] > 0).all())
    if about.x:
        across = min(_PANELS_ACROSS, table["measure"].nunique())
        ordered = table.sort_values("x", kind="stable")
        axes = (about.x, about.y)
        figure = lines(ordered, "x", "value", "group", axes, panel="measure", across=across, shared=are_rates)
        figure.update_xaxes(tickformat=".0%" if about.x_is_share else None)
    elif are_rates:
        named = table.assign(measure=table["measure"].map(name_of))
        figure = bars(named, "measure", "value", "group", ("Measured on", about.y))
    else:
        named = table.assign(group=table["group"].map(name_of))
        figure = bars(named, "group", "value", None, ("Method", about.y), panel="measure")
    if are_rates:
        return as_percent(figure)
    for axis, (_, rows) in zip(figure.select_yaxes(), table.groupby("measure", sort=False), strict=False):
        if (rows["total"] > 0).all():
            axis.update(tickformat=".0%")
    return figure.update_yaxes(rangemode="tozero")


def _sizes(table: pd.DataFrame) -> str:
    seeds = int(table["seeds"].max())
    totals = table["total"].dropna()
    note = f"The mean of {seeds} seeds." if seeds > 1 else "One seed."
    if totals.empty:
        return note
    counts = f"{totals.min():,.0f}"
    if totals.max() > totals.min():
        counts += f" to {totals.max():,.0f}"
    spanned = "the 95% interval and the seeds’ range" if seeds > 1 else "the 95% interval"
    return f"{note} Rates are of {counts} images. Whiskers span {spanned}."
