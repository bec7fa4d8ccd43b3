"""Pictures and charts of a single image, for the Playground and a case's close-up."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray
from plotly.colors import sample_colorscale, unlabel_rgb

from faultlens.core.base.pictures import Picture
from faultlens.core.reports.charts.chart import GREY, RED, Chart, colours, finish, label, lines
from faultlens.core.reports.markup.cards import sureness

Floats = NDArray[np.floating[Any]]
_SHADES = 64
_LEGEND_ENTRIES = 6
_VIRIDIS = np.array([unlabel_rgb(colour) for colour in sample_colorscale("Viridis", _SHADES)], dtype=np.uint8)


def heat(values: Floats) -> Picture:
    """Return values [H, W] from 0 to 1 as colours from dark to bright."""
    shades = (np.nan_to_num(values).clip(0, 1) * (_SHADES - 1)).round().astype(int)
    coloured: Picture = _VIRIDIS[shades]
    return coloured.transpose(2, 0, 1)


def probabilities(rows: Mapping[str, Floats], names: Sequence[str], label_index: int | None, most: int = 4) -> str:
    """Return bars for the true class and the likeliest others, in a column for each image."""
    best = np.max(list(rows.values()), axis=0)
    shown = list(dict.fromkeys([*([] if label_index is None else [label_index]), *np.argsort(-best).tolist()]))[:most]
    head = "".join(f"<th>{escape(title)}</th>" for title in ("Class", *rows))

    def bar(value: float, true: bool) -> str:
        fill = f'<i class="{"fl-true" if true else ""}" style="width:{100 * np.nan_to_num(value):.0f}%"></i>'
        return f'<td><span class="fl-bar">{fill}</span>{escape(sureness(value))}</td>'

    def row(index: int) -> str:
        true = index == label_index
        tick = " ✓" if true else ""
        bars = "".join(bar(float(values[index]), true) for values in rows.values())
        return f"<tr><td>{escape(names[index])}{tick}</td>{bars}</tr>"

    body = "".join(row(index) for index in shown)
    return f'<div class="fl-table fl-bars"><table><tr>{head}</tr>{body}</table></div>'


def steps(paths: Mapping[str, Mapping[str, Any]], at: int | None = None) -> Chart:
    """Draw the attack's path against each model, by name."""
    table = pd.concat(
        pd.DataFrame({"model": name, "step": range(len(path["zol"])), "Loss": path["zol"], "FOL": path["fol"]})
        for name, path in paths.items()
    )
    by = "model" if len(paths) > 1 else None
    figure = lines(
        table.melt(["model", "step"]), "step", "value", by, ("Step", "Value"), panel="variable", shared=False
    )
    if at is not None:
        figure.add_vline(at, line={"color": GREY, "dash": "dot"})
    note = "Loss is how wrong the model is. FOL is how much more loss the slope at that point promises."
    return Chart("Loss and FOL at each step", note, figure.update_layout(height=280, margin_t=56 if by else 30), table)


def landscape(path: Mapping[str, Any], names: Sequence[str], at: int) -> Chart:
    us, vs = path["axes"]
    answers = path["answer_map"]
    present = [int(index) for index in pd.Series(answers.flatten()).value_counts().index]
    figure = go.Figure()
    for index, colour in colours(present).items():
        figure.add_heatmap(
            x=us,
            y=vs,
            z=np.where(answers == index, 1.0, np.nan),
            colorscale=[[0, colour], [1, colour]],
            opacity=0.4,
            showscale=False,
            showlegend=present.index(index) < _LEGEND_ENTRIES,
            name=label(names[index]),
            hoverinfo="skip",
        )
    lines_only = {"coloring": "none", "showlabels": True, "labelfont": {"size": 10, "color": GREY}}
    figure.add_contour(
        x=us, y=vs, z=path["loss_map"], contours=lines_only, line_color=GREY, ncontours=8, showlegend=False, name="loss"
    )
    figure.add_scatter(
        x=path["along"], y=path["across"], mode="lines+markers", name="The attack", line_color=RED, marker_size=5
    )
    figure.add_scatter(
        x=[0, path["along"][at]],
        y=[0, path["across"][at]],
        mode="markers+text",
        text=["original", f"step {at}" if at else ""],
        textposition="bottom center",
        marker={"size": 12, "color": RED, "symbol": ["star", "circle-open"]},
        showlegend=False,
    )
    finish(figure, "Towards the attacked image (L2)", "Sideways (L2)", 400)
    note = "Colours are the model's predictions and grey lines its loss, on one flat slice. The path is drawn onto it."
    table = pd.DataFrame({"along": path["along"], "across": path["across"]})
    return Chart("The neighbourhood of the image", note, figure, table)
