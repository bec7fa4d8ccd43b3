"""What a mark opens is what the chart's own table counts there."""

import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from dashboards import open_page, redraw
from helpers import small_network
from PIL import Image
from promises import FOLDER

import faultlens
from faultlens.core.reports.charts import score_charts
from faultlens.core.reports.charts.chart import binned
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.recorded import recorded
from faultlens.dashboard.controls import gallery

NOT_HERE = "names a part of a chart that is not on the page"


@pytest.fixture(autouse=True)
def _one_page(monkeypatch):
    monkeypatch.setattr(gallery, "page_of", lambda count, size, key: slice(None))


def opened(app):
    (dialog,) = app.get("dialog")
    return "".join(element.proto.body for element in dialog.get("html"))


def pictures(markup):
    encoded = re.findall(r'src="data:image/png;base64,([^"]+)"', markup)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(one)))) for one in encoded]


def chart_of(run, table):
    (chart,) = view_of(run).charts([table])
    return chart


def folder_of_images(folder, shade=0):
    for label in ("0", "1"):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(3):
            Image.new("L", (28, 28), shade + 100 * int(label) + number).save(folder / label / f"<b>{number}.png")
    return folder


@pytest.mark.slow
def test_a_confusion_cell_opens_the_images_that_got_that_answer():
    run = faultlens.check(limit=200)
    chart = chart_of(run, "confusion")
    wrong = chart.table.query("label != prediction").nlargest(1, "count").iloc[0]
    right = chart.table.query("label == prediction").iloc[0]
    assert len(chart.marks) == len(chart.table)
    for cell in (wrong, right):
        found = pictures(opened(open_page("setup", run=run.id, mark=f"cell_{cell['label']}_{cell['prediction']}")))
        assert len(found) == cell["count"]
        again = faultlens.check(
            data=(np.stack(found), np.full(len(found), cell["label"])), model="lenet5@fashion-mnist"
        )
        assert again.table("confusion").to_numpy().tolist() == [cell.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["test", "train"])
def test_a_weak_class_opens_each_of_its_images_once(split):
    options = {"curve": False, "compare": 0}
    run = faultlens.evaluate("lenet5-pgd", limit=100, split=split, preset="quick", options=options)
    chart = chart_of(run, "by_class")
    images = run.table("images")
    weak = chart.marks[f"class_{images.query('clean and not robust')['label'].iloc[0]}"]
    rates = chart.table[chart.table["label"] == weak.label].set_index("measure")
    clean, robust = rates.loc[["clean", "robust"], "count"]
    total = rates.loc["clean", "total"]
    markup = opened(open_page("evaluate", run=run.id, mark=weak.key))
    assert f"{weak.name}: {robust} of {total} images" in markup
    assert markup.count('alt="Changed"') == clean - robust > 0
    assert markup.count(f'alt="{split}/') == total - clean + robust


@pytest.mark.slow
def test_a_fol_bar_opens_the_cases_in_its_bin(filled):
    pool = filled.parts()["pool"]
    table = pool.cases().table
    chart = score_charts.fol_distribution(dict(list(table.groupby("method")["fol"])))
    assert sum(bar.count for bar in chart.marks.values()) == len(table)
    bar = max(list(chart.marks.values())[1:-1], key=lambda bar: bar.count)
    inside = table.index[table["fol"].between(bar.low, bar.high)]
    assert len(inside) == chart.table.loc[[bar.number], "count"].sum()
    for page, query in (("select", {"cases": pool.id}), ("tour", {})):
        changed = pictures(opened(open_page(page, mark=bar.key, **query)))[1::3]
        assert sorted(one.tobytes() for one in changed) == sorted(one.tobytes() for one in pool.cases().images(inside))


@pytest.mark.slow
def test_a_link_brings_back_the_models_that_were_overlaid():
    runs = [faultlens.generate(model, limit=30) for model in ("lenet5", "lenet1")]
    chart = score_charts.fol_distribution({run.id: run.cases().table["fol"] for run in runs})
    bar = max(chart.marks.values(), key=lambda bar: bar.count)
    link = {"cases": runs[0].id, "mark": bar.key, "overlay": "model"}
    assert opened(open_page("select", **link, others=runs[1].id)).count('alt="Changed"') == bar.count
    assert NOT_HERE in opened(open_page("select", **link, others="20260101-000000-generate-abc"))


