from functools import cache

import pytest
import torch
import torch.nn.functional as F
from helpers import Around, exactly_robust, linear_network, linear_problem, small_problem, warned
from sklearn.linear_model import LogisticRegression
from torch import nn

import faultlens
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data.named import read_named

BARE = {"curve": False, "compare": 0, "clever": 0}


@cache
def digits(classes):
    """Return a linear model trained on MNIST, test images, and a budget at which about half are robust."""
    data = read_named("mnist-mini", None, DataRequirements())
    cpu = torch.device("cpu")
    train, test = (part.load((part.labels < classes).nonzero()[:, 0], cpu) for part in (data.train, data.test))
    fit = LogisticRegression(C=0.1, max_iter=200).fit(train.x.flatten(1), train.y)
    weight = torch.tensor(fit.coef_).float()
    bias = torch.tensor(fit.intercept_).float()
    network = linear_network(
        *((torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])) if classes == 2 else (weight, bias))
    )
    x = test.x[:100]
    y = test.y[:100]
    eps = next(level / 255 for level in range(255) if exactly_robust(network, x, y, level / 255).sum() < 55)
    return network, x, y, eps


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3, 10])
@pytest.mark.parametrize(
    "after", [lambda z: z, lambda z: 5000 * z, lambda z: F.softmax(z, 1)], ids=["plain", "scaled", "softmax"]
)
def test_the_exact_robust_accuracy_of_a_linear_model_is_found(classes, after):
    network, x, y, eps = digits(classes)
    exact = exactly_robust(network, x, y, eps)
    run = faultlens.evaluate(Around(network, after=after), (x, y), eps=eps, options=BARE)
    assert 20 <= exact.sum() <= 80 and run.table("images")["robust"].tolist() == exact.tolist()
    assert not run.summary["masked_gradients"]


@pytest.mark.usefixtures("short_searches")
def test_the_fixed_ensemble_is_exact_too():
    network, x, y = linear_problem(3, count=12)
    run = faultlens.evaluate(network, (x, y), eps=0.02, preset="exhaustive", options=BARE)
    assert run.table("images")["robust"].tolist() == exactly_robust(network, x, y, 0.02).tolist()
    assert run.table("stages")["attack"].tolist()[-4:] == ["apgd-ce", "apgd-margin", "apgd-t", "square"]
    assert run.summary["preset"] == "exhaustive" and "DLR" in str(run.summary["notes"])


def test_the_preset_full_is_refused_and_a_stored_run_of_it_reads_as_exhaustive():
    network, x, y = linear_problem(3, count=4)
    with pytest.raises(faultlens.UserError, match="exhaustive"):
        faultlens.evaluate(network, (x, y), preset="full")
    run = faultlens.evaluate(network, (x, y), eps=1, preset="exhaustive", options=BARE)
    stored = run.folder / "request.json"
    stored.write_text(stored.read_text().replace('"exhaustive"', '"full"'))
    assert faultlens.open_run(run.id).request == run.request


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "target"), [("adaptive", 0.01), ("quick", None)])
def test_hidden_gradients_are_warned_of_searched_without_and_fail_the_gate(preset, target):
    network, x, y, eps = digits(10)
    x = x[:30]
    y = y[:30]
    model = Around(network, lambda images: (images * 255).round() / 255)
    run = faultlens.evaluate(model, (x, y), eps=eps, preset=preset, fail_under=target, options=BARE)
    assert run.summary["robust"]["count"] == exactly_robust(network, x, y, eps).sum()
    assert warned(run, "no usable gradients") and (target is None or not run.summary["gate"]["passed"])


@pytest.mark.slow
def test_gradients_that_mislead_are_warned_of():
    network, x, y = linear_problem(2)
    run = faultlens.evaluate(
        Around(network, lambda images: 2 * images.detach() - images), (x, y), eps=0.03, options=BARE
    )
    assert warned(run, "Square, which uses no gradients, broke") and warned(run, "no limit on the change")
    assert run.summary["robust"]["count"] == exactly_robust(network, x, y, 0.03).sum()


def test_a_quantised_model_is_not_called_robust():
    network, x, y = linear_problem(2, count=20)
    with pytest.warns(Warning):
        quantised = torch.ao.quantization.quantize_dynamic(network, {nn.Linear})
        run = faultlens.evaluate(quantised, (x, y), eps=0.2, preset="quick", options=BARE)
    assert run.summary["robust"]["count"] == 0 and warned(run, "no usable gradients")


