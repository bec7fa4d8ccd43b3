"""`--positive`, `--threshold` and `--unsure` belong to the model, and everything follows them."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parts import CLASSES, RULE, parts, scratch_finder
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, precision_score

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.checks.operating_point import threshold_for
from faultlens.core.engine.decision import DecisionRule, predicted

pytestmark = pytest.mark.usefixtures("short_searches")

X, Y = parts()
MODEL = scratch_finder()
CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
SEARCH_ONLY = {"compare": 0, "clever": 0, "curve": False}


def dense(classes, seed=0, scale=4.0):
    torch.manual_seed(seed)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, classes))
    network[1].weight.data = scale * torch.randn(classes, 16)
    network[1].bias.data = -0.5 * network[1].weight.data.sum(1)
    return network, (0.4 + 0.2 * torch.rand(80, 1, 4, 4)).mul(255).round() / 255


def decided(probabilities, positive, threshold):
    others = np.where(np.arange(probabilities.shape[1]) == positive, -1, probabilities).argmax(1)
    return np.where(probabilities[:, positive] >= threshold, positive, others)


@pytest.mark.parametrize(("classes", "threshold"), [(2, 0.03), (2, 0.9), (4, 0.1), (4, 0.6)])
@pytest.mark.parametrize("last", [torch.nn.Identity(), torch.nn.Softmax(1), torch.nn.LogSoftmax(1)], ids=repr)
def test_the_confusion_matrix_is_scikit_learns_at_that_threshold(classes, threshold, last):
    network, x = dense(classes)
    y = torch.arange(len(x)) % classes
    probabilities = network(x).softmax(1).detach().numpy()
    expected = decided(probabilities, 1, threshold)
    run = faultlens.audit(
        torch.nn.Sequential(network, last), (x, y), positive=1, threshold=threshold, options=CLEAN_ONLY
    )
    images = run.table("images")
    assert (confusion_matrix(y, images["prediction"]) == confusion_matrix(y, expected)).all()
    assert images["positive_probability"].tolist() == pytest.approx(probabilities[:, 1], rel=1e-4)
    assert images["confidence"].tolist() == pytest.approx(probabilities[range(len(x)), expected], rel=1e-4)
    scores = run.summary["scores"]
    assert scores["balanced"]["value"] == pytest.approx(balanced_accuracy_score(y, expected))
    found = scores["precision[1]"]
    assert found["count"] == pytest.approx(found["total"] * precision_score(y == 1, expected == 1, zero_division=0))


def test_a_probability_that_equals_the_threshold_is_positive_also_after_rounding():
    class Rounded(torch.nn.Module):
        def forward(self, x):
            return (x.mean((1, 2, 3))[:, None].logit().sigmoid() * 10).round() / 10

    x = torch.tensor([0.24, 0.26, 0.3, 0.34, 0.5]).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    run = faultlens.check(Rounded(), (x, torch.tensor([0, 1, 1, 1, 1])), positive="1", threshold=0.3)
    assert run.summary["clean"] == rate(5, 5)


@given(st.integers(2, 5), st.floats(1e-4, 1 - 1e-4), st.integers(0, 99))
def test_the_rules_logits_decide_as_the_rule_does_and_give_the_scores_back(classes, threshold, seed):
    scores = 3 * torch.randn(20, classes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    rule = DecisionRule(positive=seed % classes, threshold=threshold)
    assert (
        predicted(rule.applied(scores)).tolist()
        == decided(scores.softmax(1).numpy(), seed % classes, threshold).tolist()
    )
    assert torch.allclose(rule.scores(rule.applied(scores)), scores)


@pytest.mark.parametrize("threshold", [0.03, 0.5, 0.8])
@pytest.mark.parametrize(("norm", "eps", "dual"), [("linf", 0.01, 1), ("l2", 0.04, 2)])
def test_evaluate_and_certify_give_the_closed_form(threshold, norm, eps, dual):
    network, x = dense(2, scale=8.0)
    weight = network[1].weight.diff(dim=0)[0]
    lead = (network(x).diff()[:, 0] - math.log(threshold / (1 - threshold))).detach()
    y = (lead >= 0).long()
    exact = lead.abs() > eps * weight.norm(p=dual)
    assert 0 < exact.sum() < len(x)
    flags = {"positive": 1, "threshold": threshold, "eps": eps, "norm": norm}
    assert (
        faultlens.evaluate(network, (x, y), **flags, options=SEARCH_ONLY).table("images")["robust"].tolist()
        == exact.tolist()
    )
    proved = faultlens.certify(network, (x, y), **flags, options={"curve": False}).table("images")["status"] == "proved"
    assert proved.tolist() == exact.tolist()


@pytest.mark.parametrize("threshold", [0.1, 0.6])
def test_with_more_classes_no_corner_of_the_ball_breaks_a_proof(threshold):
    torch.manual_seed(1)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 3))
    network[1].weight.data *= 16
    network[1].bias.data = -0.5 * network[1].weight.data.sum(1)
    x = 0.2 + 0.6 * torch.rand(60, 1, 2, 2)
    y = torch.tensor(decided(network(x).softmax(1).detach().numpy(), 0, threshold))
    grid = torch.cartesian_prod(*[torch.linspace(-0.05, 0.05, 5)] * 4).view(-1, 1, 2, 2)
    holds = [
        (decided(network(one + grid).softmax(1).detach().numpy(), 0, threshold) == int(label)).all()
        for one, label in zip(x, y, strict=True)
    ]
    run = faultlens.certify(
        network, (x, y), positive=0, threshold=threshold, eps=0.05, seconds=5, options={"curve": False}
    )
    status = run.table("images")["status"].to_numpy()
    assert np.array(holds)[status == "proved"].all() and not np.array(holds)[status == "broken"].all()
    assert (status == "proved").sum() >= 0.8 * sum(holds)


@pytest.mark.parametrize("method", ["pgd", "square", "deephunter", "fol-fuzz"])
def test_every_stored_case_fails_at_the_threshold_and_a_replay_needs_it_too(method, tmp_path):
    data = X[16:32], Y[16:32]
    options = {"iterations": 3} if "-" in method or method == "deephunter" else {}
    run = faultlens.generate(MODEL, data, classes=CLASSES, **RULE, method=method, eps=0.2, options=options)
    cases = run.cases()
    assert len(cases.table)
    said = MODEL(torch.tensor(cases.images(range(len(cases.table)))) / 255).softmax(1)[:, 1] >= 0.03
    assert (said.long().numpy() != cases.table["label"].to_numpy()).all()
    faultlens.export(run, tmp_path / "suite")
    assert faultlens.evaluate(MODEL, suite=tmp_path / "suite", **RULE).summary["replayed"]["count"] == 0
    forgotten = faultlens.evaluate(MODEL, suite=tmp_path / "suite", fail_under=0).summary
    assert "other-decision" in forgotten["requirements"][0]["stopped_by"]


def test_the_band_sends_images_to_a_person():
    probability = MODEL(X).softmax(1)[:, 1].detach()
    inside = (probability >= 0.0042) & (probability <= 0.08)
    correct = (probability >= 0.1) == Y
    flags = {"positive": "defect", "threshold": 0.1, "unsure": "0.0042,0.08", "classes": CLASSES}
    result = faultlens.audit(MODEL, (X, Y), **flags, require="unsure<=0.01", options=CLEAN_ONLY).summary
    assert result["scores"]["unsure"] == rate(int(inside.sum()), len(X))
    assert result["scores"]["decided"] == rate(int(correct[~inside].sum()), int((~inside).sum()))
    assert not result["gate"]["passed"] and not [text for text in result["warnings"] if "wrong way" in text]
    highest = faultlens.check(MODEL, (X, Y), unsure=(0.5, 0.95)).summary["class_scores"]["unsure"]
    assert highest["count"] == int((torch.maximum(probability, 1 - probability) <= 0.95).sum()) > 0


def test_a_suggested_threshold_is_reported_on_other_images_and_holds_on_new_ones(cli):
    x, y = parts(1000, 200, depth=0.05)
    options = CLEAN_ONLY | {"target_recall": 0.9}
    run = faultlens.audit(MODEL, (x, y), classes=CLASSES, positive="defect", options=options)
    suggested = run.summary["suggested_threshold"]
    assert (suggested["chosen_on"], suggested["recall"]["total"]) == (100, 100)
    assert f"--threshold {suggested['value']:g}" in cli("runs", "show", run.id).out
    new, _ = parts(2000, 2000, seed=1, depth=0.05)
    assert float((MODEL(new).softmax(1)[:, 1] >= suggested["value"]).float().mean()) == pytest.approx(0.9, abs=0.07)


def test_the_suggestion_meets_its_recall_on_average():
    draws = np.random.default_rng(0).random((2000, 30))
    assert 0.9 <= np.mean([1 - threshold_for(scores, 0.9) for scores in draws]) <= 0.92


def test_a_hardened_model_and_its_weights_keep_the_rule():
    options = {"epochs": 1, "steps": 1}
    run = faultlens.harden(MODEL, parts(60, 10), classes=CLASSES, **RULE, eps=0.01, options=options)
    again = faultlens.check(MODEL, (X, Y), classes=CLASSES, weights=run.summary["weights"]).summary
    assert again["decision"] == {**RULE, "unsure": None}


def test_a_baseline_records_the_rule_and_a_run_that_forgets_it_passes_no_rule_on_regressions(tmp_path):
    baseline = faultlens.report(faultlens.check(MODEL, (X, Y), classes=CLASSES, **RULE), tmp_path / "baseline.json")
    common = {"classes": CLASSES, "baseline": baseline, "options": CLEAN_ONLY}
    assert faultlens.audit(MODEL, (X, Y), **RULE, **common, require="regressed[defect]<=0").summary["gate"]["passed"]
    forgotten = faultlens.audit(MODEL, (X, Y), **common, require=["regressed<=100", "regressed[defect]<=0"]).summary
    assert [one["stopped_by"] for one in forgotten["requirements"]] == [["near-chance", "other-decision"]] * 2
    assert forgotten["requirements"][1]["value"]["count"] == 24


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"positive": "defekt"}, "Did you mean 'defect'"),
        ({"threshold": 0.1}, "--positive"),
        ({"positive": "defect", "threshold": 3}, "For 3%, give 0.03"),
        ({"positive": "defect", "threshold": 0}, "above 0 and below 1"),
        ({"unsure": "0.6,0.2"}, "upside down"),
        ({"unsure": "0.2"}, "two probabilities"),
        ({"group": "part"}, "no column 'part'"),
        ({"require": "recall[dent]>=0.9"}, "Unknown class in recall"),
        ({"require": "recall>=0.9"}, "must name a class"),
        ({"require": "balanced[ok]>=0.9"}, "over all classes only"),
        ({"options": {"target_recall": 0.9}}, "give --positive"),
        ({"options": {"max_queries": 9}}, "is not one"),
    ],
)
def test_bad_input_is_refused_before_any_work(flags, cause):
    with pytest.raises(faultlens.UserError, match=cause):
        faultlens.audit(MODEL, (X, Y), classes=CLASSES, **flags)
    assert faultlens.runs() == []


@pytest.mark.parametrize("name", ["crack, deep [2]", "size 3, big", "a>=b"])
def test_any_class_name_works_in_a_rule(name):
    rules = f"recall[{name}]>=1, precision[ {name.upper()} ]>=99%,clean>=0.5"
    flags = {"classes": ["ok", name], "positive": name, "threshold": 0.03, "options": CLEAN_ONLY}
    found = faultlens.audit(MODEL, (X, Y), require=rules, **flags).summary["requirements"]
    assert [(one["measure"], one["passed"]) for one in found] == [
        (f"recall[{name}]", True),
        (f"precision[{name}]", True),
        ("clean", True),
    ]
