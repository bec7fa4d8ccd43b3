import json

import pytest
from dashboards import markup, open_page, press, redraw, wait_until, words
from helpers import small_problem

import faultlens
from faultlens.core.store.reviews import Reviews
from faultlens.dashboard.reviewing import desk, desk_acts
from faultlens.dashboard.reviewing.session import ReviewSession


@pytest.fixture
def run():
    return faultlens.generate(limit=60, method="fgsm+pgd")


def in_view(view):
    app = open_page("review")
    app.session_state["review view"] = view
    return redraw(app)


def sent_to_the_desk(app):
    *_, component = app.get("bidi_component")
    return json.loads(component.proto.json)


def close_up(app, monkeypatch):
    message = {"number": 1, "place": 0, "range": (0, 0), "lacking": [], "close_up": True, "acts": []}
    message |= {"queue": sent_to_the_desk(app)["queue"], "bookmark": None}
    monkeypatch.setattr(desk, "_latest", lambda key: message)
    return wait_until(lambda: sent_to_the_desk(redraw(app))["closeUp"])["html"]


@pytest.mark.slow
def test_a_whole_group_is_judged_at_once_and_undone(run):
    app = press(open_page("review"), "Not valid")
    judged = Reviews(run).annotated(run.cases()).query("review == 'invalid'")
    assert f"{len(judged)} cases from {judged['seed'].nunique()} distinct seeds" in words(app) and len(judged) > 3
    assert "Real failures among the cases decided" in words(app)
    assert f"0 of {len(run.cases())} cases judged" in words(press(app, f"Undo ({len(judged)} cases)"))


@pytest.mark.slow
def test_undo_takes_back_the_act_that_it_named_and_not_another_tabs(run):
    app = press(open_page("review"), "Not valid")
    last = run.cases().table["case"].iloc[-1]
    Reviews(run).give("me", [last], "unsure")
    next(button for button in app.button if button.label.startswith("Undo")).click()
    redraw(app)
    assert Reviews(run).by_reviewer()[["case", "review"]].to_numpy().tolist() == [[last, "unsure"]]


@pytest.mark.slow
def test_a_queue_holds_what_passes_the_filters_and_no_verdict_shifts_it(run):
    app = in_view("gallery")
    app.selectbox(key=f"review {run.id} method").set_value("pgd")
    app.selectbox(key=f"review {run.id} review").set_value("")
    before = sent_to_the_desk(redraw(app))
    wanted = run.cases().table.query("method == 'pgd'")["case"].tolist()
    assert before["total"] == len(wanted) and [case["name"] for case in before["cases"]] == wanted[:48]
    Reviews(run).give("me", wanted[:2], "failure")
    after = sent_to_the_desk(redraw(app))
    assert (after["queue"], after["total"], after["firstOpen"]) == (before["queue"], len(wanted), 2)


@pytest.mark.slow
@pytest.mark.parametrize(("order", "column"), [("doubtful", "ssim"), ("lowest fol", "fol")])
def test_one_case_in_detail_in_the_chosen_order(run, order, column, monkeypatch):
    app = in_view("one")
    app.selectbox(key="review order").set_value(order)
    table = run.cases().table
    assert sent_to_the_desk(redraw(app))["cases"][0]["name"] == table["case"][table[column].idxmin()]
    html = close_up(app, monkeypatch)
    assert all(part in html for part in ("Saliency after", "SSIM map", "PSD", "Before"))


@pytest.mark.slow
def test_cases_can_be_sorted_by_surprise(run):
    app = in_view("gallery")
    before = sent_to_the_desk(app)["cases"]
    app.selectbox(key="review order").set_value("highest dsa")
    assert sent_to_the_desk(redraw(app))["cases"] != before and 'class="fl-error"' not in markup(app)


def test_acts_after_one_that_cannot_be_saved_wait_for_it(run):
    first, second = run.cases().table["case"][:2]
    act = {"reviewer": "me", "verdict": "failure", "label": None, "note": "", "queue": ""}
    acts = [act | {"id": f"{n:06x}", "cases": [name]} for n, name in enumerate((first, "another run's", second))]
    saved, problem = desk_acts.save(ReviewSession(run, "me"), acts)
    assert saved == ["000000"] and "does not have" in problem
    assert Reviews(run).by_reviewer()["case"].tolist() == [first]


def test_acts_that_were_sent_without_a_name_take_the_one_given_since(run):
    given = {"id": "aaaaaa", "cases": run.cases().table["case"][:1].tolist(), "verdict": "unsure", "label": None}
    acts = [given | {"reviewer": "", "note": ""}, {"id": "bbbbbb", "reviewer": "", "undoes": "aaaaaa"}]
    assert "reviewer's name" in desk_acts.save(ReviewSession(run, ""), acts)[1]
    assert desk_acts.save(ReviewSession(run, "Ana"), acts) == (["aaaaaa", "bbbbbb"], None)
    assert len(Reviews(run).stamp()) == 2 and Reviews(run).by_reviewer().empty


@pytest.mark.slow
def test_generate_shows_only_the_cases_that_still_count(run):
    before = words(open_page("generate"))
    table = run.cases().table
    Reviews(run).give("me", table["case"][1:], "invalid")
    Reviews(run).give("me", table["case"][:1], "failure")
    app = open_page("generate")
    assert "after review" not in before and f"1 of the {len(table)} cases remain" in words(app)
    assert markup(app).count('class="fl-card"') == 1 and "A real failure" in words(app)


@pytest.mark.slow
def test_a_run_on_a_python_object_can_still_be_reviewed(monkeypatch):
    faultlens.generate(small_problem()[0], small_problem()[1:], eps=0.2)
    assert "confusion pair alone" in words(open_page("review"))
    assert "need the model" in close_up(in_view("one"), monkeypatch)


def test_select_and_the_tour_follow_the_verdicts_also_when_no_case_is_left(filled):
    pool, picks = (filled.parts()[key] for key in ("pool", "picks"))
    assert 'class="fl-card"' in markup(open_page("select", run=picks.id))
    for part in (pool, filled.parts()["attack"]):
        Reviews(part).give("me", part.cases().table["case"], "invalid")
    for app in (open_page("select", run=picks.id), open_page("tour")):
        assert f"0 of the {len(picks.cases())} cases remain" in words(app)
        assert 'class="fl-card"' not in markup(app) and 'class="fl-error"' not in markup(app)


def test_a_refused_act_holds_up_only_its_own_run_and_another_workspaces_is_left_alone(run):
    picks = faultlens.select(run, count=1)
    act = {"reviewer": "me", "verdict": "invalid", "label": None, "note": "", "queue": ""}
    name = picks.cases().table["case"][0]
    sent = ((run.id, "another run's"), (run.id, name), ("20200101-000000-generate-abcdef", name), (picks.id, name))
    acts = [act | {"id": f"{n:06x}", "run": run_id, "cases": [case]} for n, (run_id, case) in enumerate(sent)]
    receipt = desk_acts.deliver(acts, "me")
    assert (receipt["saved"], receipt["refused"]["id"], receipt["unknownRuns"]) == (["000003"], "000000", [sent[2][0]])
    assert Reviews(run).by_reviewer().empty and Reviews(picks).tally().invalid == 1
