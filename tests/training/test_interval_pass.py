"""The bounds that training uses, against the prover's own; and centring, against its definition."""

import pytest
import torch
import torch.nn.functional as F
from bounded_networks import BLOCKS, SHAPE, network_of
from helpers import Around, wrap
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from faultlens.core.engine.balls import LinfBall
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.speed.narrow_conv import PooledConv
from faultlens.core.engine.speed.tuning import SAME_WEIGHTS, tuned_copy
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.proofs.claims import Claims
from faultlens.core.methods.proofs.intervals import interval_leads, intervals
from faultlens.core.methods.proofs.regions import Region
from faultlens.core.methods.proofs.tracing import trace
from faultlens.core.methods.training.centring import Centring
from faultlens.core.methods.training.interval_pass import IntervalPass

EPS = 0.02


def provers_leads(model, x, y):
    graph = trace(clone(model))
    claims = Claims.of_leads(y, graph.layers[-1].size)
    return interval_leads(graph, intervals(graph, Region.around(x, LinfBall(EPS))), claims).float()


def own_leads(bounds, x, y):
    worst = bounds.worst_logits(x, y, EPS)
    is_label = F.one_hot(y, worst.shape[1]).bool()
    assert not worst[is_label].any()
    return -worst[~is_label].view(len(x), -1)


def assert_same_leads(network, classes=3):
    model = wrap(network, SHAPE, classes)
    x, y = (1.4 * torch.rand(4, *SHAPE) - 0.2).clamp(0, 1), torch.arange(4) % classes
    torch.testing.assert_close(own_leads(IntervalPass(model), x, y), provers_leads(model, x, y), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("block", BLOCKS)
def test_every_operation_of_the_prover_gives_its_intervals(block):
    assert_same_leads(network_of(["convolution", block], 0))


def test_scripted_models_and_every_kind_of_output_give_them_too():
    assert_same_leads(torch.jit.script(network_of(["batch norm", "convolution"], 0)))
    assert_same_leads(Around(network_of(["convolution"], 0), after=lambda z: z.log_softmax(1)))
    assert_same_leads(network_of(["convolution"], 0, classes=1), classes=2)
    assert_same_leads(nn.Sequential(nn.Flatten(), nn.Linear(60, 3, bias=False)))


@pytest.mark.slow
@settings(max_examples=6)
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=2, max_size=3), st.integers(0, 99))
def test_the_bounds_hold_at_random_corners_and_reach_every_weight(blocks, seed):
    model = wrap(network_of(blocks, seed), SHAPE, 3).requires_grad_()
    x, y = torch.rand(3, *SHAPE), torch.arange(3)
    worst = IntervalPass(model).worst_logits(x, y, EPS)
    for _ in range(5):
        logits = model.logits((x + EPS * torch.randn_like(x).sign()).clamp(0, 1))
        assert (logits - logits.gather(1, y[:, None]) <= worst + 1e-5).all()
    F.cross_entropy(worst, y).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_the_copy_that_is_trained_gives_them_also_after_its_weights_change():
    model = wrap(zoo.build("lenet5", (1, 12, 12), 3), (1, 12, 12), 3)
    x, y = torch.rand(5, 1, 12, 12), torch.arange(5) % 3
    student = tuned_copy(model, x, SAME_WEIGHTS)
    assert isinstance(student.network[0], PooledConv)
    bounds = IntervalPass(student)
    for count in (5, 5, 2):
        ours, theirs = own_leads(bounds, x[:count], y[:count]), provers_leads(model, x[:count], y[:count])
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)  # the prover also allows for rounding
        for weight in (*model.parameters(), *student.parameters()):
            weight.mul_(-0.9)


@pytest.mark.parametrize(("layer", "axes"), [(nn.Linear(4, 3), (0, 1, 2)), (nn.Conv2d(2, 3, 2), (0, 2, 3))])
def test_a_centred_step_is_a_plain_step_of_the_layer_on_centred_inputs(layer, axes):
    x = 3 + torch.rand(6, 2, 4, 4)
    mean = x.mean(axes, keepdim=True)
    twin = clone(layer)
    twin.bias.data = layer(mean.expand_as(x)).detach().mean(axes)
    twin(x - mean).square().mean().backward()
    torch.optim.SGD(twin.parameters(), 0.1).step()

    centring = Centring(layer)
    with centring.watching():
        layer(x).square().mean().backward()
    with centring.stepping():
        torch.optim.SGD(layer.parameters(), 0.1).step()
    torch.testing.assert_close(layer(x), twin(x - mean))
