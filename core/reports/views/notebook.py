"""What a notebook shows of a run, and its charts as figures that stand alone."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from faultlens.core.base.phrases import plural
from faultlens.core.reports.markup import blocks, cards, gating
from faultlens.core.reports.markup.notebook import framed
from faultlens.core.reports.text.after_review import dismissed_text
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.results.labels import data_label
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import Reviews

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from faultlens.core.reports.charts.chart import Chart

PLOTLY = "application/vnd.plotly.v1+json"  # JupyterLab draws it with the code that Plotly installs, so offline
_EXAMPLES = 3
_ROWS_FOR_A_CHART = 30
_TITLE_HEIGHT = 40
# A figure cannot know the viewer's theme, and these show on white and on black.
_INK = "#787f8a"
_WHISKERS = "#5d6570"  # also on a grey bar
_GRID = "rgba(128, 128, 128, 0.25)"


def findings(view: StudyView[Any]) -> str:
    run = view.run
    if run.problem:
        return framed([blocks.text(run.problem, "error")])
    pieces = [blocks.text(f"{view.title()} · {data_label(run)} · run {run.id}", "note")]
    if run.is_done:
        said = blocks.findings(list(view.findings()), view.warnings())
        pieces += [gating.gate(view.rule_outcomes()), f"<div>{said}</div>", view.tiles()]
    else:
        status = f"This run's status is {run.status}, so it has no result. {view.summary.get('cause', '')}"
        pieces.append(blocks.text(status.strip(), "warning"))
    return framed(pieces)


def main_chart(view: StudyView[Any]) -> Iterator[dict[str, Any]]:
    """Yield the first chart's heading and its figure, each by MIME type. A viewer without Plotly shows its table."""
    first = next(_named_charts(view), None) if view.run.is_done else None
    if first is None:
        return
    _, chart = first
    heading = blocks.text(chart.title, "chart-title") + blocks.text(chart.note, "note")
    yield {"text/html": framed([f"<div>{heading}</div>"]), "text/plain": ""}
    axis = {"gridcolor": _GRID, "zerolinecolor": _GRID, "linecolor": _GRID}
    layout = {"font": {"color": _INK}, "xaxis": axis, "yaxis": axis}
    bars = {"error_x": {"color": _WHISKERS}, "error_y": {"color": _WHISKERS}}
    figure = chart.figure.update_layout(template={"layout": layout, "data": {"bar": [bars]}})
    drawn = {**json.loads(figure.to_json()), "config": {"displaylogo": False}}
    yield {PLOTLY: drawn, "text/html": _in_place_of(chart), "text/plain": ""}


def examples(view: StudyView[Any]) -> str:
    """Return a few cases, or what else the run has to show; then what more can be had of it."""
    run = view.run
    if run.problem:
        return ""
    pieces = _cases(view) if run.has_cases and not run.is_for_labelling else view.report_opening()
    return framed([*pieces, blocks.text(_what_else(view), "note")])


def figures(view: StudyView[Any]) -> "dict[str, Figure]":
    from faultlens.core.reports.charts.chart import label

    found = {}
    for name, chart in _named_charts(view):
        layout = chart.figure.layout
        found[name] = chart.figure.update_layout(
            title={"text": label(chart.title), "yref": "container", "y": 1, "yanchor": "top", "pad": {"t": 14}},
            height=(layout.height or 0) + _TITLE_HEIGHT if layout.height else None,
            margin_t=(layout.margin.t or 0) + _TITLE_HEIGHT,
            template="plotly_white",
        )
        layout.paper_bgcolor = None  # so that the template decides, and another can be set
        layout.plot_bgcolor = None
    return found


def _named_charts(view: StudyView[Any]) -> "Iterator[tuple[str, Chart]]":
    for table in _charted_tables(view):
        for number, chart in enumerate(view.charts([table]), 1):
            yield table if number == 1 else f"{table}_{number}", chart
    if _has_charts_of_cases(view):
        yield from _charts_of_cases(Reviews(view.run).failures())


def _charted_tables(view: StudyView[Any]) -> list[str]:
    heatmaps = view.heatmaps if isinstance(view, ExperimentView) else ()
    return list(dict.fromkeys([*view.drawers(), *(heatmap.table for heatmap in heatmaps)]))


def _has_charts_of_cases(view: StudyView[Any]) -> bool:
    return view.is_pool and view.run.has_cases


def _charts_of_cases(cases: CaseSet) -> "Iterator[tuple[str, Chart]]":
    from faultlens.core.reports.charts.confusion import commonest_faults
    from faultlens.core.reports.charts.score_charts import fol_distribution

    table = cases.table
    if len(table):
        yield "faults", commonest_faults(table, (*cases.about["classes"], "NaN"))
    scored = table.dropna(subset="fol")  # a model without gradients has none
    if len(scored):
        yield "fol", fol_distribution({str(method): rows["fol"] for method, rows in scored.groupby("method")})


def _in_place_of(chart: "Chart") -> str:
    rows = chart.table.head(_ROWS_FOR_A_CHART)
    part = "" if len(rows) == len(chart.table) else f"the first {len(rows)} rows of "
    note = blocks.text(f"This viewer does not draw Plotly's charts, so here is {part}the chart's table.", "note")
    return framed([note, blocks.table(rows.round(4).itertuples(index=False), list(map(str, rows.columns)))])


def _cases(view: StudyView[Any]) -> Iterator[str]:
    reviews = Reviews(view.run)
    stored = view.run.cases()
    cases = reviews.failures(stored)
    if len(cases):
        rows = cards.varied_rows(cases, _EXAMPLES)
        yield blocks.text(f"{len(rows)} of {plural(len(cases), 'case')}", "chart-title")
        yield cards.case_cards(cases, rows)
    if len(cases) < len(stored):
        yield blocks.text(f"Left out after review: {dismissed_text(reviews.tally())}.", "note")


def _what_else(view: StudyView[Any]) -> str:
    run = view.run
    tables = run.table_names()
    offered = [".summary"]
    if run.has_cases:
        offered.append(".cases()")
    if _has_charts_of_cases(view) or any(name in tables for name in _charted_tables(view)):
        offered.append(".charts()")
    if run.parts():
        offered.append(".parts()")
    listed = f" Its .table(name) takes: {', '.join(tables)}." if tables else ""
    return f"This run also has {', '.join(offered)}.{listed}"
