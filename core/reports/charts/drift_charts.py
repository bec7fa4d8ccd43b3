"""Charts of new images beside their reference."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import BLUE, GREY, RED, Chart, finish, label, panels
from faultlens.core.results.monitoring import Signal, signal_title

_COLOURS = {"Reference": GREY, "New": BLUE}
_MAX_CLASSES = 10
_MAX_PANELS = 4
_BINS = 30
_ROW_HEIGHT = 170
_ACROSS = 3
_SHARES = ("outliers", "confidence", "guess_value")


def distributions(table: pd.DataFrame, signals: Sequence[Signal]) -> Chart:
    ranked = sorted((one for one in signals if one["name"] in table), key=lambda one: -one["effect"])[:_MAX_PANELS]
    figure = panels([signal_title(one["name"]) for one in ranked])
    for place, signal in enumerate(ranked, 1):
        values = table[signal["name"]]
        bins = {
            "start": values.min(),
            "end": values.max() + 1e-6,
            "size": max((values.max() - values.min()) / _BINS, 1e-6),
        }
        for name, colour in _COLOURS.items():
            own = values[table["set"] == name]
            shared = {"name": name, "legendgroup": name, "showlegend": place == 1, "opacity": 0.65}
            figure.add_histogram(
                x=own, xbins=bins, histnorm="probability", marker_color=colour, row=1, col=place, **shared
            )
    finish(figure, None, "Share of images", 260).update_layout(barmode="overlay", legend_y=1.16, margin_t=60)
    note = "The signals that differ most. The outlier score is in standard deviations of the reference's."
    return Chart("The new images beside the reference", note, figure.update_yaxes(tickformat=".0%"), table, wide=True)


def shares(table: pd.DataFrame) -> Chart:
    shown = table.loc[(table["New"] - table["Reference"]).abs().nlargest(_MAX_CLASSES).index.sort_values()]
    figure = go.Figure()
    for name, colour in _COLOURS.items():
        figure.add_bar(
            x=shown["name"].map(label), y=shown[name], name=name, marker_color=colour, texttemplate="%{y:.1%}"
        )
    finish(figure, None, "Share of images", 260).update_xaxes(type="category").update_yaxes(tickformat=".0%")
    note = "" if len(shown) == len(table) else f"The {len(shown)} of {len(table):,} classes whose share changed most."
    return Chart("What the model predicts", note, figure, table, wide=len(shown) > _MAX_PANELS)


def by_column(table: pd.DataFrame, signals: Sequence[Signal]) -> list[Chart]:
    usual = {one["name"]: one["reference"] for one in signals if one["reference"] is not None}
    titles = {"guess_value": "Guessed accuracy"} if "guess_value" in table else {}
    titles |= {name: signal_title(name) for name in table.columns if name in usual or name.startswith("predicted[")}
    return [_of_column(str(column), parts, titles, usual) for column, parts in table.groupby("column", sort=False)]


def _of_column(column: str, parts: pd.DataFrame, titles: dict[str, str], usual: dict[str, float]) -> Chart:
    figure = panels(list(titles.values()), _ACROSS, shared_xaxes="all", vertical_spacing=0.12)
    names = parts["part"].str.removeprefix(f"{column} ").str.removeprefix("= ").map(label)
    is_in_time = names.str.match(r"\d{4}-\d\d-\d\d").any()
    marker = {"color": [RED if drifted else BLUE for drifted in parts["drifted"]], "size": 8}
    for place, name in enumerate(titles):
        cell = {"row": place // _ACROSS + 1, "col": place % _ACROSS + 1}
        whiskers = None
        if name == "guess_value":
            whiskers = {
                "array": parts["guess_high"] - parts[name],
                "arrayminus": parts[name] - parts["guess_low"],
                "color": GREY,
                "thickness": 1,
            }
        mode = "lines+markers" if is_in_time else "markers"
        figure.add_scatter(
            x=names, y=parts[name], mode=mode, marker=marker, line_color=GREY, error_y=whiskers, name="", **cell
        )
        if name in usual:
            figure.add_hline(usual[name], line={"color": GREY, "dash": "dot", "width": 1}, **cell)
        if name in _SHARES or name.startswith("predicted["):
            figure.update_yaxes(tickformat=".0%", **cell)
    rows = -(-len(titles) // _ACROSS)
    finish(figure, None, None, 70 + _ROW_HEIGHT * rows).update_layout(showlegend=False).update_xaxes(type="category")
    return Chart(
        f"Each signal by {column}",
        "Orange parts have drifted. The dotted line is the reference.",
        figure,
        parts,
        wide=True,
    )
