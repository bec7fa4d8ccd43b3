"""Charts of training and hardening, each from the run's table of the same name."""

import pandas as pd

from faultlens.core.reports.charts.chart import Chart, as_percent, bars, lines, name_of, with_share

WHISKERS = "Whiskers are 95% intervals."
_TICKS = 8


def accuracies(table: pd.DataFrame) -> Chart:
    shown = with_share(table).assign(measure=table["measure"].map(name_of))
    figure = as_percent(bars(shown, "measure", "value", "model", ("Test", "Accuracy")))
    return Chart("Before and after", f"Only the fresh attack measures robustness. {WHISKERS}", figure, table)


def training(table: pd.DataFrame) -> Chart:
    shown = table.assign(epoch=range(1, len(table) + 1))
    figure = lines(shown, "epoch", "loss", None, ("Epoch", "Training loss"))
    note = "The mean loss on the images trained on. In adversarial training it rises at first, as the budget grows."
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
