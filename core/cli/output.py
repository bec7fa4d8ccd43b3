"""Results as text for a terminal."""

from faultlens.core.base.commands import command_line
from faultlens.core.cli.result import Result
from faultlens.core.reports.text.facts import columns, table_lines
from faultlens.core.reports.text.requirements import gate_headline
from faultlens.core.reports.text.terms import TERMS, metric_texts
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status

_MAIN_METRICS = "ass ald_l2 lipschitz_log10 clever_l1 clever_l2 clever_linf cav crr csr ccv cos".split()


def describe(run: Run, *, computed: bool = False) -> Result:
    view = view_of(run)
    summary = view.summary
    place = [(key.title(), summary[key]) for key in ("weights", "patch", "run", "folder") if key in summary]
    if summary["status"] == Status.DONE:
        report = command_line(["report", run.id, "--to", "report.html"], run.workspace_root)
        metrics = [
            (TERMS[name].title, f"{text}  {TERMS[name].help}")
            for name, text in metric_texts(view.metrics()).items()
            if name in _MAIN_METRICS
        ]
        facts = [*view.facts(), *metrics, *place, ("Charts", f"`{report}`, or the dashboard")]
        findings = [finding.text for finding in view.findings()]
        tables = map(table_lines, view.text_tables())
        blocks = [findings, *view.text_blocks(), *tables, columns(facts)]
    else:
        status = f"This run's status is {summary['status']}. {summary.get('cause', '')}"
        blocks = [[status.strip()], columns(place)]
    blocks.append([f"Warning: {warning}" for warning in view.warnings()])
    if summary["status"] == Status.DONE and (outcomes := view.rule_outcomes()):
        rows = [("pass" if outcome.passed else "FAIL", outcome.rule, outcome.why) for outcome in outcomes]
        blocks.append([gate_headline(outcomes), *columns(rows)])  # last, since a CI log is read from its end
    lines: list[str] = []
    for block in filter(None, blocks):
        if lines:
            lines.append("")
        lines += block
    return Result(summary, lines, computed)
