"""Correlation heatmaps, and the scatter behind each cell."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import BLUE, RED, Chart, colours, finish, label, name_of
from faultlens.core.reports.text.figures import Heatmap
from faultlens.core.reports.text.titles import traits_of

COEFFICIENTS = {"kendall": "Kendall's τ", "spearman": "Spearman", "pearson": "Pearson"}
LEAST_ROWS = 5
_NAMED = 12  # points; of more, the names would overlap
_SIZES = {"low": 0.4, "moderate": 0.7, "high": 0.9, "very high": np.inf}


def correlate(x: Any, y: Any, coefficient: str) -> tuple[float, float]:
    """Return the coefficient and its two-sided p-value; NaN where a variable is constant or there are too few rows."""
    from scipy import stats  # only here: it takes a second to load

    if len(x) < LEAST_ROWS or np.ptp(x) == 0 or np.ptp(y) == 0:
        return np.nan, np.nan
    tests: dict[str, Any] = {"kendall": stats.kendalltau, "spearman": stats.spearmanr, "pearson": stats.pearsonr}
    with warnings.catch_warnings(action="ignore"):
        found = tests[coefficient](x, y)
    return float(found.statistic), float(found.pvalue)


def cells(table: pd.DataFrame, about: Heatmap, coefficient: str) -> pd.DataFrame:
    """Return a row for each cell, marked X where it is not significant and ? where it is not defined."""
    down, across = (
        [name for name in table.columns if name.partition(":")[0] in groups and ":" in name]
        for groups in (about.rows, about.columns)
    )
    values, found = {name: table[name].to_numpy(dtype=float) for name in {*down, *across}}, []
    for row in down:
        for column in across:
            known = np.isfinite(values[row]) & np.isfinite(values[column])
            value, p = correlate(values[column][known], values[row][known], coefficient)
            found.append((row, column, value, p, int(known.sum()), "?" if np.isnan(value) else "X" if p > 0.05 else ""))
    return pd.DataFrame(found, columns=["row", "column", "value", "p", "n", "mark"])


def axis_title(name: str, about: Heatmap) -> str:
    group, _, own = name.partition(":")
    return label(("Δ " if about.of_gains and group in ("coverage", "robustness") else "") + name_of(own))


def heatmap(table: pd.DataFrame, about: Heatmap, coefficient: str, scope: str = "") -> Chart:
    """Draw the cells. Each also has an unseen point, because a heatmap itself cannot be clicked."""
    found = cells(table, about, coefficient)
    x, y = ([axis_title(name, about) for name in found[side]] for side in ("column", "row"))
    text = [
        "?" if mark == "?" else f"{value:.2f}" + " (X)" * bool(mark)
        for value, mark in zip(found["value"], found["mark"], strict=True)
    ]
    scale = [[0, BLUE], [0.5, "#F4F4F4"], [1, RED]]
    figure = go.Figure(
        go.Heatmap(
            x=x, y=y, z=found["value"].fillna(0), zmin=-1, zmax=1, colorscale=scale, xgap=2, ygap=2, hoverinfo="skip"
        )
    )
    figure.add_scatter(
        x=x, y=y, text=text, mode="markers+text", marker={"symbol": "square", "size": 32, "color": "rgba(0,0,0,0)"},
        textfont={"color": np.where(found["value"].abs() > 0.7, "#FFFFFF", "#1F2630"), "size": 12},
        unselected={"textfont": {"color": "#1F2630"}},
        customdata=found[["row", "column", "n", "p"]].astype(object).fillna("").to_numpy().tolist(),
        hovertemplate="%{y} and %{x}: %{text}<br>n = %{customdata[2]}, p = %{customdata[3]:.3f}<extra></extra>",
    )  # fmt: skip
    finish(
        figure, " and ".join(about.columns).capitalize(), " and ".join(about.rows).capitalize(), 110 + 38 * len(set(y))
    )
    figure.update_layout(margin_t=4, showlegend=False).update_xaxes(showgrid=False, range=[-0.5, len(set(x)) - 0.5])
    figure.update_yaxes(showgrid=False, range=[len(set(y)) - 0.5, -0.5])
    note = (
        f"{COEFFICIENTS[coefficient]}, n = {len(table)}. X: not significant (p > 0.05). ?: constant, or under "
        f"{LEAST_ROWS} rows. One cell in twenty passes by chance."
    )
    if any("lipschitz" in name for name in found["row"]):
        note += " For Lipschitz, unlike the others, lower is more robust."
    return Chart(about.title + (f": {scope}" if scope else ""), note, figure, found, wide=True)


def scatter(table: pd.DataFrame, about: Heatmap, row: str, column: str, coefficient: str) -> Chart:
    shown = table.dropna(subset=[row, column])
    x, y = (shown[name].to_numpy(dtype=float) for name in (column, row))
    figure, families = go.Figure(), shown.get("family", pd.Series("", shown.index))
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
    note = f"Not defined: a variable is constant, or there are under {LEAST_ROWS} rows."
    if np.isfinite(value):
        draws = np.random.default_rng(0).integers(len(x), size=(500, len(x)))
        low, high = np.nanpercentile([correlate(x[draw], y[draw], coefficient)[0] for draw in draws], [2.5, 97.5])
        interval = f"a 95% bootstrap interval of {low:.2f} to {high:.2f}"
        note = f"{COEFFICIENTS[coefficient]} is {value:.2f}, with {interval}; n = {len(x)}."
    for update, name in ((figure.update_xaxes, column), (figure.update_yaxes, row)):
        update(tickformat=".1~%" if _is_share(name) else None)
    titles = axis_title(column, about), axis_title(row, about)
    return Chart(
        f"{titles[1]} against {titles[0]}",
        note,
        finish(figure, *titles),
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
    found = cells(table, about, "kendall").query("row == 'robustness:fresh' and mark != '?'")
    what = "A gain in coverage, against the gain" if about.of_gains else "Coverage, against accuracy"
    start = f"{what} under a fresh attack (n = {len(table)}): "
    if found.empty:
        return f"{start}not defined."
    clear = found[found["mark"] == ""]
    sides = {
        "more robustness goes with more": clear[clear["value"] > 0],
        "less robustness goes with more": clear[clear["value"] < 0],
        "the relation is not distinguishable from chance for": found[found["mark"] == "X"],
    }
    if clear.empty:
        return f"{start}no criterion's relation is distinguishable from chance."
    names = {side: ", ".join(name_of(one.partition(":")[2]) for one in rows["column"]) for side, rows in sides.items()}
    return start + "; ".join(f"{side} {listed}" for side, listed in names.items() if listed) + "."


def worded(table: pd.DataFrame, about: Heatmap) -> str:
    found = cells(table, about, "kendall")
    found = found[(found["mark"] != "?") & ((found["row"] < found["column"]) | (about.rows != about.columns))]
    clear = found[found["mark"] == ""]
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
        f"{len(found) / 20:.0f}. The strongest is {size}: {pair}, τ = {best['value']:.2f}."
    )
