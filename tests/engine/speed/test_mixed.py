"""Every test runs on any processor: one without bfloat16 emulates it."""

import pytest
import torch
from helpers import Around, exactly_robust, linear_problem, samples_of, small_problem, warned, wrap
from torch import nn

import faultlens
from faultlens.core.engine.backends import CpuBackend
from faultlens.core.engine.balls import L2Ball, LinfBall
from faultlens.core.engine.judge import driver
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed import mixed
from faultlens.core.engine.speed.fused_conv import FusedConv
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.attacks.pgd import PGD


@pytest.fixture(autouse=True)
def any_processor(monkeypatch):
    if not CpuBackend(
        torch.device("cpu")
    ).has_bfloat16():  # torch's own convolution emulates it, and the fused one cannot
        monkeypatch.setattr(FusedConv, "replaces", staticmethod(lambda layer: False))
    monkeypatch.setattr(CpuBackend, "has_bfloat16", lambda backend: True)


def broken(network, x, y, threat, **options):
    model = wrap(network, x.shape[1:], int(y.max()) + 1)
    attack = PGD(**options)
    assert isinstance(attack.searched(model, x, Context()), mixed.Mixed) == options["mixed"]
    return driver.generate(model, attack, samples_of(x, y), threat, Context(batch_size=4096)).broken


@pytest.mark.parametrize("early_stop", [False, True])
def test_a_mixed_search_is_exact_on_a_linear_model(early_stop, monkeypatch):
    monkeypatch.setattr(mixed, "_MAX_BLUR", torch.inf)  # leaves it to the check of each image
    network, x, y = linear_problem(classes=2, count=3000)
    network[1].weight.data[1] = 0.97 * network[1].weight[0] + 0.03 * network[1].weight[1]  # 16 bits blur the gap
    network[1].bias.data = 3 - 0.5 * network[1].weight.sum(1)
    y = network(x).argmax(1)
    found = broken(network, x, y, LinfBall(0.02), mixed=True, early_stop=early_stop)
    assert 0.1 < found.float().mean() < 0.9 and torch.equal(found, ~exactly_robust(network, x, y, 0.02))


class _NoSlopeIn16Bits(nn.Module):
    def forward(self, x):
        return x.detach() + 0 * x if x.dtype == torch.bfloat16 else x


@pytest.mark.parametrize("threat", [LinfBall(0.03), L2Ball(0.2)])
def test_gradients_that_only_16_bits_mask_cost_no_failure(threat):
    network, x, y = small_problem(count=100)
    network.append(_NoSlopeIn16Bits())
    exact, rough = (broken(network, x, y, threat, mixed=on, steps=10) for on in (False, True))
    assert 10 < exact.sum() < 90 and torch.equal(rough, exact)


@pytest.mark.slow
def test_a_mixed_search_breaks_the_same_images():
    plain, rough = (faultlens.generate(limit=100, eps=8 / 255, options={"mixed": on}) for on in (False, True))
    assert not warned(rough, "16 bits") and not plain.cases().table["zol"].equals(rough.cases().table["zol"])
    assert set(rough.cases().table["seed"]) >= set(plain.cases().table["seed"])


def test_a_model_that_16_bits_would_blur_is_searched_in_32():
    network, x, _ = small_problem()
    model = wrap(Around(network, after=lambda z: z + 300 - 300), x.shape[1:], 3)
    ctx = Context()
    assert not isinstance(PGD(mixed=True).searched(model, x, ctx), mixed.Mixed)
    assert ctx.journal.warnings == [mixed.UNSUITED]


def test_auto_takes_16_bits_only_for_a_long_attack_on_a_large_model_and_a_chip_that_has_them(monkeypatch):
    x = torch.rand(2, 3, 8, 8)
    large, small = (wrap(zoo.build(name, (3, 8, 8), 4), (3, 8, 8), 4) for name in ("resnet20", "lenet5"))
    ctx = Context()

    def is_mixed(model, **options):
        return isinstance(PGD(**options).searched(model, x, ctx), mixed.Mixed)

    assert is_mixed(large)
    assert not (is_mixed(small) or is_mixed(large, steps=5) or is_mixed(large, mixed=False))
    monkeypatch.setattr(CpuBackend, "has_bfloat16", lambda backend: False)
    assert not is_mixed(large) and not ctx.journal.warnings
