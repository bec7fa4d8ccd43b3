"""A new study is its module and its view. Nothing else is edited here, and every front end then offers it."""

import importlib
import sys

import pytest
from dashboards import open_page, words

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.reports.views.lookup import experiment_views, view_modules

STUDY = '''
import pandas as pd

from faultlens.core.base.method import option
from faultlens.core.base.rates import rate
from faultlens.core.engine.kinds.registry import register
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject


@register
class ClassShare(Study):
    """How many of the images are of one class?"""

    name = "class-share"
    title = "Class share"
    label: int = option(0, help="The class to count.")

    def prepare(self, loader):
        return ModelSubject.load(loader).sampled()

    def run(self, subject, ctx, out):
        labels = subject.samples.labels
        out.table("labels", pd.DataFrame({"label": labels}).value_counts().reset_index())
        return {"share": rate(int((labels == self.label).sum()), len(labels))}
'''
VIEW = """
from faultlens.core.reports.charts.chart import Chart, bars
from faultlens.core.reports.text.findings import Finding
from faultlens.core.base.phrases import counts
from faultlens.core.reports.views.study_view import StudyView


class ClassShareView(StudyView):
    def title(self):
        return f"Class share for {self.model_name}"

    def findings(self):
        yield Finding(f"{counts(self.result['share'])} images are of that class.")

    def drawers(self):
        return {"labels": lambda rows: Chart("Images by class", "", bars(rows, "label", "count", None, ("", "")), rows)}


VIEW = ClassShareView
"""


@pytest.fixture
def added(own_registry, tmp_path, monkeypatch):
    sources = {"faultlens.core.studies.commands": STUDY, "faultlens.core.reports.views.studies": VIEW}
    for name, source in sources.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "class_share.py").write_text(source)
        package = importlib.import_module(name)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / name)])
    from faultlens.core.engine.kinds import registry

    registry._load_built_in.cache_clear()
    registry.schemas.cache_clear()
    view_modules.cache_clear()
    yield
    view_modules.cache_clear()
    for name in sources:
        sys.modules.pop(f"{name}.class_share", None)


def test_a_study_and_its_view_reach_the_command_line_the_report_and_the_pages(added, cli, tmp_path):
    finding = "3 of 30 images are of that class."
    assert finding in cli("study", "class-share", "--limit", 30, "--set", "label=4").out
    (run,) = faultlens.runs()
    assert run.summary["share"] == rate(3, 30) and run.is_whole()
    report = faultlens.report(run, tmp_path / "report.html").read_text()
    assert finding in report and "Images by class" in report and "study class-share --set label=4" in report
    shown = words(open_page("runs"))
    assert finding in shown and "Class share for lenet5" in shown


def test_every_study_has_a_view_and_every_view_a_study():
    assert {*view_modules(), *experiment_views()} == {
        method["name"] for method in faultlens.methods() if method["kind"] == "study"
    }
