"""One HTML file for any run. It holds all that it shows, so it opens offline."""

import base64
import json
from collections.abc import Sequence
from html import escape

import pandas as pd
from plotly.offline import get_plotlyjs

from faultlens.core.base.numbers import eps_text
from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.export.suite import safe_csv
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.reports.text.labels import run_label, subject_label
from faultlens.core.reports.text.papers import CLAIMS
from faultlens.core.reports.text.sentences import plural
from faultlens.core.reports.views import overview, wiring
from faultlens.core.reports.views.findings import findings
from faultlens.core.reports.views.run_charts import charts_of
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run

_EXAMPLES = 6
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data: blob:; {inline}">
<title>{title}</title>{styles}<script>{plotly}</script>
<body class="fl-report"><h1>{title}</h1>{body}</body></html>"""
_INLINE = "style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval'"


def report(run: Run, methods: Sequence[MethodSchema]) -> str:
    about = f"A faultlens report on {subject_label(run)}, from {run.created:%Y-%m-%d %H:%M} UTC. Run {run.id}."
    body = [blocks.text(about, "lead"), *_results(run)]
    for part in run.parts().values() if run.study == "tour" else ():
        body += [f"<h2>{escape(run_label(part).partition(' · ')[0])}</h2>", *_results(part)]
    body += _provenance(run, methods)
    script = get_plotlyjs() if any("Plotly.newPlot" in piece for piece in body) else ""
    title = escape(run_label(run).partition(" · ")[0])
    return _PAGE.format(title=title, inline=_INLINE, styles=blocks.styles(), plotly=script, body="\n".join(body))


def _results(run: Run) -> list[str]:
    summary = run.summary
    if summary["status"] == "done":
        found = [blocks.findings(findings(run), summary["warnings"]), overview.tiles(run)]
    else:
        found = [blocks.text(f"This run's status is {summary['status']}, so what follows is partial.", "warning")]
    found += [blocks.text(f"The paper's finding. {CLAIMS[run.study]}", "info")] if run.study in CLAIMS else []
    drawn = charts_of(run)
    if run.study == "check" and summary["status"] == "done":
        found += ["<h3>What the model sees</h3>", wiring.samples(run)]
        drawn += [wiring.confusion(run)] if summary.get("labelled", True) else []
    found += _failures(run) if run.has_cases else []
    found.append(blocks.grid(map(_chart, drawn), "charts"))
    if "attacks" in run.table_names():
        found += ["<h3>The attacks' metrics</h3>", overview.attacks(run.table("attacks"))]
    return [*found, "<h3>Metrics</h3>", table] if (table := overview.metrics(summary)) else found


def _failures(run: Run) -> list[str]:
    reviews, stored = Reviews(run), run.cases()
    if not len(cases := reviews.usable(stored)):
        return [blocks.text(f"All {len(stored):,} stored cases were judged not valid.", "note")]
    found = ["<h3>Example failures</h3>"]
    if run.study == "harden":
        about = (
            "The answers below are the original model's. Replayed is the share of these that the new one gets right."
        )
        found = ["<h3>Failures before hardening</h3>", blocks.text(about, "note")]
    found += [
        cards.case_cards(cases, cards.varied_rows(cases, _EXAMPLES)),
        blocks.glossary(("ssim", "linf", "l2", "l0")),
    ]
    if rejected := len(stored) - len(cases):
        left_out = (
            f"{plural(rejected, 'case')} judged not valid in review: left out here, but counted in the figures above."
        )
        found.append(blocks.text(left_out, "note"))
    found.append(overview.validity(reviews.annotated(stored)))
    return found if run.study == "harden" else [*found, "<h3>The commonest faults</h3>", overview.confusions(cases)]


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
    command, env = repeat_command(run.request, methods, run.workspace_root), run.env
    how = (
        f"<pre>{escape(command)}</pre>"
        if command
        else blocks.text("It was run on Python objects, with these settings.")
    )
    model = {f"model {key}": value for key, value in env.get("model", {}).items() if key not in ("classes", "notes")}
    data = {f"data {key}": value for key, value in env.get("data", {}).items()}
    settings = {**run.request.settings, "eps": eps_text(run.request.budget), **run.request.options, **model, **data}
    settings |= {"run on": env.get("device"), **env.get("versions", {})}
    rows = [
        (key, value if isinstance(value, str) else json.dumps(value))
        for key, value in settings.items()
        if value is not None
    ]
    tables = ", ".join(_download(run.table(name), name, name) for name in run.table_names())
    listed = f"<p>Download a table: {tables}. The exact images used are in <i>images</i>.</p>" if tables else ""
    every = f"<details><summary>Every setting and version</summary>{blocks.table(rows)}</details>"
    return ["<h2>To repeat it</h2>", how, listed, every]
