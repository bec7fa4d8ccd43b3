"""`max_clean_drop`, and what is said of hardening that did harm."""

import json

import pytest
import torch
from helpers import linear_network, linear_problem, samples_of, small_problem, wrap
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.training.blend import blended, within_clean_drop
from faultlens.core.reports.text.hardening import blend_findings, gain_interval, gain_text
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.commands import harden
from faultlens.core.studies.runner import execute
from faultlens.core.studies.runner.loader import CallerInputs

NETWORK, X, Y = linear_problem(count=400)
DATA = {"x_train": X[200:], "y_train": Y[200:], "x_test": X[:200], "y_test": Y[:200]}
MISLABELLED = DATA | {"y_train": (Y[200:] + 1) % 3}


def threshold_at(level):
    return wrap(linear_network([[0.0], [1.0]], [level, 0.0]), (1, 1, 1), 2)


def said(run):
    return [finding.text for finding in view_of(run).findings()]


@given(st.integers(0, 100))
def test_the_chosen_blend_is_the_boldest_within_the_limit(points):
    # All 100 are of class 1, so a threshold of t loses just the share t of them.
    images = samples_of((torch.arange(100.0).view(-1, 1, 1, 1) + 0.5) / 100, torch.ones(100, dtype=torch.long))
    model, blend = within_clean_drop(threshold_at(0.0), threshold_at(1.0), images, points / 100, Context())
    expected = points // 10 / 10
    assert (blend["share"], blend["drop"]) == pytest.approx((expected, expected))
    assert float(model.network[1].bias[0]) == pytest.approx(expected)


def test_a_blend_takes_in_batch_norm_and_leaves_a_mask_of_infinities():
    old, new = (wrap(small_problem()[0], (1, 8, 8), 3) for _ in range(2))
    for model in (old, new):
        model.network.register_buffer("mask", torch.tensor([-torch.inf, 0]))
    new.network[1].running_var += 4
    network = blended(old, new, 0.25).network
    assert network[1].running_var.tolist() == [2] * 4 and network.mask.tolist() == [-torch.inf, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "data"),
    [("adversarial", DATA), ("adversarial", (X, Y)), ("augment", DATA), ("retrain", (X, Y)), ("robot", (X, Y))],
)
def test_every_method_chooses_on_images_that_are_neither_reported_nor_trained_on(method, data, monkeypatch):
    chosen_by = set()
    trained_on = set()
    trainer = next(kind for kind in registry.classes() if kind.name == method)
    fit = trainer.fit

    def choose(original, trained, images, *rest):
        chosen_by.update(images.ids)
        return within_clean_drop(original, trained, images, *rest)

    def train(self, model, data, ctx):
        trained_on.update(data.images.ids)
        return fit(self, model, data, ctx)

    monkeypatch.setattr(harden, "within_clean_drop", choose)
    monkeypatch.setattr(trainer, "fit", train)
    options = {"max_clean_drop": 0.2, "epochs": 1, "rate": 0.02}
    eps = 0.01 if trainer.takes_budget else None
    run = faultlens.harden(NETWORK, data, method=method, eps=eps, target=1, options=options)
    reported = set(run.table("images")["image"])
    blend = run.summary["blend"]
    assert len(chosen_by) == blend["images"] > 0 and not chosen_by & (reported | trained_on)
    assert len(reported) == run.summary["after"]["clean"]["total"] and len(trained_on) == run.summary["train_images"]
    assert blend["drop"] <= 0.2 and run.table("blends")["share"].iloc[-1] == blend["share"]


@pytest.mark.slow
def test_harm_for_nothing_is_headed_as_a_failure_and_a_limit_prevents_it(cli, tmp_path):
    options = {"epochs": 5, "rate": 0.2}
    harmed = faultlens.harden(NETWORK, MISLABELLED, options=options)
    shown = cli("runs", "show", harmed.id).out
    assert harmed.summary["failed"] and shown.startswith("Hardening failed: clean accuracy fell from 100%")
    assert all(advice in shown for advice in ("smaller budget", "more training images", "augment", "max_clean_drop"))
    assert '"fl-headline">Hardening failed' in faultlens.report(harmed, tmp_path / "report.html").read_text()

    held = faultlens.harden(NETWORK, MISLABELLED, options=options | {"max_clean_drop": 0.1})
    assert 0 < held.summary["blend"]["share"] < 1 and "is a blend of" in " ".join(said(held))
    assert held.summary["defence"]["cav"] > -0.2 > harmed.summary["defence"]["cav"]

    before = held.summary
    (held.folder / "summary.json").unlink()
    resumed = execute.resume(held, Workspace(), CallerInputs(model=NETWORK, data=MISLABELLED))
    assert resumed.summary == before


def test_when_only_the_original_will_do_it_is_kept_and_that_is_said():
    run = faultlens.harden(NETWORK, MISLABELLED, options={"epochs": 3, "rate": 100, "max_clean_drop": 0})
    assert run.summary["failed"] and said(run)[0].startswith("Hardening failed: only the original")
    torch.testing.assert_close(load_file(run.summary["weights"]), dict(NETWORK.state_dict()), atol=0, rtol=0)


@pytest.mark.parametrize(("right", "is_over"), [(880, False), (879, True)])
def test_a_reported_drop_past_the_limit_is_said(right, is_over):
    blend = {"share": 0.8, "drop": 0.01, "limit": 0.02, "images": 500}
    found = blend_findings(blend, {"clean": rate(900, 1000)}, {"clean": rate(right, 1000)})
    assert any("fell by 2.1 points, which is more than" in one.text for one in found) == is_over


def test_the_limit_also_stops_robots_loop_and_a_stored_limit_of_the_loops_own_is_read_as_it():
    options = {"rounds": 2, "rate": 5, "max_clean_drop": 0.07}
    run = faultlens.harden(NETWORK, DATA, method="robot", eps=0.2, target=1, options=options)
    assert "past the limit of 7" in run.summary["stopped"]["why"] and run.summary["blend"]["limit"] == 0.07
    stored = json.loads((run.folder / "request.json").read_text())
    stored["options"] |= {"max_clean_drop": None, "method.max_clean_drop": 0.07}
    (run.folder / "request.json").write_text(json.dumps(stored))
    assert faultlens.open_run(run.id).request == run.request
    with pytest.raises(faultlens.UserError, match=r"method\.max_clean_drop"):
        faultlens.harden(NETWORK, DATA, method="robot", options={"method.max_clean_drop": 0.07})


def test_too_few_images_to_choose_by_are_refused_before_any_work():
    few = DATA | {"x_test": X[:4], "y_test": Y[:4]}
    with pytest.raises(faultlens.UserError, match="max_clean_drop holds out a fifth"):
        faultlens.harden(NETWORK, few, options={"max_clean_drop": 0.02})
    assert not faultlens.runs()


def test_a_gain_that_rounds_to_nothing_has_no_minus_sign():
    gain = {"mean": -1e-4, "low": -2e-4, "high": 1e-4}
    assert (gain_text(gain), gain_interval(gain)) == ("+0.0", "+0.0 to +0.0")
