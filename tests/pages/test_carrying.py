"""A model keeps its name, and a link or a restart carries what was on screen."""

import io
import json
import re

import pandas as pd
import pytest
from dashboards import field, markup, open_page, press, redraw, words
from PIL import Image
from safetensors.torch import save_file

import faultlens
from faultlens.core.inputs.models import zoo
from faultlens.core.reports.charts import score_charts
from faultlens.core.service import questions
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter
from faultlens.dashboard.server import state

QUICK = {"preset": "quick", "options": {"curve": False, "compare": 0}}


def test_two_files_of_one_name_have_the_same_two_names_in_the_sidebar_and_side_by_side(tmp_path):
    for folder, weights, limit in (("a", "lenet1", 8), ("b", "lenet1-pgd", 12)):
        (tmp_path / folder).mkdir()
        save_file(zoo.weights(f"{weights}@fashion-mnist"), tmp_path / folder / "best.safetensors")
        run = faultlens.evaluate("lenet1", weights=tmp_path / folder / "best.safetensors", limit=limit, **QUICK)
    app = open_page("evaluate", run=run.id)
    for folder, total in (("a", 8), ("b", 12)):
        name = f"lenet1 (best.safetensors), in {folder}"
        assert re.search(rf"{re.escape(name)}</td>\s*<td>[^<]* of {total}", markup(app))
        picker = app.selectbox(key="Model")
        key = {"model": "lenet1", "weights": str(tmp_path / folder / "best.safetensors")}
        assert name in picker.options and picker.format_func(json.dumps(key, sort_keys=True)) == name
    assert "different samples, of 8 and 12 images" in words(app)


def test_the_playground_shows_a_failure_at_every_budget_above_the_smallest(monkeypatch):
    attacked = questions._ON_A_SUBJECT["attacked"]

    def misses_at_13(subject, ctx, *, eps, **given):
        return attacked(subject, ctx, eps=0 if round(255 * eps) == 13 else eps, **given)

    monkeypatch.setitem(questions._ON_A_SUBJECT, "attacked", misses_at_13)
    app = open_page("playground")
    for attack in ("pgd", "apgd"):
        app.selectbox(key="playground attack").set_value(attack)
        said = words(redraw(app))
        assert int(re.search(r"flip it is (\d+)/255", said)[1]) < 13
        assert re.search(r"Within L∞ 13/255, lenet5 takes", said)
    assert "Time ran out for a larger budget" in said  # since these tests give a proof no time


def test_the_smallest_budget_for_a_target_is_one_that_reaches_it():
    request = faultlens.check(limit=4).request
    shelf = questions.answer(Workspace(), "shelf", request)
    shown = {"image": shelf["images"][0], "label": shelf["labels"][0], "attack": "pgd", "norm": "linf"}
    budgets = [level / 255 for level in range(52)]
    for target in {1, 7, 9} - {shown["label"]}:
        place = questions.answer(Workspace(), "smallest_budget", request, **shown, budgets=budgets, target=target)
        found = questions.answer(Workspace(), "attacked", request, **shown, eps=budgets[place or -1], target=target)
        assert (found["predictions"][1] == target) == (place is not None)


def test_an_upload_outlasts_its_field(monkeypatch):
    monkeypatch.setattr("faultlens.dashboard.teaching.photographs.render", lambda: None)
    content = io.BytesIO()
    Image.new("L", (28, 28), 200).save(content, "PNG")
    app = open_page("playground", view="turn")
    app.file_uploader[0].set_value(("mine.png", content.getvalue(), "image/png"))
    redraw(app).query_params["view"] = "photos"
    redraw(app).query_params["view"] = "turn"
    redraw(app)
    assert "Your own" in [box.value for box in app.selectbox]
    assert "Your own" not in [box.value for box in press(app, "Remove your image").selectbox]


@pytest.mark.parametrize("name", ["home", "tour", "generate", "evaluate", "studies", "review", "runs", "select"])
def test_the_url_of_a_deleted_run_still_opens_the_page(name):
    faultlens.generate(limit=8, method="fgsm")
    app = open_page(name, run="20200101-000000-generate-abcdef")
    assert "It may have been deleted" in words(app) and "fl-error" not in re.sub(
        "<style>.*?</style>", "", markup(app), flags=re.S
    )
    assert (app.button or app.get("page_link")) and app.query_params.get("run") != "20200101-000000-generate-abcdef"


