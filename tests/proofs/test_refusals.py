"""A graph is the model's own, or the model is refused by name."""

import random

import pytest
import torch
import torch.nn.functional as F
from bounded_networks import SHAPE, network_of
from helpers import Around, exactly_robust, linear_network, linear_problem, samples_of, wrap
from torch import nn

from faultlens.core.base.errors import UserError
from faultlens.core.engine.balls import budget_ball
from faultlens.core.engine.runtime.context import Context
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.proofs.prover import is_too_large, prove

NETWORK, X, Y = linear_problem()
BALL = budget_ball("linf", 0.03)
OWN_GENERATOR = torch.Generator()


def proved(network, x=X, y=Y, ball=BALL):
    return prove(wrap(network, x.shape[1:], 3), samples_of(x, y), ball, Context(), "slopes")


def caught(x):
    try:
        return -x if x.sum() > 1e9 else x
    except Exception:
        return x


def swaps_its_data(x):
    x.data = x.data * 1
    return x


def into_a_buffer(x):
    return torch.zeros(x.shape).add_(x)


def half_filled(x):
    filled = torch.empty_like(x)
    filled[:, :, :2] = x[:, :, :2]
    filled[:, :, 2:4] = x[:, :, 2:4].relu()
    return filled


def in_16_bits(z):
    with torch.autocast("cpu", torch.bfloat16):
        return z @ torch.eye(3)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"before": nn.GELU()}, r"gelu \(in GELU\)"),
        ({"before": nn.ReLU6()}, "ReLU6"),
        ({"before": nn.Sigmoid()}, "sigmoid before its last step"),
        ({"before": nn.LayerNorm(8)}, "layer_norm"),
        ({"before": nn.BatchNorm2d(1, track_running_stats=False)}, "statistics of its own input"),
        ({"before": nn.ConvTranspose2d(1, 1, 1)}, "conv_transpose"),
        ({"before": lambda x: x * x}, "mul with a factor that depends"),
        ({"before": lambda x: 1 / (x + 1)}, "reciprocal"),
        ({"before": lambda x: -x if x[0, 0, 0, 0].item() > 1e9 else x}, "a test of values"),
        ({"before": caught}, "a test of values"),
        ({"before": lambda x: x if x.tolist() else -x}, "outside torch"),
        ({"before": lambda x: torch.from_numpy(x.numpy())}, "outside torch"),
        ({"before": swaps_its_data}, "assignment to .data"),
        ({"before": into_a_buffer}, "not made from the image"),
        ({"before": lambda x: x.long().float()}, "int64"),
        ({"before": lambda x: -x if random.random() < 1e-9 else x}, "random numbers"),
        ({"before": lambda x: x + 1e-9 * torch.randn(x.shape)}, "random numbers"),
        ({"before": lambda x: x - 0.01 * x.mean(0)}, "depend on the batch"),
        ({"before": lambda x: x + 1e6 - 1e6}, "differ from those of its own graph"),
        ({"before": lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1)}, "NaN or infinite"),
        ({"before": lambda x: x + x.new_empty(x.shape) * 0}, "has not filled"),
        ({"before": half_filled}, "has not filled"),
        ({"before": lambda x: x + 1e-9 * torch.randn(x.shape, generator=OWN_GENERATOR)}, "not the same on every call"),
        ({"before": nn.Sequential(nn.Identity(), nn.Tanh())}, r"tanh \(in Tanh\), at its layer before.1"),
        ({"after": lambda z: F.pad(z, (0, 1)).log_softmax(1)[:, :3]}, "only a part of its log_softmax"),
        ({"after": in_16_bits}, "bfloat16"),
        ({"after": lambda z: z.softmax(0)}, "something other than the classes"),
        ({"after": lambda z: z.softmax(1) * torch.tensor([1, 2, 3])}, "softmax before its last step"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(settings, named):
    with pytest.raises(UserError, match=named):
        proved(Around(NETWORK, **settings))


def test_a_softmax_over_the_whole_batch_is_refused():
    model = wrap(Around(NETWORK, after=lambda z: z.flatten().log_softmax(0).view_as(z)), (1, 8, 8), 3)
    with pytest.raises(UserError, match="mixes the images"):
        checked_graph(model, X[:1])


def test_hooks_are_part_of_the_graph():
    network = linear_problem()[0]
    network[1].register_forward_hook(lambda layer, inputs, logits: logits.roll(1, 1))
    assert not proved(network).any()
    assert torch.equal(proved(network, y=(Y + 1) % 3), exactly_robust(NETWORK, X, Y, 0.03))


def test_a_tie_or_a_lead_that_rounding_could_undo_is_no_proof():
    for lead, expected in ((0.0, False), (1e-3, False), (0.1, True)):
        constant = linear_network(torch.zeros(3, 64), [100 + lead, 100.0, 0.0])
        assert proved(constant, y=torch.zeros_like(Y)).tolist() == [expected] * len(X)


def test_nor_is_one_where_float32_could_overflow():
    def overflows_in_a_corner(x):
        huge = (x.sum((2, 3), keepdim=True) - 0.99 * 64).relu() * 1e20
        huge = huge.relu() * 1e20
        return x + (huge - huge)

    steady = linear_network(torch.zeros(3, 64), [1.0, 0.0, 0.0])
    model = wrap(Around(steady, overflows_in_a_corner), (1, 8, 8), 3)
    assert model(torch.ones(1, 1, 8, 8)).isnan().all()
    x = torch.full((1, 1, 8, 8), 0.9)
    try:
        assert not proved(model.network, x, torch.zeros(1, dtype=torch.long), budget_ball("linf", 0.1)).any()
    except UserError as refusal:
        assert "overflow" in str(refusal)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_channels_last_are_read_too():
    x = torch.rand(2, *SHAPE, generator=torch.Generator().manual_seed(0))
    pooled = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for network in (torch.jit.trace(network_of(["residual"], 0), x), pooled.to(memory_format=torch.channels_last)):
        model = wrap(network, SHAPE, 3)
        torch.testing.assert_close(checked_graph(model, x).logits(x).float(), model(x))


@pytest.mark.parametrize(("name", "too_large"), [("lenet5", False), ("resnet20", True)])
def test_built_in_networks_are_read(name, too_large):
    model = wrap(zoo.build(name, (3, 32, 32), 10), (3, 32, 32), 10)
    assert is_too_large(checked_graph(model, torch.rand(1, 3, 32, 32))) == too_large
