"""Charts drawn from tidy tables, the same for pages and reports."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots

from faultlens.core.base.titles import method_title
from faultlens.core.reports.charts.marks import Mark
from faultlens.core.reports.text.terms import TERMS

# Okabe and Ito's colours, which people with any common colour blindness tell apart, on light and on dark.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
RED = "#D55E00"
GREY = "#8C939D"
_YELLOW = "#B8A900"
_PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, _YELLOW)
_MARKERS = ("circle", "square", "diamond", "triangle-up", "x", "star", "cross")
_MOMENTS = {"before": "Before", "after": "After", "control": "Control"}
_FIXED = {
    "random": GREY,
    "before": GREY,
    "after": BLUE,
    "control": ORANGE,
    "clean": GREEN,
    "replayed": ORANGE,
    "fresh": BLUE,
    "robust": BLUE,
    "corrupted": PINK,
}
LOG_AXIS_FLOOR = 1e-6  # the least value on a log axis, as a share of the greatest
_NARROW_LOG_RANGE = 100
_LOG_TICKS = 4
_PLAIN_NUMBERS = {"exponentformat": "power", "minexponent": 5}  # Plotly would write 5.9e-11 as 59p
_BINS = 40
_FILL_OPACITY = 0.22
_FEW_VALUES = 100  # too few to call any an outlier
_BULK_PERCENTILES = (1, 95)
_WIDEST_RANGE = 5  # times that of the bulk
_FRAME_HEIGHT = 80
_ROW_HEIGHT = 240


@dataclass(frozen=True)
class Chart:
    title: str
    note: str  # how to read it
    figure: go.Figure
    table: pd.DataFrame  # what it is drawn from
    wide: bool = False
    marks: Mapping[str, Mark] = field(default_factory=dict)  # what a page can open, by key


def label(words: object) -> str:
    """Return text that Plotly shows as it is; it reads some HTML tags."""
    return escape(str(words), quote=False)


def name_of(value: object) -> str:
    """Return the title of whatever a table's cell names: a method, a term or a moment."""
    name = str(value)
    is_measure = name in _FIXED and name in TERMS  # a kind of case may have the same name
    if not is_measure and (title := method_title(name)) != name:
        return title
    return TERMS[name].title if name in TERMS else _MOMENTS.get(name, name)


def colours(names: Sequence[Any]) -> dict[Any, str]:
    taken = {_FIXED[name] for name in names if name in _FIXED}
    free = [colour for colour in _PALETTE if colour not in taken]
    others = [name for name in names if name not in _FIXED]
    return {name: _FIXED.get(name) or free[others.index(name) % len(free)] for name in names}


def finish(figure: go.Figure, x: str | None, y: str | None, height: int = 320) -> go.Figure:
    """Give a figure its axis titles and the shared look."""
    figure.update_layout(
        height=height,
        margin={"l": 8, "r": 8, "t": 34, "b": 8},
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0, "title": None},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
    )
    if x:
        figure.update_xaxes(title_text=x)
    figure.update_xaxes(automargin=True, **_PLAIN_NUMBERS)
    figure.update_yaxes(automargin=True, **_PLAIN_NUMBERS)
    if y:
        figure.update_layout(yaxis_title_text=y)
    return figure


def panels(titles: Sequence[str], across: int | None = None, **settings: Any) -> go.Figure:
    across = across or len(titles)
    rows = math.ceil(len(titles) / across)
    figure = make_subplots(rows, across, subplot_titles=[label(title) for title in titles], **settings)
    return figure.update_annotations(font_size=13)


def lines(
    table: pd.DataFrame,
    x: str,
    y: str,
    by: str | None,
    axes: tuple[str, str],
    *,
    panel: str | None = None,
    across: int | None = None,
    markers: bool = True,
    shared: bool = True,
    keys: str | None = None,
) -> go.Figure:
    """Draw a line for each value of `by`, in a panel for each value of `panel`. `low` and `high` become whiskers.

    The column `keys` holds the key of each point's mark.
    """

    def trace(rows: pd.DataFrame, colour: str, number: int) -> go.Scatter:
        return go.Scatter(
            x=rows[x],
            y=rows[y],
            mode="lines+markers" if markers else "lines",
            line={"color": colour, "dash": "dash" if colour == GREY else "solid"},
            marker={"symbol": _MARKERS[number % len(_MARKERS)], "size": 7},
            error_y=_whiskers(rows, y),
            customdata=rows[[keys]].to_numpy().tolist() if keys else None,
        )

    return _grouped_figure(table, by, panel, across, trace, axes, shared)


def bars(
    table: pd.DataFrame, x: str, y: str, by: str | None, axes: tuple[str, str], *, panel: str | None = None
) -> go.Figure:
    def trace(rows: pd.DataFrame, colour: str, _: int) -> go.Bar:
        return go.Bar(x=rows[x].map(label), y=rows[y], marker_color=colour, error_y=_whiskers(rows, y, GREY))

    figure = _grouped_figure(table, by, panel, None, trace, axes, shared=False)
    return figure.update_xaxes(type="category").update_layout(bargap=0.35)


