"""Charts of `certify`."""

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.reports.charts.chart import BLUE, GREY, ORANGE, RED, Chart, finish

_STATUS_COLOURS = {"proved": BLUE, "open": ORANGE, "broken": RED, "wrong": GREY}
_STEP_TITLES = {"crown": "linear bounds", "slopes": "optimised slopes"}


def steps(table: pd.DataFrame) -> Chart:
    names = [_STEP_TITLES.get(step, step).capitalize() for step in table["step"]]
    figure = go.Figure()
    for status, colour in _STATUS_COLOURS.items():
        figure.add_bar(x=names, y=table[status], name=status.capitalize(), marker_color=colour)
    finish(figure, "After this step", "Images")
    figure.update_layout(barmode="stack", bargap=0.35, legend_traceorder="normal")
    return Chart("What each step settled", "Each step takes the images that those before it left open.", figure, table)
