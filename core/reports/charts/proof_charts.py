"""Charts of `certify`."""

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.base.phrases import change_text
from faultlens.core.reports.charts.chart import GREEN, GREY, RED, Chart, as_percent, finish
from faultlens.core.reports.text.terms import step_title

_OPEN_FILL = "rgba(230, 159, 0, 0.3)"
_STATUS_COLOURS = {"proved": GREEN, "open": _OPEN_FILL, "broken": RED, "wrong": GREY}
_WIDEST_PLAIN_AXIS = 20  # the run's budget over the least one tried
_LOG_TICK = 4  # the factor from one to the next
_PLAIN_TICKS = (0, 0.5, 1, 1.5, 2)  # as multiples of the run's budget
_BAND_NOTE = (
    "At each point, the true accuracy of these images lies between the lines. The dotted line is the budget asked for. "
    "The others get less effort."
)


def band(table: pd.DataFrame) -> Chart:
    asked = float(table.loc[table["headline"], "eps"].iloc[0])
    tried = table[table["eps"] > 0]
    is_log = asked > _WIDEST_PLAIN_AXIS * tried["eps"].min()
    shown = tried if is_log else table
    figure = go.Figure([_edge(shown, "proved", "Proved", asked), _edge(shown, "robust", "Unbroken", asked)])
    figure.data[0].update(line_color=GREEN)
    figure.data[1].update(line_color=RED, marker_symbol="square", fill="tonexty", fillcolor=_OPEN_FILL)
    finish(figure, "Budget (log scale)" if is_log else "Budget", "Accuracy")
    figure.add_vline(asked, line={"color": GREY, "dash": "dot", "width": 1})
    ticks = _log_ticks(asked, tried["eps"].min()) if is_log else [scale * asked for scale in _PLAIN_TICKS]
    texts = [change_text(tick, asked) for tick in ticks]
    figure.update_xaxes(type="log" if is_log else "linear", tickvals=ticks, ticktext=texts)
    return Chart("Between proved and unbroken", _BAND_NOTE, as_percent(figure), table)


def steps(table: pd.DataFrame) -> Chart:
    names = [step_title(step).capitalize().replace(" ", "<br>") for step in table["step"]]
    figure = go.Figure()
    for status, colour in _STATUS_COLOURS.items():
        figure.add_bar(x=names, y=table[status], name=status.capitalize(), marker_color=colour)
    finish(figure, "After this step", "Images")
    figure.update_xaxes(tickangle=0, tickfont_size=11)
    figure.update_layout(barmode="stack", bargap=0.35, legend_traceorder="normal")
    note = "Attacks break images, and bounds prove them. Each step takes the images that those before it left open."
    return Chart("What each step settled", note, figure, table)


def _edge(table: pd.DataFrame, column: str, name: str, asked: float) -> go.Scatter:
    words = [
        f"{name} within {change_text(row['eps'], asked)}: {row[column]:,} of {row['total']:,}"
        for row in table.to_dict("records")
    ]
    shares = table[column] / table["total"]
    return go.Scatter(x=table["eps"], y=shares, name=name, mode="lines+markers", hovertext=words, hoverinfo="text")


def _log_ticks(asked: float, least: float) -> list[float]:
    ticks = [asked]
    while ticks[-1] / _LOG_TICK >= least:
        ticks.append(ticks[-1] / _LOG_TICK)
    return ticks
