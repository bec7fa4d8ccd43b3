"""The confusion matrix."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import Chart, finish, label

_MOST_CLASSES = 20


def confusion(table: pd.DataFrame, names: Sequence[str]) -> Chart:
    wrong = table[table["label"] != table["prediction"]].sort_values("count", ascending=False)
    ranked = dict.fromkeys([*wrong[["label", "prediction"]].to_numpy().flatten(), *table["label"]])
    shown = sorted(list(ranked)[:_MOST_CLASSES])
    counts = (
        table.pivot_table("count", "label", "prediction", "sum")
        .reindex(index=shown, columns=shown)
        .fillna(0)
        .to_numpy()
    )
    ticks = [label(f"{index} {names[index][:18]}" if names[index] != str(index) else index) for index in shown]
    heatmap = go.Heatmap(
        z=np.where(counts > 0, counts, np.nan),
        hoverongaps=False,
        x=ticks,
        y=ticks,
        text=np.where(counts > 0, counts.astype(int).astype(str), ""),
        texttemplate="%{text}",
        colorscale=[[0, "#DCEBF5"], [1, "#0072B2"]],
        showscale=False,
        xgap=1,
        ygap=1,
        hovertemplate="%{z} of class %{y} taken for %{x}<extra></extra>",
    )
    figure = finish(go.Figure(heatmap), "The model's answer", "True class", 420).update_layout(margin_t=4)
    figure.update_xaxes(type="category", showgrid=False).update_yaxes(
        type="category", autorange="reversed", showgrid=False
    )
    note = "A well-wired model fills the diagonal."
    if len(ranked) > _MOST_CLASSES:
        note += f" Only the {_MOST_CLASSES} most confused classes are drawn."
    return Chart("Confusion matrix", note, figure, table)
