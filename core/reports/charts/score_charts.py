"""Charts of cases' scores, and of what the selection strategies make of them."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from faultlens.core.base.phrases import plural
from faultlens.core.base.titles import method_title
from faultlens.core.reports.charts.chart import (
    BLUE,
    GREY,
    LOG_AXIS_FLOOR,
    ORANGE,
    Chart,
    binned,
    densities,
    finish,
    label,
    lines,
    panels,
    with_log_x,
    with_share,
)
from faultlens.core.reports.charts.image_charts import heat
from faultlens.core.reports.charts.marks import FolBar, add_columns, by_key
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.results.measures import paired_measure

_PICKED = "picked_by_"
FEW_POINTS = 1000  # up to here, plain drawing is faster than starting WebGL
_MAX_POINTS = 20_000
_MAX_CELLS = 1600
_ABOVE_ZERO = 1e-30
_MAPS_TITLE = "What does each strategy pick?"
_NO_CELL = 128


def fol_distribution(groups: Mapping[str, "pd.Series[float]"]) -> Chart:
    figure, table = densities(groups, "FOL (log scale)", log=True)
    note = "Further left, the attack had less left to gain. Zeros and the very lowest values are in the first bin."
    bins = table.groupby(level=0).agg({"from": "first", "to": "first", "count": "sum"})
    bars = [FolBar(*row) for row in bins[bins["count"] > 0].itertuples()]
    words = [f"{plural(bar.count, 'case')} with {fol_range(bar)}" for bar in bars]
    add_columns(figure, bars, words, x=[bar.low for bar in bars], width=[bar.high - bar.low for bar in bars], offset=0)
    return Chart("How far had each attack converged?", note, figure, table, marks=by_key(bars))


def fol_range(bar: FolBar) -> str:
    return f"FOL from {bar.low:.3g} to {bar.high:.3g}" if bar.number else f"FOL below {bar.high:.3g}"


def rows_in(bar: FolBar, groups: Mapping[str, "pd.Series[float]"]) -> dict[str, list[int]]:
    """Return the index of each group's values in a bar of their `fol_distribution`."""
    _, numbers = binned(groups, log=True)
    return {name: group.index[group == bar.number].tolist() for name, group in numbers.items()}


def picks(pool: pd.DataFrame) -> list[Chart]:
    return [loss_maps(pool), fol_against_loss(pool)]


def loss_maps(pool: pd.DataFrame) -> Chart:
    """Draw each strategy's picks as a grid of cells, coloured by loss on one scale."""
    by_strategy = _picks_by_strategy(pool)
    figure = panels([f"{method_title(name)}<br>mean {rows['zol'].mean():.1f}" for name, rows in by_strategy.items()])
    figure.for_each_annotation(lambda title: title.update(text=title.text.replace("&lt;br&gt;", "<br>")))
    for place, rows in enumerate(by_strategy.values(), start=1):
        hover = "loss %{z:.2f}<extra></extra>"
        figure.add_heatmap(z=_cells(rows), coloraxis="coloraxis", hovertemplate=hover, row=1, col=place)
    finish(figure, None, None, 240).update_xaxes(visible=False).update_yaxes(visible=False)
    figure.update_layout(margin_t=48, coloraxis={"colorscale": "Viridis", "cmin": 0, "colorbar_title_text": "Loss"})
    table = pd.concat(rows[["case", "zol"]].assign(strategy=name) for name, rows in by_strategy.items())
    return Chart(_MAPS_TITLE, _maps_note(by_strategy), figure, table, wide=True)


def loss_pictures(pool: pd.DataFrame) -> str:
    """Return `loss_maps` as plain pictures in HTML, which cost a page no time to draw."""
    by_strategy = _picks_by_strategy(pool)
    highest = max(float(rows["zol"].max()) for rows in by_strategy.values())
    figures = []
    for name, rows in by_strategy.items():
        shades = np.flipud(_cells(rows)) / max(highest, _ABOVE_ZERO)
        pixels = np.where(np.isnan(shades), _NO_CELL, heat(shades)).astype(np.uint8)
        figures.append(cards.figure(pixels, method_title(name), f"mean loss {rows['zol'].mean():.1f}"))
    note = f"{_maps_note(by_strategy)} Purple is 0 and yellow {highest:.3g}; grey is no case."
    return blocks.text(_MAPS_TITLE, "chart-title") + blocks.text(note, "note") + blocks.grid(figures, "maps")


def _picks_by_strategy(pool: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {name.removeprefix(_PICKED): pool[pool[name]] for name in pool.columns if name.startswith(_PICKED)}


def _cells(picked: pd.DataFrame) -> np.ndarray:
    """Return the losses in rising order, as a square that NaN fills up."""
    losses = np.sort(picked["zol"].to_numpy())
    losses = losses[np.linspace(0, len(losses) - 1, min(len(losses), _MAX_CELLS)).astype(int)]
    side = math.ceil(math.sqrt(len(losses)))
    return np.pad(losses, (0, side**2 - len(losses)), constant_values=np.nan).reshape(side, side)


def _maps_note(by_strategy: Mapping[str, pd.DataFrame]) -> str:
    note = "One cell for each picked case, sorted by loss, all on one colour scale. Random is the control."
    if any(len(rows) > _MAX_CELLS for rows in by_strategy.values()):
        note += f" An even sample of {_MAX_CELLS:,} picks is drawn."
    return note


def fol_against_loss(pool: pd.DataFrame, strategy: str | None = None, most: int = _MAX_POINTS) -> Chart:
    """Draw the pool with one strategy's picks marked. Each point carries its row of the pool."""
    strategy = strategy or next(name for name in pool.columns if name.startswith(_PICKED)).removeprefix(_PICKED)
    shown = pool.sample(most, random_state=0) if len(pool) > most else pool
    floor = max(float(pool["fol"].max()) * LOG_AXIS_FLOOR, _ABOVE_ZERO)
    figure = go.Figure()
    add_points = figure.add_scatter if len(shown) <= FEW_POINTS else figure.add_scattergl
    for picked, name, colour in ((False, "Not picked", GREY), (True, f"Picked by {method_title(strategy)}", ORANGE)):
        rows = shown[shown[_PICKED + strategy] == picked]
        add_points(
            x=rows["fol"].clip(lower=floor),
            y=rows["zol"],
            customdata=rows.index.to_numpy()[:, None].tolist(),
            name=name,
            mode="markers",
            marker={"color": colour, "size": 5, "opacity": 0.9 if picked else 0.35},
            selected={"marker": {"color": BLUE, "opacity": 1}},
            hovertemplate="FOL %{x:.3g}, loss %{y:.3g}<extra></extra>",
        )
    finish(figure, "FOL (log scale)", "Loss", 360).update_layout(dragmode="select")
    with_log_x(figure, max(floor, float(shown["fol"].min())), max(floor, float(shown["fol"].max())))
    note = "Each point is a case."
    if len(shown) < len(pool):
        note += f" A random {len(shown):,} of the {len(pool):,} are drawn."
    return Chart("FOL against loss", note, figure, shown[["case", "method", "fol", "zol", _PICKED + strategy]])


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
