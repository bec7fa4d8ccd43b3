"""What is taken for what: the confusion matrix, and the commonest faults among cases."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import BLUE, Chart, finish, label
from faultlens.core.reports.charts.marks import UNSEEN, ConfusionCell, by_key

_MAX_CLASSES = 20
_NAME_LENGTH = 18
_HEIGHT = 420
_MAX_FAULTS = 8
_BAR_HEIGHT = 24
_AXIS_HEIGHT = 70
_CELL_REACH = 8  # pixels; any more, and an empty cell would answer for its neighbour
_CELLS_HEIGHT = 320  # what the axes leave of it


def confusion(table: pd.DataFrame, names: Sequence[str]) -> Chart:
    wrong = table[table["label"] != table["prediction"]].sort_values("count", ascending=False)
    ranked = dict.fromkeys([*wrong[["label", "prediction"]].to_numpy().flatten(), *table["label"]])
    shown = sorted(list(ranked)[:_MAX_CLASSES])
    counts = (
        table.pivot_table("count", "label", "prediction", "sum")
        .reindex(index=shown, columns=shown)
        .fillna(0)
        .to_numpy()
    )
    ticks = {index: _tick(index, names[index]) for index in shown}
    heatmap = go.Heatmap(
        z=np.where(counts > 0, counts, np.nan),
        x=list(ticks.values()),
        y=list(ticks.values()),
        text=np.where(counts > 0, counts.astype(int).astype(str), ""),
        texttemplate="%{text}",
        colorscale=[[0, "#DCEBF5"], [1, "#0072B2"]],
        showscale=False,
        xgap=1,
        ygap=1,
        hoverinfo="skip",
    )
    drawn = table[table["label"].isin(shown) & table["prediction"].isin(shown)]
    cells = [ConfusionCell(*row) for row in drawn[["label", "prediction", "count"]].to_numpy().tolist()]
    points = go.Scatter(  # a heatmap itself cannot be clicked
        x=[ticks[cell.prediction] for cell in cells],
        y=[ticks[cell.label] for cell in cells],
        customdata=[[cell.key, cell.count] for cell in cells],
        mode="markers",
        marker={"symbol": "square", "size": _CELLS_HEIGHT / len(shown), "color": UNSEEN},
        hovertemplate="%{customdata[1]} of class %{y} taken for %{x}<extra></extra>",
    )
    figure = finish(go.Figure([heatmap, points]), "Predicted class", "True class", _HEIGHT)
    figure.update_layout(margin_t=4, showlegend=False, hoverdistance=_CELL_REACH)
    figure.update_xaxes(type="category", showgrid=False, range=[-0.5, len(shown) - 0.5])
    figure.update_yaxes(type="category", showgrid=False, range=[len(shown) - 0.5, -0.5])
    note = "Correct predictions lie on the diagonal."
    if len(ranked) > _MAX_CLASSES:
        note += f" Only the {_MAX_CLASSES} most confused classes are drawn."
    return Chart("Confusion matrix", note, figure, table, marks=by_key(cells))


def commonest_faults(cases: pd.DataFrame, names: Sequence[str]) -> Chart:
    pairs = cases[["label", "prediction"]].value_counts().reset_index()
    shown = pairs.head(_MAX_FAULTS)
    faults = [f"{names[true]} → {names[said]}" for true, said in shown[["label", "prediction"]].to_numpy()]
    bars = go.Bar(x=shown["count"], text=shown["count"], orientation="h", marker_color=BLUE, hoverinfo="skip")
    figure = finish(go.Figure(bars), "Cases", None, _AXIS_HEIGHT + _BAR_HEIGHT * len(shown))
    # By position, since two classes may have one name.
    figure.update_yaxes(tickvals=list(range(len(shown))), ticktext=list(map(label, faults)))
    figure.update_yaxes(autorange="reversed", showgrid=False, zeroline=False, ticksuffix=" ").update_layout(margin_t=4)
    note = f"The true class, then the model's prediction. Pairs drawn: {len(shown)} of {len(pairs):,}."
    return Chart("The commonest faults", note, figure, shown.assign(fault=faults))


def _tick(index: int, name: str) -> str:
    return label(index if name == str(index) else f"{index} {name[:_NAME_LENGTH]}")
