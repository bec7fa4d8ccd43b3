import pytest
import torch
from helpers import Around, exactly_robust, linear_network, linear_problem

import faultlens
from faultlens.core.reports.views.lookup import view_of

ONLY_THE_CURVE = {"compare": 0, "clever": 0}


def distances_to_the_boundary(norm):
    """Return a linear model, images far from 0 and 1, and each one's margin over the dual norm of its gradient."""
    rng = torch.Generator().manual_seed(0)
    weight = torch.randn(4, 64, generator=rng)
    network = linear_network(weight, -0.5 * weight.sum(1))
    x = 0.4 + 0.2 * torch.rand(41, 1, 8, 8, generator=rng)
    logits = network(x).detach()
    y = logits.argmax(1)
    slopes = (weight - weight[y][:, None]).norm(1 if norm == "linf" else 2, dim=2)
    return network, x, y, ((logits.amax(1, keepdim=True) - logits) / slopes).nan_to_num(torch.inf).amin(1)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.3), ("linf", 0.001), ("l2", 2.0)])
def test_the_smallest_changes_of_a_linear_model_are_its_closed_form(norm, eps):
    network, x, y, exact = distances_to_the_boundary(norm)
    run = faultlens.evaluate(network, (x, y), norm=norm, eps=eps, preset="quick", options=ONLY_THE_CURVE)
    assert run.table("images")["smallest_change"].tolist() == pytest.approx(exact.tolist(), rel=5e-3)
    assert run.summary["median_change"] == pytest.approx(float(exact.median()), rel=1e-3)


@pytest.mark.parametrize("before", [lambda x: x, torch.Tensor.detach], ids=["gradients", "queries"])
def test_a_result_of_zero_says_where_the_model_holds(before):
    network, x, y = linear_problem(3, count=30)
    y[:4] = (y[:4] + 1) % 3
    run = faultlens.evaluate(Around(network, before), (x, y), eps=0.9, preset="quick", options=ONLY_THE_CURVE)
    median = run.summary["median_change"]
    curve = run.table("curve")
    assert run.summary["robust"]["count"] == 0 and curve["count"][1] >= 0.9 * 26
    assert curve["count"].tolist() == [int(exactly_robust(network, x, y, eps).sum()) for eps in curve["eps"]]
    assert exactly_robust(network, x, y, median).sum() <= 13 < exactly_robust(network, x, y, 0.93 * median).sum()
    view = view_of(run)
    assert "`faultlens corrupt`" in " ".join(finding.text for finding in view.findings())
    assert view.charts(["curve"])[0].figure.layout.xaxis.type == "log"


def test_with_no_image_right_there_is_no_median():
    network, x, y = linear_problem(3, count=5)
    run = faultlens.evaluate(network, (x, (y + 1) % 3), eps=0.1, preset="quick", options=ONLY_THE_CURVE)
    assert run.summary["median_change"] is None