def test_the_curve_never_rises_and_is_exact_on_a_linear_model_and_the_tables_add_up():
    network, x, y = linear_problem(3)
    y[:2] = (y[:2] + 1) % 3
    run = faultlens.evaluate(network, (x, y), eps=0.02, preset="quick")
    curve = run.table("curve")
    summary = run.summary
    by_class = run.table("by_class")
    assert curve["count"].tolist() == [int(exactly_robust(network, x, y, eps).sum()) for eps in curve["eps"]]
    assert (summary["robust"]["total"], summary["broken"]["total"]) == (60, 58)
    assert by_class[by_class["measure"] == "robust"]["count"].sum() == summary["robust"]["count"]
    assert run.table("stages")["broke"].sum() == summary["broken"]["count"] and warned(run, "quick preset")


def test_a_budget_of_zero_gives_the_clean_accuracy():
    summary = faultlens.evaluate(limit=30, eps=0, options={"clever": 0}).summary
    assert summary["robust"] == summary["clean"] and summary["cases"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "shift", "robust"), [(1, 0, 1), (5, 1, 0)])
def test_one_image_or_none_right_is_a_normal_result(rows, shift, robust):
    network, x, y = small_problem()
    run = faultlens.evaluate(network, (x[:rows], (y[:rows] + shift) % 3), eps=1e-5, options={"clever": 1})
    assert (run.summary["robust"]["count"], run.summary["robust"]["total"]) == (robust, rows)


def test_what_time_leaves_untested_is_not_robust():
    run = faultlens.evaluate("lenet5-pgd", limit=60, seconds=1e-3, preset="exhaustive")
    assert run.summary["robust"]["count"] == 0 < run.summary["untested"] and warned(run, "partial")


@pytest.mark.usefixtures("short_searches")
@pytest.mark.parametrize(("model", "status"), [("lenet5", 1), ("lenet5-pgd", 0)])
def test_fail_under_is_a_gate(cli, model, status):
    result = cli(
        "evaluate", "--model", model, "--limit", 20, "--preset", "quick", "--fail-under", 0.4, "--set", "compare=0"
    )
    assert result.status == status and "images stay correct" in result.out


@pytest.mark.slow
def test_every_metric_is_reported():
    summary = (run := faultlens.evaluate(limit=6, options={"clever": 1})).summary
    assert set(run.table("attacks")["attack"]) == {"fgsm", "pgd", "ddn", "apgd", "jsma", "cw", "square"}
    assert {"mr", "acac", "actc", "ald_l2", "ass", "psd", "nte", "rgb", "ric", "cc"} <= set(run.table("attacks"))
    assert all(summary["metrics"][name] > 0 for name in ("lipschitz_log10", "clever_l1", "clever_l2", "clever_linf"))


@pytest.mark.slow
def test_the_exhaustive_preset_leaves_no_image_that_the_default_breaks():
    """Its fixed ensemble alone leaves about half of these under L2."""
    flags = {"norm": "l2", "eps": 2, "limit": 4, "options": BARE}
    usual, longer = (
        faultlens.evaluate("lenet1-pgd", "mnist-mini", preset=one, **flags) for one in ("adaptive", "exhaustive")
    )
    assert (longer.table("images")["robust"] <= usual.table("images")["robust"]).all()
    assert longer.summary["robust"]["count"] == 0 and not longer.summary["warnings"]


@pytest.mark.slow
def test_a_gate_never_rests_on_the_quick_preset():
    flags = {"norm": "l2", "eps": 2, "limit": 6, "preset": "quick", "options": BARE}
    exploring = faultlens.evaluate("lenet1-pgd", "mnist-mini", **flags).summary
    assert exploring["robust"]["count"] >= 2
    assert [(one["code"], one["measures"]) for one in exploring["caveats"]] == [("quick-search", ["robust"])]
    gated = faultlens.evaluate("lenet1-pgd", "mnist-mini", fail_under=0.3, **flags).summary
    assert gated["robust"]["count"] == 0 and not gated["gate"]["passed"] and gated["preset"] == "adaptive"
