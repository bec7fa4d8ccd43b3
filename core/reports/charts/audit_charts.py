"""Charts of an audit: slices, classes and calibration."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import BLUE, GREY, RED, Chart, finish, label, with_share
from faultlens.core.reports.charts.marks import UNSEEN, Mark, SliceBar, WeakClass, by_key

_MAX_BARS = 10
_NAME_LENGTH = 34
_HEIGHT = 340


def slices(table: pd.DataFrame, overall: float) -> Chart:
    weak = int(table["weak"].sum())
    listed = table[table["weak"] | (table["within"] < 0)] if "within" in table else table
    shown = listed.sort_values(["weak", "high"], ascending=[False, True], kind="stable").head(_MAX_BARS)
    shown = with_share(shown).sort_values(["weak", "value"], ascending=[False, True], kind="stable")
    remarks = [
        f"{'Weak' if is_weak else 'Could be chance'}, p = {p_value:.2g}" + (f"; explained by {cause}" if cause else "")
        for is_weak, p_value, cause in zip(shown["weak"], shown["adjusted"], shown["explained_by"], strict=True)
    ]
    marks = [SliceBar(number) for number in shown.index.tolist()]
    colours = [RED if is_weak else GREY for is_weak in shown["weak"]]
    note = f"{weak:,} of the {len(table):,} {'is' if weak == 1 else 'are'} weak (orange): below the rest beyond chance."
    return Chart(
        "The weakest slices", note, _rate_bars(shown, colours, marks, remarks, overall), table, marks=by_key(marks)
    )


def classes(table: pd.DataFrame, overall: float) -> Chart:
    shown = with_share(table).sort_values(["value", "total"], ascending=[True, False], kind="stable").head(_MAX_BARS)
    marks = [WeakClass(index, name) for index, name in zip(shown["label"].tolist(), shown["name"], strict=True)]
    figure = _rate_bars(shown, [BLUE] * len(shown), marks, [""] * len(shown), overall)
    note = "Whiskers are 95% intervals, and the dotted line is all images."
    title = "Accuracy by class" if len(shown) == len(table) else f"The weakest of {len(table):,} classes"
    return Chart(title, note, figure, table, marks=by_key(marks))


def reliability(table: pd.DataFrame) -> Chart:
    shown = with_share(table)
    figure = go.Figure()
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line={"color": GREY, "dash": "dot"}, hoverinfo="skip")
    figure.add_scatter(
        x=shown["confidence"],
        y=shown["value"],
        mode="lines+markers",
        line={"color": BLUE},
        error_y=_whiskers(shown),
        customdata=shown[["count", "total"]].to_numpy().tolist(),
        hovertemplate="%{x:.1%} sure: %{customdata[0]} of %{customdata[1]} correct<extra></extra>",
    )
    finish(figure, "Confidence", "Accuracy", _HEIGHT).update_layout(showlegend=False, margin_t=4)
    figure.update_xaxes(tickformat=".0%", range=[-0.02, 1.02]).update_yaxes(tickformat=".0%", range=[-0.02, 1.03])
    note = "Bins of equal count. Below the dotted line, the model is too sure."
    return Chart("Calibration: is it correct as often as it is confident?", note, figure, table)


def _rate_bars(
    shown: pd.DataFrame, colours: Sequence[str], marks: Sequence[Mark], remarks: Sequence[str], overall: float
) -> go.Figure:
    places = list(range(len(shown)))
    words = [
        f"{label(row['name'])}<br>{row['count']:,} of {row['total']:,} correct<br>{label(remark)}"
        for row, remark in zip(shown.to_dict("records"), remarks, strict=True)
    ]
    figure = go.Figure()
    figure.add_bar(
        x=shown["value"], y=places, orientation="h", marker_color=colours, error_x=_whiskers(shown), hoverinfo="skip"
    )
    figure.add_bar(  # of full length, so that the shortest bar is as easy to hit as the longest
        x=[1] * len(shown),
        y=places,
        orientation="h",
        marker={"color": UNSEEN, "line_width": 0},
        customdata=[[mark.key] for mark in marks],
        hovertext=words,
        hoverinfo="text",
    )
    figure.add_vline(overall, line={"color": GREY, "dash": "dot", "width": 1.5})
    finish(figure, "Clean accuracy", None, _HEIGHT)
    figure.update_layout(barmode="overlay", bargap=0.3, showlegend=False, margin_t=4)
    figure.update_xaxes(tickformat=".0%", range=[0, 1.02])
    ticks = [label(name if len(name) <= _NAME_LENGTH else f"{name[:_NAME_LENGTH]}…") for name in shown["name"]]
    return figure.update_yaxes(tickvals=places, ticktext=ticks, autorange="reversed", showgrid=False, zeroline=False)


def _whiskers(shown: pd.DataFrame) -> dict[str, object]:
    above = shown["high"] - shown["value"]
    below = shown["value"] - shown["low"]
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3}


def feature_map(table: pd.DataFrame) -> Chart:
    """`table` has each image's `x`, `y` and `clean`."""
    figure = go.Figure()
    for is_correct, name, colour in ((True, "Correct", GREY), (False, "Misclassified", RED)):
        rows = table[table["clean"] == is_correct]
        marker = {"color": colour, "size": 4}
        figure.add_scatter(x=rows["x"], y=1 - rows["y"], mode="markers", name=name, marker=marker, hoverinfo="skip")
    figure.update_xaxes(visible=False).update_yaxes(visible=False)
    note = "Images that look alike to the model lie close together. The gaps between groups are not to scale (t-SNE)."
    return Chart("The images by the model's features", note, finish(figure, None, None, 480), table, wide=True)