def test_a_study_that_is_started_takes_the_place_of_a_recorded_result(monkeypatch):
    monkeypatch.setattr(state.server().workers, "start", lambda run: None)
    app = open_page("studies")
    app.session_state["study source"] = "fol-distribution-mnist"
    assert "A recorded result" in words(redraw(app))
    press(app, "Run the study")
    assert "A recorded result" not in words(app) and "Cancel" in [button.label for button in app.button]


def test_the_list_of_runs_names_their_data_and_follows_one_that_is_running():
    shown = faultlens.check(limit=4, data="mnist-mini")
    with RunWriter(Workspace().create(faultlens.check(limit=4).request)) as out:
        out.start({})
        out.progress(0.4, "Classifying")
        app = open_page("runs", run=shown.id)
        assert "Check of lenet5 · mnist-mini" in words(app) and "Check of lenet5 · fashion-mini" in words(app)
        assert any("running 40%" in badge.value for badge in app.markdown)


def test_a_results_model_is_handed_to_the_next_page_which_shows_no_other_models_result():
    faultlens.harden(limit=8, seconds=0.2)
    run = faultlens.corrupt("lenet1", limit=4, options={"corruptions": "fog"})
    app = press(open_page("everyday", run=run.id), "Train it on such corruptions")
    assert state.server().visitors["local"].last_subject["model"] == "lenet1"
    assert "No model has been hardened yet" in words(app)


def test_a_link_to_some_cases_clears_the_earlier_filters():
    run = faultlens.audit(limit=200, options={"checks": "slices"})
    app = open_page("review", run=run.id, view="gallery")
    app.selectbox(key=f"review {run.id} review").set_value("unsure")
    assert "No case passes" in words(redraw(app))
    assert "No case passes" in words(open_page("review", run=run.id, view="gallery"))  # a reload keeps them
    assert "No case passes" not in words(open_page("review", run=run.id, view="gallery", only="mistakes"))


def test_a_restart_keeps_the_chosen_model():
    app = open_page("generate")
    app.selectbox(key="Model").set_value(json.dumps({"model": "lenet4"}))
    redraw(app)
    state.shut_down()
    assert json.loads(open_page("generate").selectbox(key="Model").value) == {"model": "lenet4"}


def test_a_target_may_be_named():
    app = open_page("generate")
    field(app, "Images").set_value("8")
    field(app, "Target").set_value("sandel")
    assert "Sandal" in words(redraw(app))
    field(app, "Target").set_value("sandal")
    press(redraw(app), "Generate")
    assert faultlens.runs()[0].request.options["method.target"] == 5


def test_coverage_takes_a_reference_and_counts_the_methods_that_it_does_not_name():
    cases = faultlens.corrupt(limit=60, options={"severities": 5})
    kinds = cases.cases().table["method"].nunique()
    run = faultlens.coverage(limit=8, cases=cases, options={"criteria": "nc"})
    assert kinds > 3 and list(run.summary["by_source"])[1].endswith(f"+ {kinds - 2} more")
    app = open_page("coverage")
    next(box for box in app.selectbox if box.label == "Reference").set_value("mnist-mini")
    field(app, "Clean images").set_value("8")
    press(redraw(app), "Measure")
    assert faultlens.runs()[0].request.reference == "mnist-mini"


def test_images_of_another_size_are_not_blamed_on_the_weights(tmp_path):
    save_file(zoo.weights("lenet5@fashion-mnist"), tmp_path / "mine.safetensors")
    with pytest.raises(faultlens.UserError, match=r"The images are 40x40.*--resize 28x28"):
        faultlens.check("lenet5", weights=tmp_path / "mine.safetensors", resize=40, limit=4)


@pytest.mark.parametrize("values", [(12.0, 30.0, 80.0), (5.1e-11, 5.9e-11, 7e-11)])
def test_a_narrow_log_axis_has_several_plain_ticks(values):
    pool = pd.DataFrame({"case": list("abc"), "method": "pgd", "fol": values, "zol": 1.0})
    axis = score_charts.fol_against_loss(pool.assign(**{f"{score_charts._PICKED}random": True})).figure.layout.xaxis
    assert len(axis.tickvals) >= 3 and [float(text) for text in axis.ticktext] == list(axis.tickvals)


def test_no_toolbar_covers_the_cells_of_a_heatmap():
    app = open_page("studies")
    app.selectbox(key="study").set_value("correlation")
    redraw(app).session_state["study source"] = "correlation-mnist"
    heatmaps = [chart.proto for chart in redraw(app).get("plotly_chart") if '"zmin"' in chart.proto.spec]
    assert heatmaps and all(json.loads(chart.config)["displayModeBar"] is False for chart in heatmaps)
