import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from helpers import small_problem

import faultlens
from faultlens.core.base.request import Request
from faultlens.core.reports.views.notebook import PLOTLY
from faultlens.core.service import kernel, progress_bars
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace

NETWORK, X, Y = small_problem(shape=(3, 8, 8))
NAMES = ["<script>a</script>", '"><img src=x onerror=b>', "$c$ & d"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return faultlens.generate(NETWORK, (X, Y), eps=0.2, classes=NAMES, workspace=tmp_path_factory.mktemp("named"))


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def drawing(run):
    bundles = list(run._bundles())
    json.dumps(bundles, allow_nan=False)  # as a kernel sends them
    return Markup("".join(bundle["text/html"] for bundle in bundles)), [one[PLOTLY] for one in bundles if PLOTLY in one]


def test_a_run_draws_its_finding_its_chart_and_cases_with_names_as_text(run):
    markup, (chart,) = drawing(run)
    broken = run.summary["broken"]
    assert f"broke {broken['count']} of {broken['total']}" in markup.text and "against Sequential" in markup.text
    assert all(name in markup.text for name in NAMES) and "script" not in markup.tags
    assert len(markup.sources) == 9 and all(source.startswith("data:image/png") for source in markup.sources)
    assert not any("<" in tick for tick in chart["layout"]["yaxis"]["ticktext"])


def test_charts_are_figures_of_the_runs_own_numbers(run):
    charts = run.charts()
    assert list(charts) == ["faults", "fol"] and all(isinstance(figure, go.Figure) for figure in charts.values())
    pairs = run.cases().table.groupby(["label", "prediction"]).size()
    assert list(charts["faults"].data[0].x) == sorted(pairs, reverse=True)
    assert charts["faults"].layout.title.text == "The commonest faults"


def test_tables_name_the_classes_and_no_file_does(run, tmp_path, cli):
    table = run.cases().table
    stored = pd.read_parquet(run.folder / "cases" / "000000.parquet")
    assert list(table) == [*stored, "label_name", "prediction_name"] and table[list(stored)].equals(stored)
    assert table["prediction_name"].tolist() == [NAMES[index] for index in stored["prediction"]]
    assert run.table("images")["label_name"].tolist() == [NAMES[index] for index in Y]
    faultlens.export(run, tmp_path / "library", images=False)
    cli("export", run.id, "--no-images", "--to", tmp_path / "command", "--workspace", run.workspace_root)
    assert (tmp_path / "library/cases.csv").read_bytes() == (tmp_path / "command/cases.csv").read_bytes()


def test_a_case_comes_as_a_pil_image(run):
    cases = run.cases()
    original = X[int(cases.table["seed"].iloc[-1].removeprefix("test/"))]
    assert np.array_equal(cases.seed(-1), (original * 255).round().permute(1, 2, 0))
    assert np.array_equal(cases.image(1), cases.images([1])[0].transpose(1, 2, 0))
    backwards = cases.view(cases.table[::-1])
    assert backwards.image(0) == cases.image(-1) and len(Markup(backwards._repr_html_()).sources) == 18
    with pytest.raises(IndexError, match=f"no case in row {len(cases)}"):
        cases.image(len(cases))


def test_cases_that_review_ruled_out_are_not_drawn():
    run = faultlens.generate(NETWORK, (X, Y), method="fgsm", eps=0.2)
    Reviews(run).give("me", run.cases().table["case"].tolist(), "invalid")
    markup, charts = drawing(run)
    assert (markup.sources, charts) == ([], []) and "Left out after review" in markup.text


def test_runs_without_cases_or_an_end_draw_too():
    unbroken = faultlens.generate(NETWORK, (X, Y), method="fgsm", eps=0)
    assert "broke 0 of 40" in drawing(unbroken)[0].text and unbroken.charts() == {}
    assert "Cases: 0" in Markup(unbroken.cases()._repr_html_()).text
    queued = faultlens.open_run(Workspace().create(Request(study="evaluate")).id)
    assert "status is queued, so it has no result" in drawing(queued)[0].text


def test_a_notebook_gets_one_bar_that_is_gone_at_the_end(monkeypatch):
    shown = []

    class Handle:
        def update(self, bundle, raw):
            shown.append(bundle["text/html"])

    def display(bundle, display_id):
        shown.append("new")
        return Handle()

    monkeypatch.setattr(kernel, "is_running", lambda: True)
    monkeypatch.setattr(kernel, "display", display)
    monkeypatch.setattr(progress_bars, "_MOMENT", 0)
    monkeypatch.setattr(progress_bars, "_REDRAW_EVERY", 0)
    faultlens.generate(NETWORK, (X, Y), method="fgsm", progress=False)
    faultlens.generate(NETWORK, (X, Y), method="fgsm", on_progress=print)
    assert shown == []
    faultlens.generate(NETWORK, (X, Y), method="fgsm", batch_size=10)
    assert shown.count("new") == 1 and "<progress" in shown[-2] and shown[-1] == ""


def test_a_check_has_its_chart():
    assert list(faultlens.check(NETWORK, (X, Y)).charts()) == ["confusion"]


def test_bad_input_is_not_buried_under_our_frames():
    with pytest.raises(faultlens.UserError, match="Did you mean 'fog'") as raised:
        faultlens.corrupt(options={"corruptions": "foog"})
    assert len(raised.traceback) == 2
