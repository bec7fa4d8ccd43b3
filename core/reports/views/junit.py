"""Any run as JUnit XML. It has a failure just where the command's exit status says that a gate did not pass."""

import re
from typing import Any
from xml.etree import ElementTree

from faultlens.core.base.file_names import storable
from faultlens.core.reports.text.facts import columns, table_lines
from faultlens.core.reports.text.requirements import RuleOutcome
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.results.labels import about_text
from faultlens.core.store.run import Run

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # not even as references


def report(run: Run) -> str:
    view = view_of(run)
    suites = ElementTree.Element("testsuites", name="faultlens")
    suite = ElementTree.SubElement(suites, "testsuite", name=view.title())
    suite.set("timestamp", f"{run.created:%Y-%m-%dT%H:%M:%S}")
    outcomes = _outcomes(view)
    for outcome in outcomes:
        # The names stay the same from run to run, so that a CI server can follow each rule over time.
        case = ElementTree.SubElement(suite, "testcase", classname=f"faultlens.{run.study}", name=outcome.rule)
        case.set("time", f"{run.state.seconds / len(outcomes):.3f}")  # the rules share one run
        if outcome.passed:
            ElementTree.SubElement(case, "system-out").text = outcome.why
        else:
            kind = "failure" if run.is_done else "error"
            ElementTree.SubElement(case, kind, message=outcome.why).text = outcome.why
    ElementTree.SubElement(suite, "system-out").text = "\n".join(_in_full(view))
    for counted in (suites, suite):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            counted.set(name, str(len(list(suite.iter(tag)))))
        counted.set("time", f"{run.state.seconds:.3f}")
    ElementTree.indent(suites)
    document = _NOT_XML.sub("?", storable(ElementTree.tostring(suites, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{document}\n'


def _outcomes(view: StudyView[Any]) -> list[RuleOutcome]:
    summary = view.summary
    if not view.run.is_done:
        return [RuleOutcome("finished", False, f"The run's status is {summary['status']}. {summary.get('cause', '')}")]
    if outcomes := view.rule_outcomes():
        return outcomes
    found = " ".join(finding.text for finding in view.findings())
    return [RuleOutcome("finished", True, found)]


def _in_full(view: StudyView[Any]) -> list[str]:
    lines = [about_text(view.run)]
    if view.run.is_done:
        lines += [finding.text for finding in view.findings()]
        lines += [f"Warning: {warning}" for warning in view.warnings()]
        for block in (*map(table_lines, view.text_tables()), *view.text_blocks(), columns(list(view.facts()))):
            lines += ["", *block]
    return lines
