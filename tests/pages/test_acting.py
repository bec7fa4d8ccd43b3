"""An action is about what was on screen."""

import errno

import pytest
from dashboards import all_words, field, open_page, press, redraw, words

import faultlens
from faultlens.core.store.deleting import delete_run
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.status import Status
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter

HARDENED = '{"model": "lenet5-pgd"}'


def labels(app):
    return [button.label for button in app.button]


def test_delete_names_its_run_keeps_to_it_and_says_which_went():
    meant = faultlens.generate(limit=10)
    Reviews(meant).give("me", list(meant.cases().index[:2]), "failure")
    named = f"{len(meant.cases())} cases, 2 verdicts"
    app = press(open_page("runs"), "Delete")
    assert "Delete PGD against lenet5" in all_words(app) and named in all_words(app)
    newer = faultlens.check(limit=10)
    press(app, "Delete for good")
    assert [run.id for run in faultlens.runs()] == [newer.id]
    assert "Deleted PGD against lenet5" in words(app) and meant.id[-6:] in words(app)
    assert "Delete for good" not in labels(app)


def test_a_confirmation_can_be_refused():
    faultlens.check(limit=10)
    app = press(press(open_page("runs"), "Delete"), "Keep it")
    assert len(faultlens.runs()) == 1 and "Delete for good" not in labels(app)


def test_confirming_after_the_run_went_elsewhere_deletes_no_other():
    other = faultlens.check(limit=10)
    meant = faultlens.check(limit=11)
    app = press(open_page("runs"), "Delete")
    delete_run(Workspace(), meant)
    press(app, "Delete for good")
    assert [run.id for run in faultlens.runs()] == [other.id]
    assert meant.id in words(app) and "Delete for good" not in labels(app)
    back = open_page("runs", run=meant.id)
    assert f"There is no run {meant.id}" in words(back) and "Details" in labels(back)


@pytest.mark.slow
def test_a_press_starts_nothing_once_the_chosen_model_has_gone():
    hardened = faultlens.harden(limit=10, seconds=0.1)
    app = open_page("generate")
    app.selectbox(key="Model").set_value(f'{{"model": "{hardened.id}"}}')
    redraw(app)
    delete_run(Workspace(), hardened)
    assert "Nothing was started" in words(press(app, "Generate"))
    assert faultlens.runs() == []


def test_a_press_starts_nothing_if_a_change_of_model_took_the_shown_budget_away():
    app = open_page("generate")
    field(app, "Images").set_value("10")
    field(app, "Budget ε").set_value("4/255")
    redraw(app).selectbox(key="Model").set_value(HARDENED)
    assert "Nothing was started" in words(press(app, "Generate"))
    assert faultlens.runs() == []
    press(app, "Generate")
    (run,) = faultlens.runs()
    assert (run.request.model, run.request.eps) == ("lenet5-pgd", None)


def test_resuming_a_run_that_went_elsewhere_says_so_and_leaves_nothing_behind():
    stopped = Workspace().create(faultlens.generate(limit=10).request)
    with RunWriter(stopped) as out:
        out.stop(Status.CANCELLED)
    app = open_page("generate")
    delete_run(Workspace(), stopped)
    assert f"There is no run '{stopped.id}'" in words(press(app, "Resume"))
    assert not stopped.folder.exists()


def test_resume_is_offered_for_a_setback_and_not_for_a_refusal(monkeypatch):
    app = open_page("generate")
    field(app, "Target").set_value("99")
    press(app, "Generate")
    assert "This run failed" in words(app) and "Resume" not in [button.label for button in app.button]

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    field(app, "Target").set_value("")
    field(app, "Images").set_value("4")
    monkeypatch.setattr(RunWriter, "finish", full_disk)
    press(redraw(app), "Generate")
    assert "The disk is full" in words(app) and "Resume" in [button.label for button in app.button]


@pytest.mark.slow
def test_each_tab_starts_the_model_that_it_shows():
    first = open_page("generate")
    second = open_page("generate")
    second.selectbox(key="Model").set_value(HARDENED)
    redraw(second)
    field(first, "Images").set_value("10")
    press(first, "Generate")
    assert faultlens.runs()[0].request.model == "lenet5"


def test_a_budget_and_options_belong_to_their_model_and_are_listed_and_reset():
    app = open_page("generate")
    field(app, "Budget ε").set_value("4/255")
    field(app, "Steps").set_value("7")
    assert "Not the default: Budget ε 4/255 · Steps 7" in words(redraw(app))
    app.selectbox(key="Model").set_value(HARDENED)
    assert "Not the default" not in words(redraw(app))
    assert field(app, "Budget ε").value == "" and field(app, "Steps").value != "7"
    app.selectbox(key="Model").set_value('{"model": "lenet5"}')
    assert field(redraw(app), "Steps").value == "7"
    assert "Not the default" not in words(press(app, "Reset"))
    assert field(app, "Budget ε").value == ""


def test_a_wrong_option_that_is_folded_away_can_be_reset():
    app = open_page("generate")
    field(app, "Random seed").set_value("<b>x")
    assert "Not the default: Random seed <b>x" in words(redraw(app))
    assert "seed" not in words(press(app, "Reset"))


def test_an_earlier_result_says_which_settings_were_other():
    faultlens.generate("lenet1", limit=10, eps="4/255", options={"steps": 3})
    app = open_page("generate")
    said = words(app)
    for difference in ("Model lenet1 (above: lenet5)", "Images 10 (above: 500)", "Budget L∞ 4/255", "Steps 3 (above"):
        assert difference in said
    app.selectbox(key="generate method").set_value("fgsm")
    assert "Method PGD (above: FGSM)" in words(redraw(app)) and "Steps 3" not in words(app)
