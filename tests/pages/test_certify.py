import json
import re

import pytest
import torch
from dashboards import markup, open_page, press, redraw, scroll_through, words
from helpers import exactly_robust, linear_problem, save_folder, save_model_file

import faultlens
from faultlens.core.base.launch_variables import SUBJECT_VARIABLE, TRUSTED_VARIABLE
from faultlens.core.base.request import Request
from faultlens.core.methods.proofs import prover
from faultlens.core.service.interactive import proving
from faultlens.dashboard.server import state
from faultlens.dashboard.teaching import attacked_image
from faultlens.dashboard.teaching.budget_scale import rising_proofs
from faultlens.dashboard.teaching.failed_attacks import conclusions

NETWORK, X, Y = linear_problem(count=12)
LABELS = torch.cat([(Y[:1] + 1) % 3, Y[1:]])
ROBUST = exactly_robust(NETWORK, X, LABELS, 8 / 255)


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Start the dashboard on the linear model, or on a variant of it."""

    def launched(*body):
        model = save_model_file(tmp_path, NETWORK, *body)
        data = save_folder(tmp_path / "images", X, LABELS)
        settings = {"model": model["model"], "weights": str(model["weights"]), "data": str(data)}
        monkeypatch.setenv(SUBJECT_VARIABLE, json.dumps(settings))
        monkeypatch.setenv(TRUSTED_VARIABLE, json.dumps([settings["model"]]))

    return launched


def proof_form():
    app = open_page("evaluate")
    app.session_state["evaluate way"] = "proofs"
    return redraw(app)


def lesson():
    app = open_page("playground", view="lessons")
    app.session_state["lesson"] = "6. What a proof adds"
    return redraw(app)


def test_a_proof_is_started_on_evaluate_and_each_status_opens(launch):
    launch()
    app = scroll_through(press(proof_form(), "Prove"))
    proved = int(ROBUST.sum())
    assert f"{proved} of 12 images are proved to stay correct" in words(app)
    assert "Between proved and unbroken" in words(app) and words(app).count("✓ intervals") == proved
    (run,) = faultlens.runs()
    app.session_state[f"status in {run.id}"] = "broken"
    assert markup(redraw(app)).count('class="fl-card"') == min(6, 11 - proved) > 0
    app.session_state[f"status in {run.id}"] = "wrong"
    assert f"✗ {int(Y[0])}" in words(redraw(app))


def test_a_run_without_a_band_opens_everywhere(tmp_path):
    run = faultlens.certify(NETWORK, (X, LABELS), eps=0.03, options={"curve": False})
    first_columns = ["image", "label", "clean", "status", "proved_by"]
    run.table("images")[first_columns].to_parquet(run.folder / "tables" / "images.parquet")
    summary = {key: value for key, value in run.summary.items() if key != "band_cut_short"}
    (run.folder / "summary.json").write_text(json.dumps(summary))
    assert "band" not in run.table_names()
    assert "are proved to stay correct" in words(open_page("runs", run=run.id))
    app = open_page("evaluate", run=run.id)  # which is on attacks, until a link names a proof
    app.session_state[f"status in {run.id}"] = "wrong"
    assert "What each step settled" in words(scroll_through(app)) and "wrong before any change." in words(app)
    for suffix in ("html", "md"):
        assert "are proved to stay correct" in faultlens.report(run, tmp_path / f"report.{suffix}").read_text()


@pytest.mark.slow
def test_a_model_that_cannot_be_bounded_is_told_so_before_any_run(launch):
    launch("return self.layers(x.tanh())")
    app = proof_form()
    assert "it uses tanh" in words(app) and next(one for one in app.button if one.label == "Prove").disabled
    app = open_page("harden", method="certified")
    assert "it uses tanh" in words(app) and next(one for one in app.button if one.label == "Harden").disabled
    next(one for one in app.selectbox if one.label == "Norm").set_value("l2")
    assert "needs the norm L∞" in words(redraw(app))
    assert "it uses tanh" in words(open_page("playground"))
    assert "shows only that at most so many are robust" in words(lesson()) and faultlens.runs() == []


def test_a_network_that_is_too_large_is_told_so_before_any_run(launch, monkeypatch):
    launch()
    monkeypatch.setattr(proving, "is_too_large", lambda graph: True)
    assert "too large for useful bounds" in words(proof_form()) and faultlens.runs() == []
    assert "too large for a proof" in words(open_page("playground"))


def test_the_playground_offers_the_model_that_was_trained_for_proofs(monkeypatch):
    monkeypatch.setattr(attacked_image, "result", lambda stage, attack: shown.append(stage.other.model))
    shown = []
    app = press(open_page("playground"), "Compare with lenet5-certified, which was trained for proofs")
    assert (shown[0], shown[-1]) == ("lenet5-pgd", "lenet5-certified")
    assert not any(button.label.startswith("Compare with") for button in app.button)


@pytest.mark.slow
def test_the_playgrounds_two_budgets_are_the_closed_form(launch):
    launch()
    app = open_page("playground")
    request = Request(study="check", **state.launched_with())
    shelf = state.server().answers.ask("shelf", request)
    both = 0
    for place in range(6):
        x = torch.tensor(shelf["images"][place : place + 1]) / 255
        y = torch.tensor(shelf["labels"][place : place + 1])
        last = sum(bool(exactly_robust(NETWORK, x, y, level / 255)) for level in range(1, 17))
        app.selectbox(key="playground image").set_value(place)
        app.selectbox(key="playground attack").set_value("apgd")
        said = words(redraw(app))
        assert (f"Proved robust up to {last}/255." if last else "No proof was found") in said
        broken = re.search(r"flip it is (\d+)/255", said)
        assert broken is None or int(broken[1]) > last
        both += bool(broken) and int(broken[1]) == last + 1
    assert both >= 3


@pytest.mark.slow
def test_the_playground_and_the_lesson_show_no_proof_of_a_broken_image(launch, monkeypatch):
    launch()
    honest = prover.interval_leads
    monkeypatch.setattr(prover, "interval_leads", lambda *given: honest(*given) + 100)
    said = words(open_page("playground"))
    assert "both proved and broken" in said and "Proved right" not in said
    with pytest.raises(AssertionError, match="both proved and broken"):
        lesson()


@pytest.mark.parametrize("count", [1, 2, 3, 17, 52])
def test_the_search_ends_at_the_last_proof(count):
    for last in range(count):
        found = list(rising_proofs(last.__ge__, count))
        assert found == sorted(set(found)) and max(found, default=0) == last


def test_the_lesson_counts_a_linear_model_exactly(launch):
    launch()
    assert f"every attack failed on {int(ROBUST.sum())} images, and each is proved" in words(lesson())


@pytest.mark.parametrize(
    ("standing", "proved", "headline", "said"),
    [
        ([9, 8, 2, 0], 0, "FGSM failed on 2 images, but a better attack broke 2", "nothing is left to prove"),
        ([9, 8, 5, 5], 2, "noise failed on 8 images, but a better attack broke 3", "from 2 to 5 may be robust"),
        ([9, 9, 9, 9], 9, "does not show that none can", "exactly that many"),
    ],
)
def test_the_lessons_words_follow_from_its_counts(standing, proved, headline, said):
    first, second = conclusions({"net": {"standing": standing, "proved": proved, "out_of_time": False}})
    assert headline in first and said in second
