import re

import pytest
from dashboards import markup, open_page, press, redraw, words

import faultlens
from faultlens.core.base.numbers import parse_number
from faultlens.core.methods.training import adversarial
from faultlens.dashboard.teaching.guided_lessons import LESSONS


@pytest.mark.slow
def test_the_marked_budget_flips_the_answer_and_the_one_before_does_not():
    app = open_page("playground")
    level = round(255 * parse_number(re.search(r"flip it is ([\d./]+)\. ", words(app))[1], "eps"))
    for place, mark in ((level - 1, "✓"), (level, "✗")):
        app.select_slider[0].set_value(place)
        assert re.search(r"Attacked\s+(.)", words(redraw(app)))[1] == mark
    assert "lenet5-pgd" in words(app) and "Noise (control)" in words(app)


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["pgd", "fgsm", "apgd", "square"])
def test_stepping_through_an_attack(attack):
    app = open_page("playground")
    app.session_state["playground view"] = "steps"
    app.selectbox(key="playground attack").set_value(attack)
    assert len(redraw(app).get("plotly_chart")) == 2 and 'class="fl-error"' not in markup(app)


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS)
def test_each_lesson_ends_in_a_live_result(lesson, monkeypatch):
    monkeypatch.setattr(adversarial, "_usual_epochs", lambda data: 0.2)
    app = open_page("playground")
    app.session_state["playground view"], app.session_state["lesson"] = "lessons", lesson
    redraw(app)
    if app.main.button:
        press(app, app.main.button[0].label)
    assert 'class="fl-headline"' in markup(app)


@pytest.mark.parametrize(
    ("method", "said"), [("pgd", "spends the budget. It can aim"), ("fol-fuzz", "stays within 50%")]
)
def test_each_method_says_how_it_is_bounded_and_whether_it_aims(method, said):
    app = open_page("generate")
    app.selectbox(key="generate method").set_value(method)
    assert said in words(redraw(app))


def test_a_weak_fgsm_result_is_explained():
    faultlens.generate(method="fgsm", limit=40, eps="4/255")
    assert "is not robust: try PGD" in words(open_page("generate"))


@pytest.mark.slow
def test_a_slow_evaluation_is_estimated_first_and_models_stand_side_by_side():
    app = open_page("evaluate")
    app.selectbox(key="Model").set_value('{"model": "lenet5-pgd"}')
    app.text_input(key="evaluate limit").set_value("2000")
    app.selectbox(key="evaluate preset").set_value("exhaustive")
    assert "This will take about" in words(press(app, "Evaluate")) and faultlens.runs() == []
    app.text_input(key="evaluate limit").set_value("10")
    app.selectbox(key="evaluate preset").set_value("quick")
    app.multiselect(key="evaluate others").set_value(['{"model": "lenet1"}'])
    press(app, "Evaluate")
    app.multiselect(key=f"evaluate compare {faultlens.runs()[1].id}").set_value([faultlens.runs()[0].id])
    assert "images stay correct" in words(redraw(app)) and "<td>lenet1</td>" in markup(app)


@pytest.mark.slow
def test_a_failed_run_is_shown_as_failed_and_not_as_the_old_result():
    faultlens.generate(limit=10)
    app = open_page("generate")
    app.text_input(key="generate pgd method.target").set_value("99")
    assert "This run failed" in words(press(app, "Generate")) and "broke" not in words(app)
