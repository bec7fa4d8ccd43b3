"""Charts of training and hardening, each from the run's table of the same name."""

import textwrap

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import BLUE, RED, Chart, as_percent, bars, label, lines, name_of, with_share

WHISKERS = "Whiskers are 95% intervals."
_TICKS = 8
_TICK_WIDTH = 22
_PANEL_GAP = 0.05


def accuracies(table: pd.DataFrame) -> Chart | list[Chart]:
    if (table["measure"] == "corrupted").any():
        return []  # the chart of the corruptions says more
    shown = with_share(table).assign(measure=table["measure"].map(name_of))
    figure = as_percent(bars(shown, "measure", "value", "model", ("Test", "Accuracy")))
    note = "Only the fresh attack measures robustness."
    if (table["measure"] == "proved").any():
        note = "The true robust accuracy lies between proved and the fresh attack."
    return Chart("Before and after", f"{note} {WHISKERS}", figure, table)


def corruptions(table: pd.DataFrame) -> Chart:
    ordered = with_share(table).sort_values("seen", kind="stable")
    groups = ordered["seen"].map({False: "Never seen in training", True: "Trained on"})
    shown = ordered.assign(corruption=ordered["corruption"].map(name_of), group=groups)
    figure = as_percent(bars(shown, "corruption", "value", "model", ("", "Accuracy"), panel="group"))
    shares = ordered.pivot_table("value", "corruption", "model")
    gains = shares["after"] - shares["before"]
    titles = gains.rename(lambda name: label(name_of(name)))
    ticks = {title: f"<b>{100 * gain:+z.1f}</b><br>{str(title).replace(' ', '<br>')}" for title, gain in titles.items()}
    figure.update_xaxes(labelalias=ticks, tickangle=0)
    if groups.nunique() > 1:
        _share_width(figure, float((~ordered["seen"]).mean()))
    note = f"Each over its five severities, with the gain in points. Only unseen changes show robustness. {WHISKERS}"
    return Chart("Before and after, by change", note, figure, table, wide=True)


def repair(table: pd.DataFrame) -> Chart:
    figure = as_percent(bars(with_share(table), "target", "value", "model", ("", "Accuracy")))
    ticks = {label(title): "<br>".join(map(label, textwrap.wrap(title, _TICK_WIDTH))) for title in table["target"]}
    figure.update_xaxes(labelalias=ticks, tickangle=0)
    return Chart("Before, after, and the control", f"On test images. {WHISKERS}", figure, table, wide=True)


def _share_width(figure: go.Figure, left: float) -> None:
    """Give the left of two panels this share of the width, so that all bars are as wide."""
    edge = left * (1 - _PANEL_GAP)
    figure.update_layout(xaxis_domain=[0, edge], xaxis2_domain=[edge + _PANEL_GAP, 1])
    for title, middle in zip(figure.layout.annotations, (edge / 2, (edge + _PANEL_GAP + 1) / 2), strict=True):
        title.x = middle


def blends(table: pd.DataFrame, limit: float | None) -> Chart:
    shown = with_share(table).sort_values("share")[["share", "value"]]
    figure = lines(shown, "share", "value", None, ("Share of trained weights", "Clean accuracy"))
    figure.update_traces(mode="markers", marker={"size": 10, "color": BLUE})
    floor = shown["value"].iloc[0] - (limit or 0)
    figure.add_hline(floor, line={"color": RED, "dash": "dash", "width": 1.5}, annotation_text="Least allowed")
    figure.update_xaxes(tickformat=".0%", range=[-0.04, 1.04]).update_yaxes(tickformat=".1%")
    note = (
        f"On {table['total'].max():,} images that are in no reported figure. The original is at 0%. Blends are tried "
        "from the right, and the first that reaches the line is kept."
    )
    return Chart("Choosing the blend", note, figure, table)


def training(table: pd.DataFrame) -> Chart:
    shown = table.assign(epoch=range(1, len(table) + 1))
    figure = lines(shown, "epoch", "loss", None, ("Epoch", "Training loss"))
    note = "The mean loss on the images trained on. Where the budget grows from zero, it rises at first."
    return Chart("Training loss", note, figure.update_xaxes(tickformat="d", dtick=_tick(len(table))), table)


def epochs(table: pd.DataFrame) -> Chart:
    figure = as_percent(lines(with_share(table), "epoch", "value", "measure", ("Epoch", "Accuracy")))
    note = f"A quick look, with PGD-10 on {table['total'].max():,} training images that this training leaves out."
    return Chart("Robustness by epoch", note, figure.update_xaxes(dtick=_tick(table["epoch"].max())), table)


def rounds(table: pd.DataFrame) -> Chart:
    figure = as_percent(lines(with_share(table), "round", "value", "measure", ("Round", "Accuracy")))
    note = f"On held-out images that are in no reported figure. {WHISKERS}"
    return Chart("Robustness by round", note, figure.update_xaxes(dtick=_tick(table["round"].max())), table)


def _tick(last: int) -> int:
    return max(1, int(last) // _TICKS)
