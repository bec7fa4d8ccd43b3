"""Puts text and charts on the page. Users' text goes through here, because Streamlit's own calls read Markdown."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.text.requirements import rule_outcomes, warning_texts
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import fields
from faultlens.dashboard.server import render_cache

_TOOLS = {"displaylogo": False, "modeBarButtonsToRemove": ["zoomIn", "zoomOut", "autoScale"]}


def text(words: str, kind: str = "text") -> None:
    html(blocks.text(words, kind))


def html(markup: str) -> None:
    """Show markup that holds the engine's messages."""
    st.html(fields.in_markup(markup))


def result(run: Run) -> None:
    """Show what a finished run found, with its gate and its warnings."""
    summary = run.summary
    gate = gating.gate(rule_outcomes(summary))
    for markup in filter(None, (gate, blocks.findings(render_cache.findings(run), warning_texts(summary)))):
        html(markup)


def chart_key(one: Chart, key: str) -> str:
    return f"chart {key} {one.title}"


def chart(one: Chart, key: str = "", **settings: Any) -> Any:
    st.html(blocks.text(one.title, "chart-title") + blocks.text(one.note, "note"))
    has_cells = any(trace.type == "heatmap" for trace in one.figure.data)  # whose top right the toolbar would cover
    config = {"displayModeBar": False} if has_cells else _TOOLS
    return st.plotly_chart(one.figure, key=chart_key(one, key), config=config, **settings)


def charts(some: Sequence[Chart], key: str = "", draw: Callable[[Chart, str], object] = chart) -> None:
    """Show charts two to a row, and the wide ones alone."""
    free: list[Any] = []
    for number, one in enumerate(some):
        if one.wide:
            free = [st.container()]
        elif not free:
            free = list(st.columns(2, gap="medium"))
        with free.pop(0):
            draw(one, f"{key} {number}")
