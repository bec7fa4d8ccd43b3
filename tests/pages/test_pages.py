import pytest
import torch
from dashboards import field, markup, open_page, press, redraw, words

import faultlens
from faultlens.core.inputs.models import zoo
from faultlens.dashboard.page import pages


@pytest.mark.parametrize("name", pages())
def test_an_empty_page_asks_its_question_and_offers_a_next_step(name):
    app = open_page(name)
    assert app.title[0].value.endswith("?")
    assert app.main.button or app.main.get("page_link") or app.main.select_slider
    assert "fl-error" not in markup(app).partition("</style>")[2]


@pytest.mark.parametrize("name", pages())
def test_a_filled_page_draws_without_an_error(name, filled):
    assert 'class="fl-error"' not in markup(open_page(name))


@pytest.mark.slow
def test_generate_shows_cases_and_its_url_names_the_run():
    app = open_page("generate")
    app.text_input(key="generate limit").set_value("20")
    press(app, "Generate")
    (run,) = faultlens.runs()
    assert app.query_params["run"] in (run.id, [run.id])
    assert f"broke {run.summary['broken']['count']} of" in words(app) and "Difference ×" in words(app)
    assert "Earlier result" not in words(app)


@pytest.mark.slow
def test_results_are_marked_as_earlier_once_the_settings_change_and_settings_survive_a_reload():
    app = open_page("generate")
    app.text_input(key="generate limit").set_value("20")
    press(app, "Generate").text_input(key="generate eps linf").set_value("4/255")
    assert "Earlier result" in words(redraw(app))
    assert open_page("generate").text_input(key="generate eps linf").value == "4/255"


@pytest.mark.slow
def test_a_patch_takes_no_budget_whatever_was_typed_and_can_be_saved():
    app = open_page("generate")
    app.text_input(key="generate limit").set_value("20")
    app.text_input(key="generate eps linf").set_value("4/255")
    app.selectbox(key="generate method").set_value("patch")
    assert "Budget ε" not in [one.label for one in redraw(app).text_input]
    next(one for one in app.toggle if one.label == "One for all").set_value(True)
    next(one for one in app.text_input if one.label == "Steps").set_value("2")
    press(redraw(app), "Generate")
    assert "scored on images that it never saw" in words(app) and "Earlier result" not in words(app)
    assert "Save as PNG" in [button.proto.label for button in app.get("download_button")]


def test_a_wrong_budget_is_explained_and_starts_nothing():
    app = open_page("generate")
    app.text_input(key="generate eps linf").set_value("8")
    assert "Did you mean 8/255" in words(redraw(app))
    assert next(button for button in app.button if button.label == "Generate").disabled


def test_a_stale_link_says_so():
    assert "There is no run" in words(open_page("generate", run="20260101-000000-generate-abc"))


@pytest.mark.slow
def test_review_opens_the_run_of_a_short_id_and_says_when_it_shows_another():
    older, newer = (faultlens.generate(method="fgsm", limit=count) for count in (6, 8))
    assert open_page("review", run=older.id[-6:]).selectbox(key="review run").value == older.id
    without_cases = faultlens.check(limit=4)
    app = open_page("review", run=without_cases.id)
    assert f"Run {without_cases.id} has no cases for this page" in words(app)
    assert app.selectbox(key="review run").value in (older.id, newer.id)


@pytest.mark.slow
def test_fol_can_be_overlaid_by_model(filled):
    other = faultlens.generate("lenet5-pgd", limit=40)
    app = open_page("select")
    app.session_state["select overlay"] = "model"
    redraw(app).multiselect(key="select others").set_value([other.id])
    assert "lenet5-pgd" in "".join(chart.proto.spec for chart in redraw(app).get("plotly_chart"))


def test_runs_shows_the_command_and_deletes(filled):
    app = open_page("runs")
    assert app.code[0].value.startswith("faultlens study tour")
    press(press(app, "Delete"), "Delete for good")
    assert faultlens.runs() == []


@pytest.mark.slow
def test_set_up_offers_the_normalisation_that_it_found(tmp_path):
    weights = zoo.weights("lenet1@fashion-mnist")
    torch.save(weights | {"conv1.weight": weights["conv1.weight"] / 255}, tmp_path / "takes-0-to-255.pt")
    wrong = faultlens.check("lenet1", weights=tmp_path / "takes-0-to-255.pt", limit=100)
    app = press(open_page("setup", run=wrong.id), "Use that normalisation, and check again")
    again = faultlens.runs()[0]
    assert again.request.std == [1 / 255] and again.summary["clean"]["count"] > 80 and again.id[-6:] in words(app)
    assert field(app, "Std").value == "1/255"


@pytest.mark.slow
def test_a_hardened_model_is_evaluated_at_the_budget_it_was_hardened_for():
    run = faultlens.harden(eps=2 / 255, limit=10, seconds=0.1)
    press(open_page("harden", run=run.id), "Evaluate this model")
    app = open_page("evaluate")
    assert field(app, "Budget ε").value == "2/255" and run.id in app.selectbox(key="Model").value
    assert field(press(open_page("harden", run=run.id), "Audit this model"), "Budget ε").value == "2/255"
