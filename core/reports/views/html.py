"""One HTML file for any run. It holds all that it shows, so it opens offline."""

import base64
import json
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import pandas as pd
from plotly.offline import get_plotlyjs

from faultlens.core.base.numbers import eps_text
from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.export.suite import safe_csv
from faultlens.core.reports.markup import blocks, gating, tables
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.reports.views import against_baseline
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.results.labels import about_text
from faultlens.core.store.requests import takes_budget
from faultlens.core.store.run import Run

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data: blob:; {inline}">
<title>{title}</title>{styles}<script>{plotly}</script>
<body class="fl-report"><h1>{title}</h1>{body}</body></html>"""
_INLINE = "style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval'"


def report(run: Run, methods: Sequence[MethodSchema]) -> str:
    view = view_of(run)
    body = [blocks.text(about_text(run), "lead"), *_results(view)]
    for part in map(view_of, view.report_parts()):
        body += [f"<h2>{escape(part.title())}</h2>", *_results(part)]
    body += _provenance(run, methods)
    script = get_plotlyjs() if any("Plotly.newPlot" in piece for piece in body) else ""
    title = escape(view.title())
    return _PAGE.format(title=title, inline=_INLINE, styles=blocks.styles(), plotly=script, body="\n".join(body))


def _results(view: StudyView[Any]) -> Iterator[str]:
    run = view.run
    is_done = run.is_done
    if is_done:
        yield gating.gate(view.rule_outcomes())
        yield blocks.findings(list(view.findings()), view.warnings())
        yield view.tiles()
        yield from map(gating.table, list(view.report_tables()) or view.class_tables())
    else:
        yield blocks.text(f"This run's status is {run.status}, so what follows is partial.", "warning")
    changes = against_baseline.report_section(run, view.summary.get("comparison"))
    images = [*view.report_opening(), *changes, *(view.report_failures() if run.has_cases else ())]
    charts = blocks.grid(map(_chart, view.charts()), "charts")
    yield from [charts, *images] if view.charts_lead else [*images, charts]
    if "attacks" in run.table_names():
        yield blocks.heading("The attacks' metrics")
        yield tables.attacks(run.table("attacks"))
    if is_done and (metrics := tables.metrics(view.metrics())):
        yield blocks.heading("Metrics")
        yield metrics


def _chart(chart: Chart) -> str:
    figure = chart.figure.update_layout(template="plotly_white")
    drawn = figure.to_html(full_html=False, include_plotlyjs=False, config={"displaylogo": False})
    words = blocks.text(chart.title, "chart-title") + blocks.text(chart.note, "note")
    link = _download(chart.table, "chart", "Download this chart's table")
    return f'<section class="{"fl-wide" if chart.wide else ""}">{words}{drawn}{link}</section>'


def _download(table: pd.DataFrame, name: str, words: str) -> str:
    content = base64.b64encode(safe_csv(table)).decode()
    return f'<a download="{escape(name)}.csv" href="data:text/csv;base64,{content}">{escape(words)}</a>'


def _provenance(run: Run, methods: Sequence[MethodSchema]) -> list[str]:
    command = repeat_command(run.request, methods, run.workspace_root)
    env = run.env
    how = (
        f"<pre>{escape(command)}</pre>"
        if command
        else blocks.text("It was run on Python objects, with these settings.")
    )
    model = {f"model {key}": value for key, value in env.get("model", {}).items() if key not in ("classes", "notes")}
    data = {f"data {key}": value for key, value in env.get("data", {}).items()}
    settings = {**run.request.settings, "eps": eps_text(run.request.budget), **run.request.options, **model, **data}
    if not takes_budget(run.request, methods):
        del settings["norm"], settings["eps"]
    settings |= {"run on": env.get("device"), **env.get("versions", {})}
    rows = [
        (key, value if isinstance(value, str) else json.dumps(value))
        for key, value in settings.items()
        if value is not None
    ]
    links = ", ".join(_download(run.table(name), name, name) for name in run.table_names())
    used = " The exact images used are in <i>images</i>." if "images" in run.table_names() else ""
    listed = f"<p>Download a table: {links}.{used}</p>" if links else ""
    every = f"<details><summary>Every setting and version</summary>{blocks.table(rows)}</details>"
    return ["<h2>To repeat it</h2>", how, listed, every]
