import math

import numpy as np
import pytest
import torch
from helpers import Around, linear_network, linear_problem, samples_of, small_problem, wrap
from scipy import ndimage
from scipy.spatial.distance import jensenshannon
from scipy.stats import weibull_max
from torch import nn

from faultlens.core.engine.runtime.context import Context
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.metrics.attack import attack_metrics, psd
from faultlens.core.methods.metrics.clever import DUAL, Clever, upper_end
from faultlens.core.methods.metrics.defence import defence_metrics
from faultlens.core.methods.metrics.lipschitz import lipschitz_log10

FIRST = linear_network([[1, -2], [0.5, 0.5]])
SECOND = linear_network([[2, 1], [-1, 0]])


def bound(network, shape=(1, 1, 2)):
    return lipschitz_log10(wrap(network, shape, 2), torch.rand(2, *shape))


def test_lipschitz_worked_example():
    class Residual(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).relu() + x.flatten(1))

    assert 10 ** bound(nn.Sequential(FIRST, nn.ReLU(), SECOND)) == pytest.approx(9)
    assert 10 ** bound(Residual(FIRST, SECOND)) == pytest.approx(12)


@pytest.mark.parametrize("operation", [torch.exp, lambda x: x * x, lambda x: x * float(x.max().item())])
def test_an_unknown_operation_gives_no_bound(operation):
    assert bound(Around(FIRST, after=operation)) is None


@pytest.mark.parametrize("name", ["lenet1", "sadl2-x0.1", "vgg11-x0.05", "resnet20-x0.25", "googlenet12-x0.05"])
def test_no_pair_of_inputs_exceeds_the_lipschitz_bound(name):
    network = zoo.build(name, (1, 28, 28), 2)
    a, b = torch.rand(2, 16, 1, 28, 28)
    stretch = (network(a) - network(b)).abs().amax(1) / (a - b).flatten(1).abs().amax(1)
    assert math.log10(stretch.max().item()) <= bound(network, (1, 28, 28))


@pytest.mark.parametrize("norm", DUAL)
@pytest.mark.parametrize("radius", [30, 1e-4])
def test_clever_on_a_linear_model_is_the_distance_to_its_boundary(norm, radius):
    network, x, y = linear_problem(4)
    z = network(x[:1])[0].detach()
    w = network[1].weight.detach()
    own = int(y[0])
    exact = min((z[own] - z[j]) / (w[own] - w[j]).norm(DUAL[norm]) for j in range(4) if j != own)
    (score,), fallbacks = Clever(batches=3, points=4).scores(
        wrap(network, x.shape[1:], 4), x[:1], norm, radius, Context()
    )
    assert (score, fallbacks) == (pytest.approx(min(radius, exact.item()), rel=1e-4), 3)


def test_the_weibull_end_point_is_scipys():
    maxima = weibull_max.rvs(3, loc=10, scale=2, size=300, random_state=0)
    assert upper_end(maxima) == pytest.approx(weibull_max.fit(maxima, 3, loc=10.5, scale=2)[1], rel=2e-3)


def test_psd_of_a_flat_image_and_against_scipy():
    flat = torch.full((1, 1, 5, 5), 0.3)
    changed = flat.clone()
    changed[0, 0, 1, 1] += 0.2
    assert psd(changed, flat).item() == pytest.approx(0.2)
    x, seed = torch.rand(2, 1, 1, 6, 7)
    spread = ndimage.generic_filter(seed[0, 0].numpy(), np.std, 3, mode="mirror")
    assert psd(x, seed).item() == pytest.approx(((x - seed)[0, 0].abs().numpy() * (1 - spread)).sum(), rel=1e-4)


def test_confidence_metrics_and_a_failure_that_blur_undoes():
    weight = torch.zeros(3, 1, 8, 8)
    weight[1, 0, 4, 4] = 10
    model = wrap(linear_network(weight, torch.tensor([0.2, 0.7, 0.1]).log() + torch.tensor([0, -10, 0])), (1, 8, 8), 3)
    seed = torch.zeros(1, 1, 8, 8)
    found = attack_metrics(model, seed + weight[1] / 10, seed, torch.tensor([0]))
    expected = {"acac": 0.7, "actc": 0.2, "nte": 0.5, "rgb": 0, "ric": 1, "ald_l0": 1 / 64}
    assert {name: found[name].item() for name in expected} == pytest.approx(expected, abs=1e-5)


def test_defence_metrics():
    network, x, y = small_problem()
    y[:6] = (y[:6] + 1) % 3
    other = Around(network, after=lambda z: z + torch.tensor([0.8, 0, -0.5]))
    before, after = (wrap(one, x.shape[1:], 3) for one in (network, other))
    same = defence_metrics(before, before, samples_of(x, y), Context())
    assert (same["cav"], same["crr"]["count"], same["csr"]["count"], same["ccv"], same["cos"]) == (0, 0, 0, 0, 0)
    found = defence_metrics(before, after, samples_of(x, y), Context())
    p = before(x).softmax(1)
    q = after(x).softmax(1)
    was = p.argmax(1) == y
    now = q.argmax(1) == y
    assert found["cav"] == (found["crr"]["count"] - found["csr"]["count"]) / 40 == int(now.sum() - was.sum()) / 40
    assert found["cos"] == pytest.approx((jensenshannon(p[was & now], q[was & now], axis=1) ** 2).mean(), rel=1e-3)