def densities(groups: Mapping[str, Any], x: str, *, log: bool = False) -> tuple[go.Figure, pd.DataFrame]:
    """Draw each group's distribution on shared bins, as shares of that group. Return the bins too."""
    edges, numbers = binned(groups, log=log)
    centres = np.sqrt(edges[1:] * edges[:-1]) if log else (edges[1:] + edges[:-1]) / 2
    histograms = []
    for name, group in numbers.items():
        counts = np.bincount(group, minlength=_BINS)
        shares = counts / max(1, len(group))
        bounds = {"from": edges[:-1], "to": edges[1:]}
        histograms.append(pd.DataFrame({"group": name, "value": centres, "share": shares, "count": counts, **bounds}))
    table = pd.concat(histograms)
    figure = lines(table, "value", "share", "group", (x, "Share of cases"), markers=False)
    figure.update_traces(fill="tozeroy", line_shape="hvh")
    figure.update_yaxes(tickformat=".0%")
    for trace in figure.data:
        red, green, blue = hex_to_rgb(trace.line.color)
        trace.update(fillcolor=f"rgba({red}, {green}, {blue}, {_FILL_OPACITY})")
    return with_log_x(figure, edges[0], edges[-1]) if log else figure, table


def with_log_x(figure: go.Figure, low: float, high: float) -> go.Figure:
    """Give the x axis a log scale, with several ticks however narrow the range of its values is."""
    figure.update_xaxes(type="log", dtick=1)
    if high / low < _NARROW_LOG_RANGE:  # powers of ten would leave it one tick, or none
        spaced = np.geomspace(low, high, _LOG_TICKS + 2)[1:-1]
        ticks = sorted({float(f"{value:.{2 if high > 2 * low else 3}g}") for value in spaced})
        figure.update_xaxes(tickvals=ticks, ticktext=[f"{tick:g}" for tick in ticks])
    return figure


def binned(groups: Mapping[str, Any], *, log: bool) -> tuple[np.ndarray, dict[str, "pd.Series[int]"]]:
    """Return the edges of shared bins, and the bin of each finite value, under that value's index."""
    series = {name: pd.Series(group, dtype=float) for name, group in groups.items()}
    finite = {name: group[np.isfinite(group)] for name, group in series.items()}
    values = {name: group.to_numpy() for name, group in finite.items()}
    values = _as_logarithms(values) if log else _with_outliers_clipped(values)
    edges = np.histogram_bin_edges(np.concatenate(list(values.values())), _BINS)
    numbers = {name: pd.Series(np.digitize(values[name], edges[1:-1]), finite[name].index) for name in finite}
    return (10**edges if log else edges), numbers


def _as_logarithms(groups: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    positive = np.concatenate([group[group > 0] for group in groups.values()] + [np.ones(1)])
    floor = max(positive.min(), positive.max() * LOG_AXIS_FLOOR)
    return {name: np.log10(np.maximum(group, floor)) for name, group in groups.items()}


def _with_outliers_clipped(groups: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Pull in a few far values, where they would squeeze all the others."""
    every = np.concatenate(list(groups.values()))
    if len(every) <= _FEW_VALUES:
        return groups
    low, high = np.percentile(every, _BULK_PERCENTILES)
    if np.ptp(every) <= _WIDEST_RANGE * (high - low):
        return groups
    return {name: group.clip(low, high) for name, group in groups.items()}


def with_share(table: pd.DataFrame) -> pd.DataFrame:
    """Add `value`, the count over the total, to a table of rates."""
    return table.assign(value=table["count"] / table["total"].where(table["total"] > 0))


def as_percent(figure: go.Figure) -> go.Figure:
    return figure.update_yaxes(tickformat=".0%", range=[-0.03, 1.03])


def _grouped_figure(
    table: pd.DataFrame,
    by: str | None,
    panel: str | None,
    across: int | None,
    trace: Callable[[pd.DataFrame, str, int], Any],
    axes: tuple[str, str],
    shared: bool,
) -> go.Figure:
    names = list(table[by].unique()) if by else [""]
    panel_names = list(table[panel].unique()) if panel else [""]
    across = across or len(panel_names)
    rows = math.ceil(len(panel_names) / across)
    colour = colours(names)
    x_title, y_title = axes
    figure = panels([name_of(name) for name in panel_names], across, shared_yaxes=shared) if panel else go.Figure()
    for place, panel_name in enumerate(panel_names):
        shown = table[table[panel] == panel_name] if panel else table
        cell = {"row": place // across + 1, "col": place % across + 1} if panel else {}
        for number, name in enumerate(names):
            group = shown[shown[by] == name] if by else shown
            series = trace(group, colour[name], number)
            series.update(name=label(name_of(name)), legendgroup=label(name), showlegend=bool(by) and place == 0)
            figure.add_trace(series, **cell)
    finish(figure, None if rows > 1 else x_title, y_title, _FRAME_HEIGHT + _ROW_HEIGHT * rows)
    if rows > 1:
        figure.update_xaxes(title_text=x_title, row=rows)
        figure.update_yaxes(title_text=y_title, col=1)
    if panel:
        figure.update_layout(legend_y=1 + 0.14 / rows, margin_t=64)
    return figure


def _whiskers(rows: pd.DataFrame, y: str, colour: str | None = None) -> dict[str, Any] | None:
    if "low" not in rows:
        return None
    above = rows["high"].astype(float) - rows[y]
    below = rows[y] - rows["low"].astype(float)
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3, "color": colour}
