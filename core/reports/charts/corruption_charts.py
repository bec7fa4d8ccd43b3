"""Charts of accuracy under corruptions, from the table `by_severity`."""

from dataclasses import replace

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.base.titles import method_title
from faultlens.core.reports.charts import result_charts
from faultlens.core.reports.charts.chart import Chart, colours, finish, label, with_share
from faultlens.core.reports.charts.marks import UNSEEN, CorruptionCell, by_key

_ENOUGH_IMAGES = 5
_ROW_HEIGHT = 25
_FRAME_HEIGHT = 70
_CELL_REACH = 60  # pixels; the nearest centre answers, and every cell has one
_SCALE = [[0, "#C4500A"], [0.5, "#F8DDB0"], [1, "#CFE6F5"]]
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x")


def heatmap(table: pd.DataFrame, *, labelled: bool = True) -> Chart:
    shown = with_share(table)
    shares = shown.pivot_table("value", "corruption", "severity").loc[_worst_first(shown)]
    titles = {name: label(method_title(name)) for name in shares.index}
    cells = [
        CorruptionCell(*row) for row in shown[["corruption", "severity", "count", "total"]].itertuples(index=False)
    ]
    colour = go.Heatmap(
        z=shares.to_numpy(),
        x=[str(severity) for severity in shares.columns],
        y=list(titles.values()),
        texttemplate="%{z:.0%}",
        zmin=0,
        zmax=1,
        colorscale=_SCALE,
        showscale=False,
        xgap=2,
        ygap=2,
        hoverinfo="skip",
    )
    points = go.Scatter(  # a heatmap itself cannot be clicked
        x=[str(cell.severity) for cell in cells],
        y=[titles[cell.corruption] for cell in cells],
        customdata=[[cell.key, cell.right, cell.total] for cell in cells],
        mode="markers",
        marker={"symbol": "square", "size": _ROW_HEIGHT, "color": UNSEEN},
        hovertemplate="%{y}, severity %{x}: %{customdata[1]:,} of %{customdata[2]:,}<extra></extra>",
    )
    figure = finish(go.Figure([colour, points]), "Severity", None, _FRAME_HEIGHT + _ROW_HEIGHT * len(shares))
    figure.update_layout(margin_t=4, showlegend=False, hoverdistance=_CELL_REACH)
    figure.update_xaxes(type="category", showgrid=False, range=[-0.5, len(shares.columns) - 0.5])
    figure.update_yaxes(type="category", showgrid=False, range=[len(shares) - 0.5, -0.5])
    title = "Accuracy by corruption and severity" if labelled else "Predictions kept, by corruption and severity"
    return Chart(title, "The hardest corruption is at the top.", figure, table, marks=by_key(cells))


def by_class(table: pd.DataFrame) -> list[Chart]:
    """Draw the weakest classes, of those that have a right image to lose."""
    clean = table[table["measure"] == "clean"]
    hopeless = clean.loc[clean["count"] == 0, "label"]
    if len(hopeless) == len(clean):
        return []
    chart = result_charts.by_class(table[~table["label"].isin(hopeless)])
    notes = [chart.note]
    if len(hopeless):
        notes.append(f"Left out, with no image right even untouched: {len(hopeless):,} of {len(clean):,} classes.")
    if clean["total"].median() < _ENOUGH_IMAGES:
        notes.append("With so few images a class, the order is mostly chance.")
    return [replace(chart, note=" ".join(notes), table=table)]


def side_by_side(table: pd.DataFrame) -> Chart:
    """Draw each corruption's accuracy over its severities, for each value of the column `model`."""
    pooled = with_share(table.groupby(["model", "corruption"], sort=False)[["count", "total"]].sum().reset_index())
    models = list(pooled["model"].unique())
    order = _worst_first(pooled[pooled["model"] == models[0]])
    colour = colours(models)
    figure = go.Figure()
    for number, model in enumerate(models):
        rows = pooled[pooled["model"] == model].set_index("corruption").loc[order]
        figure.add_scatter(
            x=rows["value"],
            y=[label(method_title(name)) for name in order],
            name=label(model),
            mode="markers",
            marker={"size": 10, "color": colour[model], "symbol": _SYMBOLS[number % len(_SYMBOLS)]},
            hovertemplate="%{y}: %{x:.1%}",
        )
    finish(figure, "Accuracy", None, 2 * _FRAME_HEIGHT + _ROW_HEIGHT * len(order))
    figure.update_xaxes(tickformat=".0%", range=[-0.02, 1.02])
    figure.update_yaxes(type="category", range=[len(order) - 0.5, -0.5], showgrid=True)
    return Chart(
        "Accuracy under each corruption", "Over the severities tried. Further right is better.", figure, pooled
    )


def _worst_first(shown: pd.DataFrame) -> list[str]:
    return list(shown.groupby("corruption", sort=False)["value"].mean().sort_values(kind="stable").index)
