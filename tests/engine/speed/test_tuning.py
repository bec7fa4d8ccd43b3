from unittest import mock

import pytest
import torch
from helpers import wrap
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from faultlens.core.engine.classifier import clone
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed import pool_winners
from faultlens.core.engine.speed.fused_conv import FusedConv
from faultlens.core.engine.speed.narrow_conv import NarrowConv, NarrowPooled, PooledConv
from faultlens.core.engine.speed.tuning import SAME_WEIGHTS, tuned_copy
from faultlens.core.inputs.models import zoo


def kinds(model):
    return {type(module) for module in model.modules()}


def assert_same_derivatives(fast, plain, x):
    def derivatives(layer):
        (alone,) = torch.autograd.grad(layer(x.requires_grad_()).sin().sum(), x)
        (first,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
        return layer(x), alone, first, *torch.autograd.grad(first.square().sum(), x)

    torch.testing.assert_close(derivatives(fast), derivatives(plain), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "shape"), [("lenet5", (1, 28, 28)), ("lenet1", (1, 20, 12)), ("resnet20", (3, 8, 8))])
def test_the_tuned_copy_has_the_same_logits_and_gradients(name, shape):
    torch.manual_seed(0)
    model = wrap(zoo.build(name, shape, 4), shape, 4)
    x = torch.rand(6, *shape)
    y = torch.arange(6) % 4
    tuned = tuned_copy(model, x)
    assert nn.BatchNorm2d not in kinds(tuned)
    assert kinds(tuned) >= ({PooledConv, NarrowPooled} if name.startswith("lenet") else {FusedConv, NarrowConv})
    torch.testing.assert_close(input_gradient(tuned, x, y, Context()), input_gradient(model, x, y, Context()))


@given(
    inputs=st.integers(2, 8),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    size=st.tuples(st.integers(5, 9), st.integers(5, 10)),
)
def test_a_narrow_convolution_has_the_first_and_second_derivatives_of_a_plain_one(inputs, kernel, padding, size):
    torch.manual_seed(0)
    plain = nn.Conv2d(inputs, 3, kernel, padding=padding).requires_grad_(False)
    assert_same_derivatives(NarrowConv(plain.weight, plain.bias, padding), plain, torch.rand(2, inputs, *size))


@given(
    inputs=st.integers(1, 8),
    filters=st.integers(1, 9),
    kernel=st.sampled_from([3, 5]),
    padding=st.sampled_from([0, 2]),
    size=st.tuples(st.integers(6, 12), st.integers(6, 12)),
)
def test_going_back_through_a_poolings_winners_gives_the_plain_derivatives(inputs, filters, kernel, padding, size):
    torch.manual_seed(0)
    convolution = nn.Conv2d(inputs, filters, kernel, padding=padding).requires_grad_(False)
    if inputs == 1:
        size = [side - side % 2 for side in size]
        fast = PooledConv(convolution)
        fast.freeze()
    else:
        fast = NarrowPooled(convolution)
    with mock.patch.object(pool_winners, "_VALUES_AT_ONCE", 4000):  # so that a batch is taken in uneven parts
        assert_same_derivatives(fast, nn.Sequential(convolution, nn.MaxPool2d(2)), torch.rand(5, inputs, *size))


@given(
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    padding=st.integers(0, 2),
    stride=st.integers(1, 3),
    size=st.tuples(st.integers(4, 7), st.integers(4, 8)),
    relu=st.booleans(),
)
def test_a_fused_convolution_has_the_derivatives_of_its_parts(kernel, padding, stride, size, relu):
    torch.manual_seed(0)
    plain = nn.Conv2d(9, 5, kernel, stride, padding).requires_grad_(False)
    other = nn.Conv2d(9, 5, kernel, stride, padding).requires_grad_(False)
    fused = FusedConv(plain, relu)
    after = torch.relu if relu else nn.Identity()
    x = torch.rand(2, 9, *size)
    assert_same_derivatives(lambda x: fused(x, other(x)), lambda x: after(plain(x) + other(x)), x)
    assert_same_derivatives(clone(fused), lambda x: after(plain(x)), x)


def test_a_rewrite_that_would_change_the_gradient_is_left_out():
    convolution = nn.Conv2d(3, 4, 3)
    convolution.register_full_backward_hook(lambda _, inputs, __: (-inputs[0],))
    model = wrap(nn.Sequential(convolution, nn.Flatten()), (3, 4, 4), 16)
    x = torch.rand(5, 3, 4, 4)
    y = torch.zeros(5, dtype=torch.long)
    torch.testing.assert_close(*(input_gradient(one, x, y, Context()) for one in (tuned_copy(model, x), model)))


def test_a_copy_is_made_once_and_never_outlives_the_weights_it_was_made_from():
    model = wrap(zoo.build("lenet1", (1, 8, 8), 4), (1, 8, 8), 4)
    x = torch.rand(2, 1, 8, 8)
    assert tuned_copy(model, x) is tuned_copy(model, x)
    model.network.load_state_dict(zoo.build("lenet1", (1, 8, 8), 4).state_dict())
    torch.testing.assert_close(tuned_copy(model, x)(x), model(x))
    student = tuned_copy(model, x, SAME_WEIGHTS).requires_grad_()
    assert tuned_copy(student, x) is not tuned_copy(student, x)


def test_the_copy_for_training_keeps_every_key():
    model = wrap(zoo.build("lenet5", (1, 28, 28), 4), (1, 28, 28), 4)
    torch.testing.assert_close(tuned_copy(model, torch.rand(2, 1, 28, 28), SAME_WEIGHTS).weights(), model.weights())


def test_a_rewrite_that_breaks_the_model_is_left_out_and_the_others_kept():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
            self.out = nn.Linear(16, 2)

        def forward(self, x):
            return self.out(self.features(x).view(-1, 16))

    model = wrap(Viewing(), (3, 4, 4), 2)
    x = torch.rand(5, 3, 4, 4)
    tuned = tuned_copy(model, x)
    torch.testing.assert_close(tuned(x), model(x))
    assert nn.BatchNorm2d in kinds(model) - kinds(tuned)
