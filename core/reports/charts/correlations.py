"""Correlation heatmaps, and the scatter behind each cell."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from faultlens.core.base.titles import traits_of
from faultlens.core.reports.charts.chart import BLUE, RED, Chart, colours, finish, label, name_of
from faultlens.core.reports.charts.marks import UNSEEN, CorrelationCell, by_key
from faultlens.core.results.experiments import Heatmap

COEFFICIENTS = {"kendall": "Kendall's τ", "spearman": "Spearman", "pearson": "Pearson"}
MIN_ROWS = 5
_NAMED = 12  # points; of more, the names would overlap
_SIZES = {"low": 0.4, "moderate": 0.7, "high": 0.9, "very high": np.inf}
_SIGNIFICANCE = 0.05
_UNDEFINED = "?"
_NOT_SIGNIFICANT = "X"
_SIGNIFICANT = ""
_RESAMPLES = 500
_INTERVAL_PERCENTILES = (2.5, 97.5)
_DARK_CELL = 0.7  # beyond this coefficient, a cell needs white text
_INK = "#1F2630"
_FRAME_HEIGHT = 110
_CELL_HEIGHT = 38


def correlate(x: Any, y: Any, coefficient: str) -> tuple[float, float]:
    """Return the coefficient and its two-sided p-value; NaN where a variable is constant or there are too few rows."""
    from scipy import stats  # only here: it takes a second to load

    if len(x) < MIN_ROWS or np.ptp(x) == 0 or np.ptp(y) == 0:
        return np.nan, np.nan
    tests: dict[str, Any] = {"kendall": stats.kendalltau, "spearman": stats.spearmanr, "pearson": stats.pearsonr}
    with warnings.catch_warnings(action="ignore"):
        found = tests[coefficient](x, y)
    return float(found.statistic), float(found.pvalue)


def cells(table: pd.DataFrame, about: Heatmap, coefficient: str) -> pd.DataFrame:
    """Return a row for each cell, marked X where it is not significant and ? where it is not defined."""
    down = _columns_in(table, about.rows)
    across = _columns_in(table, about.columns)
    values = {name: table[name].to_numpy(dtype=float) for name in {*down, *across}}
    found = []
    for row in down:
        for column in across:
            known = np.isfinite(values[row]) & np.isfinite(values[column])
            value, p = correlate(values[column][known], values[row][known], coefficient)
            found.append((row, column, value, p, int(known.sum()), _mark(value, p)))
    return pd.DataFrame(found, columns=["row", "column", "value", "p", "n", "mark"])


def _columns_in(table: pd.DataFrame, groups: Collection[str]) -> list[str]:
    return [name for name in table.columns if ":" in name and name.partition(":")[0] in groups]


def _mark(value: float, p: float) -> str:
    if np.isnan(value):
        return _UNDEFINED
    return _NOT_SIGNIFICANT if p > _SIGNIFICANCE else _SIGNIFICANT


def _cell_text(value: float, mark: str) -> str:
    if mark == _UNDEFINED:
        return mark
    return f"{value:.2f}" if mark == _SIGNIFICANT else f"{value:.2f} ({mark})"


def axis_title(name: str, about: Heatmap) -> str:
    group, _, own = name.partition(":")
    is_gain = about.of_gains and group in ("coverage", "robustness")
    return label(f"Δ {name_of(own)}" if is_gain else name_of(own))


def heatmap(table: pd.DataFrame, about: Heatmap, coefficient: str, scope: str = "") -> Chart:
    """Draw the cells. Each also has an unseen point, because a heatmap itself cannot be clicked."""
    found = cells(table, about, coefficient)
    x = [axis_title(name, about) for name in found["column"]]
    y = [axis_title(name, about) for name in found["row"]]
    text = [_cell_text(value, mark) for value, mark in zip(found["value"], found["mark"], strict=True)]
    marks = [CorrelationCell(row, column, scope) for row, column in zip(found["row"], found["column"], strict=True)]
    carried = found.assign(key=[mark.key for mark in marks])[["key", "n", "p"]]
    scale = [[0, BLUE], [0.5, "#F4F4F4"], [1, RED]]
    figure = go.Figure(
        go.Heatmap(
            x=x, y=y, z=found["value"].fillna(0), zmin=-1, zmax=1, colorscale=scale, xgap=2, ygap=2, hoverinfo="skip"
        )
    )
    figure.add_scatter(
        x=x,
        y=y,
        text=text,
        mode="markers+text",
        marker={"symbol": "square", "size": 32, "color": UNSEEN},
        textfont={"color": np.where(found["value"].abs() > _DARK_CELL, "#FFFFFF", _INK), "size": 12},
        unselected={"textfont": {"color": _INK}},
        customdata=carried.astype(object).fillna("").to_numpy().tolist(),
        hovertemplate="%{y} and %{x}: %{text}<br>n = %{customdata[1]}, p = %{customdata[2]:.3f}<extra></extra>",
    )
    x_title = " and ".join(about.columns).capitalize()
    y_title = " and ".join(about.rows).capitalize()
    finish(figure, x_title, y_title, _FRAME_HEIGHT + _CELL_HEIGHT * len(set(y)))
    figure.update_layout(margin_t=4, showlegend=False)
    figure.update_xaxes(showgrid=False, range=[-0.5, len(set(x)) - 0.5])
    figure.update_yaxes(showgrid=False, range=[len(set(y)) - 0.5, -0.5])
    note = (
        f"{COEFFICIENTS[coefficient]}, n = {len(table)}. X: not significant (p > 0.05). ?: constant, or under "
        f"{MIN_ROWS} rows. One cell in twenty passes by chance."
    )
    if any("lipschitz" in name for name in found["row"]):
        note += " For Lipschitz, unlike the others, lower is more robust."
    title = f"{about.title}: {scope}" if scope else about.title
    return Chart(title, note, figure, found, wide=True, marks=by_key(marks))


def scatter(table: pd.DataFrame, about: Heatmap, row: str, column: str, coefficient: str) -> Chart:
    shown = table.dropna(subset=[row, column])
    x = shown[column].to_numpy(dtype=float)
    y = shown[row].to_numpy(dtype=float)
    families = shown.get("family", pd.Series("", shown.index))
    figure = go.Figure()
    for number, (family, colour) in enumerate(colours(list(families.unique())).items()):
        own = (families == family).to_numpy()
        marker = {"color": colour, "size": 10, "symbol": number}
        figure.add_scatter(
            x=x[own],
            y=y[own],
            hovertext=shown["model"][own].map(label),
            name=label(family),
            mode="markers+text" if len(x) <= _NAMED else "markers",
            text=shown["model"][own].map(label),
            textposition="top center",
            textfont_size=10,
            marker=marker,
        )
    value = correlate(x, y, coefficient)[0]
    note = f"Not defined: a variable is constant, or there are under {MIN_ROWS} rows."
    if np.isfinite(value):
        draws = np.random.default_rng(0).integers(len(x), size=(_RESAMPLES, len(x)))
        resampled = [correlate(x[draw], y[draw], coefficient)[0] for draw in draws]
        low, high = np.nanpercentile(resampled, _INTERVAL_PERCENTILES)
        interval = f"a 95% bootstrap interval of {low:.2f} to {high:.2f}"
        note = f"{COEFFICIENTS[coefficient]} is {value:.2f}, with {interval}; n = {len(x)}."
    figure.update_xaxes(tickformat=".1~%" if _is_share(column) else None)
    figure.update_yaxes(tickformat=".1~%" if _is_share(row) else None)
    x_title = axis_title(column, about)
    y_title = axis_title(row, about)
    return Chart(
        f"{y_title} against {x_title}",
        note,
        finish(figure, x_title, y_title),
        shown[list(dict.fromkeys(["model", column, row]))],
        wide=True,
    )


def _is_share(column: str) -> bool:
    group, _, name = column.partition(":")
    if group == "coverage":
        return not traits_of(name).get("is_count")
    return column == "robustness:fresh"


def answer(table: pd.DataFrame, about: Heatmap) -> str:
    """Say which criteria go with accuracy under a fresh attack, the plainest measure of robustness."""
    found = cells(table, about, "kendall")
    found = found[(found["row"] == "robustness:fresh") & (found["mark"] != _UNDEFINED)]
    what = "A gain in coverage, against the gain" if about.of_gains else "Coverage, against accuracy"
    start = f"{what} under a fresh attack (n = {len(table)}): "
    if found.empty:
        return f"{start}not defined."
    clear = found[found["mark"] == _SIGNIFICANT]
    sides = {
        "more robustness goes with more": clear[clear["value"] > 0],
        "less robustness goes with more": clear[clear["value"] < 0],
        "the relation is not distinguishable from chance for": found[found["mark"] == _NOT_SIGNIFICANT],
    }
    if clear.empty:
        return f"{start}no criterion's relation is distinguishable from chance."
    clauses = []
    for side, rows in sides.items():
        criteria = ", ".join(name_of(column.partition(":")[2]) for column in rows["column"])
        if criteria:
            clauses.append(f"{side} {criteria}")
    return f"{start}{'; '.join(clauses)}."


def worded(table: pd.DataFrame, about: Heatmap) -> str:
    found = cells(table, about, "kendall")
    found = found[found["mark"] != _UNDEFINED]
    if about.rows == about.columns:  # each pair is there twice
        found = found[found["row"] < found["column"]]
    clear = found[found["mark"] == _SIGNIFICANT]
    start = f"{about.title} (n = {len(table)}): "
    if found.empty:
        return f"{start}not defined."
    if clear.empty:
        return f"{start}none of {len(found)} correlations is distinguishable from zero."
    best = max(clear.to_dict("records"), key=lambda cell: abs(cell["value"]))
    size = next(word for word, below in _SIZES.items() if abs(best["value"]) < below)
    pair = f"{axis_title(best['column'], about)} and {axis_title(best['row'], about)}"
    return (
        f"{start}{len(clear)} of {len(found)} correlations are significant, where chance would give "
        f"{len(found) * _SIGNIFICANCE:.0f}. The strongest is {size}: {pair}, τ = {best['value']:.2f}."
    )
