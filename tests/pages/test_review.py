import pytest
from dashboards import markup, open_page, press, redraw, words

import faultlens
from faultlens.core.store.reviews import Reviews


@pytest.fixture
def run():
    return faultlens.generate(limit=60, method="fgsm+pgd")


def in_view(view):
    app = open_page("review")
    app.session_state["review view"] = view
    return redraw(app)


def test_a_whole_group_is_judged_at_once_and_undone(run):
    app = press(open_page("review"), "Not valid")
    judged = Reviews(run).annotated(run.cases()).query("review == 'invalid'")
    assert f"{len(judged)} cases from {judged['seed'].nunique()} distinct seeds" in words(app) and len(judged) > 3
    assert "Real failures among the cases decided" in words(app)
    assert f"0 of {len(run.cases())} cases judged" in words(press(app, "Undo"))


def test_filters_and_bulk_verdicts(run):
    app = in_view("gallery")
    app.selectbox(key=f"review {run.id} method").set_value("pgd")
    app.selectbox(key="review scope").set_value("all")
    press(redraw(app), "Real failure")
    table = Reviews(run).annotated(run.cases())
    assert ((table["review"] == "failure") == (table["method"] == "pgd")).all()


@pytest.mark.parametrize(("order", "column"), [("doubtful", "ssim"), ("lowest fol", "fol")])
def test_one_case_in_detail_in_the_chosen_order(run, order, column):
    app = in_view("one")
    app.selectbox(key="review order").set_value(order)
    assert all(part in words(redraw(app)) for part in ("Flip", "Saliency after", "SSIM map", "PSD", "Before"))
    app.text_input(key="one note").set_value("<b>odd")
    press(app, "Unsure")
    table = Reviews(run).annotated(run.cases())
    assert table.loc[table[column].idxmin(), ["review", "note"]].tolist() == ["unsure", "<b>odd"]
    assert "Case 2 of" in words(app) and "&lt;b&gt;odd" in markup(press(app, "Back"))


def test_cases_can_be_sorted_by_surprise(run):
    app = in_view("gallery")
    before = markup(app)
    app.selectbox(key="review order").set_value("highest dsa")
    assert markup(redraw(app)) != before and 'class="fl-error"' not in markup(app)


def test_a_run_on_a_python_object_can_still_be_reviewed():
    from helpers import small_problem

    faultlens.generate(small_problem()[0], small_problem()[1:], eps=0.2)
    assert "confusion pair alone" in words(open_page("review")) and "need the model" in words(in_view("one"))