def test_bins_hold_every_finite_value_under_its_own_index():
    values = pd.Series([0, 1e-9, np.nan, 0.5, np.inf, 10], index=range(10, 16))
    edges, numbers = binned({"a": values}, log=True)
    assert edges[[0, -1]] == pytest.approx([1e-5, 10])
    assert numbers["a"].to_dict() == {10: 0, 11: 0, 13: 31, 15: 39}


@pytest.mark.slow
def test_a_coverage_point_opens_the_images_whose_gains_add_up_to_it(filled):
    run = filled.parts()["coverage"]
    chart = chart_of(run, "growth")
    added = run.table("contributions")
    assert len(chart.marks) == len(chart.table)
    for point in chart.marks.values():
        own = added.loc[added["source"] == point.source, point.criterion]
        assert own.head(point.images).sum() == pytest.approx(point.value, rel=1e-5)
    for source in ("clean", "PGD"):
        markup = opened(open_page("coverage", run=run.id, mark=f"point_kmnc_{source}_5"))
        assert len(pictures(markup)) == 5
    five = np.stack(pictures(markup))
    alone = faultlens.coverage(
        data=(five, np.zeros(5, int)), model="lenet5@fashion-mnist", options={"criteria": ["nc"]}
    )
    assert alone.summary["coverage"]["nc"] == pytest.approx(chart.marks["point_nc_PGD_5"].value)


@pytest.mark.slow
def test_a_coverage_point_says_that_its_cases_are_gone():
    cases = faultlens.generate(limit=10)
    run = faultlens.coverage(limit=10, cases=cases, options={"criteria": ["nc"]})
    shutil.rmtree(cases.folder)
    assert "cannot be shown" in opened(open_page("coverage", run=run.id, mark="point_nc_PGD_1"))


@pytest.mark.slow
def test_a_link_to_a_correlation_cell_brings_back_its_view_and_scatter():
    one = next(one for one in recorded() if one.study == "correlation")
    link = {"recorded": one.name, "view": "Gain against gain", "coefficient": "pearson"}
    link["mark"] = "pair_robustness:fresh_coverage:kmnc"
    app = open_page("studies", **link)
    gains = one.tables["gains"]
    value = gains["robustness:fresh"].corr(gains["coverage:kmnc"])
    assert f"Pearson is {value:.2f}" in opened(app) and f"n = {len(gains)}" in opened(app)
    assert len(app.get("dialog")[0].get("plotly_chart")) == 1
    for name in link:
        assert NOT_HERE in opened(open_page("studies", **link | {name: "<i>typo"}))


@pytest.mark.parametrize("page", ["tour", "setup", "evaluate", "coverage", "select", "studies"])
def test_a_mistyped_mark_gets_a_message(page, filled):
    app = open_page(page, mark="cell_3_[x](y)", overlay="nonsense")
    assert NOT_HERE in opened(app)
    app.query_params.pop("mark")
    assert not redraw(app).get("dialog")


@pytest.mark.slow
def test_changed_data_is_not_shown_in_the_place_of_the_runs(tmp_path):
    def first_cell(run):
        return opened(open_page("setup", run=run.id, mark=next(iter(chart_of(run, "confusion").marks))))

    settings = {"model": "lenet5@fashion-mnist", "data": folder_of_images(tmp_path / "own")}
    earlier = faultlens.check(**settings)
    unseen = faultlens.check(**settings)
    assert pictures(first_cell(earlier))[0].max() == 0 and "<b>" not in first_cell(earlier)
    folder_of_images(tmp_path / "own", shade=20)
    assert pictures(first_cell(faultlens.check(**settings)))[0].max() == 20
    assert "has changed since" in first_cell(unseen) and not pictures(first_cell(unseen))


def test_a_run_on_python_objects_names_the_images_that_it_cannot_show():
    run = faultlens.check(small_network(), (np.zeros((4, 8, 8), np.uint8), np.zeros(4, int)))
    markup = opened(open_page("setup", run=run.id, mark=next(iter(chart_of(run, "confusion").marks))))
    assert "Python objects" in markup and markup.count("<tr>") == 4


@pytest.mark.slow
def test_the_first_releases_runs_show_what_they_can(tmp_path):
    shutil.unpack_archive(FOLDER / "format-1.zip", tmp_path)
    runs = {run.study: run for run in faultlens.runs()}

    def first_mark(page, study, table):
        return opened(open_page(page, run=runs[study].id, mark=next(iter(chart_of(runs[study], table).marks))))

    assert "Check again" in first_mark("setup", "check", "confusion")
    assert "Measure again" in first_mark("coverage", "coverage", "growth")
    assert pictures(first_mark("evaluate", "evaluate", "by_class"))
