"""`harden --method certified`."""

import pytest
import torch
from helpers import Around, exactly_robust, linear_problem, small_problem
from safetensors.torch import load_file
from torch import nn

import faultlens
from faultlens.core.base.rates import share
from faultlens.core.evaluation import before_and_after
from faultlens.core.methods.proofs import prover
from faultlens.core.reports.views.lookup import view_of

NETWORK, X, Y = small_problem(count=40)
SHORT = {"epochs": 1}


def left_or_right():
    """Return noisy images whose brighter half is their class."""
    y = torch.arange(160) % 2
    halves = torch.stack([0.6 - 0.5 * y, 0.1 + 0.5 * y], 1).repeat_interleave(4, 1)[:, None, None]
    x = ((halves + 0.3 * torch.rand(160, 1, 8, 8)) * 255).round() / 255
    return {"x_train": x[40:], "y_train": y[40:], "x_test": x[:40], "y_test": y[:40]}


def certified(network=NETWORK, data=(X, Y), **flags):
    return faultlens.harden(network, data, method="certified", **{"eps": 0.1, "options": SHORT} | flags)


def warned(run, words):
    return any(words in warning for warning in run.summary["warnings"])


def test_it_makes_images_provable_and_no_attack_or_other_command_disagrees(cli, tmp_path):
    data = left_or_right()
    network = small_problem(classes=2)[0]
    # The untrained network happens to have the two classes the wrong way round.
    run = certified(network, data, options={"epochs": 15}, target=0.9, accept=["wiring"])
    before, after = run.summary["before"], run.summary["after"]
    assert share(before["proved"]) < 0.6 and 0.9 <= share(after["proved"]) <= share(after["fresh"])
    assert (run.summary["gate"]["measure"], run.summary["gate"]["passed"]) == ("proved", True)
    assert not run.summary["failed"] and not warned(run, "proved") and not warned(run, "accuracy")
    again = faultlens.certify(
        network, data, weights=run.summary["weights"], eps=0.1, seconds=5, options={"curve": False}
    )
    assert again.summary["proved"]["count"] >= after["proved"]["count"]
    for text in (cli("runs", "show", run.id).out, faultlens.report(run, tmp_path / "report.html").read_text()):
        assert "images proved robust within" in text and "largely anew, from 120 images" in text and "Proved" in text


def test_on_a_linear_model_both_counts_are_the_closed_form():
    network, x, y = linear_problem()
    data = {"x_train": x, "y_train": y, "x_test": x, "y_test": y}
    run = certified(network, data, eps=0.02, options={"epochs": 10})
    counts = [int(exactly_robust(network, x, y, 0.02).sum())]
    network.load_state_dict(load_file(run.folder / "model.safetensors"))
    counts.append(int(exactly_robust(network, x, y, 0.02).sum()))
    assert [run.summary[moment]["proved"]["count"] for moment in ("before", "after")] == counts and all(counts)


@pytest.mark.slow
@pytest.mark.parametrize(("data", "least"), [("fashion-mini", 0.6), ("mnist-mini", 0.7)])
def test_evaluate_never_finds_fewer_robust_than_are_proved_of_a_shipped_model(data, least):
    flags = {"model": "lenet5-certified", "data": data, "limit": 12}
    bounded = faultlens.certify(**flags, seconds=1.5, options={"curve": False}).table("images").set_index("image")
    options = {"compare": 0, "curve": False, "clever": 0}
    attacked = faultlens.evaluate(**flags, preset="quick", options=options).table("images").set_index("image")
    proved = bounded["status"] == "proved"
    assert proved.mean() >= least and attacked["robust"][proved].all()


def test_a_false_proof_ends_the_run_as_a_fault_of_ours(cli, monkeypatch):
    monkeypatch.setattr(prover, "interval_leads", lambda graph, bounds, claims: torch.ones_like(claims.least))
    ended = cli("harden", "--method", "certified", "--model", "lenet1", "--limit", 5)
    assert ended.status == 3 and "both proved and broken" in ended.err


@pytest.mark.parametrize(
    ("network", "flags", "cause"),
    [(Around(NETWORK, nn.GELU()), {}, "it uses gelu"), (NETWORK, {"norm": "l2"}, "needs --norm linf")],
)
def test_what_cannot_be_bounded_is_refused_before_a_run_exists(network, flags, cause):
    with pytest.raises(faultlens.UserError, match=cause):
        certified(network, **flags)
    assert not faultlens.runs()


def test_a_large_loss_of_clean_accuracy_is_named():
    network, x, y = linear_problem()
    data = {"x_train": x, "y_train": y.clamp_max(1), "x_test": x, "y_test": y}  # one class is never taught
    run = certified(network, data, eps=0.02, options={"epochs": 20})
    assert warned(run, "This cost much accuracy")


def test_a_collapse_is_a_failure_however_much_is_proved():
    run = certified(eps=0.9, options={"epochs": 10, "ramp": 0, "clean_weight": 0, "rate": 0.1})
    assert run.summary["after"]["proved"]["count"] > 0 and run.summary["failed"] and warned(run, "collapsed")
    assert "shallower network" in list(view_of(run).findings())[1].text


def test_it_warns_of_few_proofs_of_proofs_cut_short_and_of_a_large_network(monkeypatch):
    monkeypatch.setattr(before_and_after, "_SECONDS_FOR_LINEAR_BOUNDS", 0)
    monkeypatch.setattr(prover, "_MAX_PRODUCTS", 0)
    run = certified(
        data=left_or_right(), eps=0.45, options={"epochs": 15, "clean_weight": 1}, network=small_problem(classes=2)[0]
    )
    assert warned(run, "Only 0 of the 40 images that the new model has correct are proved")
    assert warned(run, "far larger")
    assert warned(certified(eps=0.001, seconds=0.01), "may prove more of its images")


@pytest.mark.slow
def test_a_deep_network_is_warned_before_it_trains():
    torch.manual_seed(0)
    blocks = [layer for _ in range(16) for layer in (nn.Linear(64, 64), nn.ReLU())]
    network = nn.Sequential(nn.Flatten(), *blocks, nn.Linear(64, 3))
    said_at = {}
    run = certified(network, limit=4, on_progress=lambda done, words: said_at.setdefault(words, done))
    assert warned(run, "grow too wide") and [done for words, done in said_at.items() if "too wide" in words] == [0]


def test_a_blend_is_measured_as_it_is_stored_and_said_to_keep_few_proofs():
    run = certified(data=(X.repeat(2, 1, 1, 1), Y.repeat(2)), eps=0.3, options={"epochs": 3, "max_clean_drop": 0.35})
    assert 0 < run.summary["blend"]["share"] < 1 and warned(run, "keeps few proofs")
