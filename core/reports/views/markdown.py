"""Any run as Markdown, short enough for a comment on a pull request."""

from collections.abc import Iterator, Sequence
from typing import Any

from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.markup import markdown
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.requirements import gate_headline
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.results.labels import about_text
from faultlens.core.store.run import Run

_MARKS = {True: "✅", False: "❌"}


def report(run: Run, methods: Sequence[MethodSchema]) -> str:
    view = view_of(run)
    pieces = [f"## {markdown.text(view.title())}", *_results(view)]
    for part in map(view_of, view.report_parts()):
        pieces += [f"### {markdown.text(part.title())}", *_results(part)]
    pieces.append(markdown.text(about_text(run)))
    if command := repeat_command(run.request, methods, run.workspace_root):
        pieces.append(markdown.folded("To repeat it", markdown.code([command])))
    return "\n\n".join(pieces) + "\n"


def _results(view: StudyView[Any]) -> Iterator[str]:
    summary = view.summary
    if not view.run.is_done:
        yield f"{_MARKS[False]} **This run has no result: its status is {summary['status']}.**"
        yield markdown.text(summary.get("cause", ""))
        return
    yield from _gate(view)
    yield "\n".join(f"- {markdown.text(finding.text)}" for finding in view.findings())
    for warning in view.warnings():
        yield f"> **Warning:** {markdown.text(warning)}"
    tables = list(view.text_tables())
    titles = [table.title for table in tables]
    tables += [table._replace(is_detail=True) for table in view.report_tables() if table.title not in titles]
    for table in tables:
        if not table.is_detail:
            yield _table(table)
    details = [_table(table) for table in tables if table.is_detail]
    details += [markdown.code(lines) for lines in view.text_blocks() if lines]
    if facts := list(view.facts()):
        details.append(markdown.table(("Figure", "Value"), facts))
    if details:
        yield markdown.folded("The figures in full", "\n\n".join(details))


def _gate(view: StudyView[Any]) -> Iterator[str]:
    outcomes = view.rule_outcomes()
    if not outcomes:
        return
    yield f"{_MARKS[view.summary['gate']['passed']]} **{gate_headline(outcomes)}**"
    rows = [
        (f"{_MARKS[outcome.passed]} {'Pass' if outcome.passed else 'Fail'}", outcome.rule, outcome.why)
        for outcome in sorted(outcomes, key=lambda outcome: outcome.passed)
    ]
    yield markdown.table(("Result", "Rule", "Why"), rows)


def _table(table: Table) -> str:
    pieces = [f"**{markdown.text(table.title)}**", markdown.table(table.header, table.rows), markdown.text(table.note)]
    return "\n\n".join(filter(None, pieces))
