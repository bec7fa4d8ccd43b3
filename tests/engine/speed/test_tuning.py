import pytest
import torch
from helpers import wrap
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed.narrow_conv import NarrowConv, PooledConv
from faultlens.core.engine.speed.tuning import SAME_WEIGHTS, tuned_copy
from faultlens.core.models import zoo


def kinds(model):
    return {type(module) for module in model.modules()}


@pytest.mark.parametrize(("name", "shape"), [("lenet5", (1, 28, 28)), ("lenet1", (1, 20, 12)), ("resnet20", (3, 8, 8))])
def test_the_tuned_copy_has_the_same_logits_and_gradients(name, shape):
    torch.manual_seed(0)
    model = wrap(zoo.build(name, shape, 4), shape, 4)
    x = torch.rand(6, *shape)
    y = torch.arange(6) % 4
    tuned = tuned_copy(model, x)
    assert nn.BatchNorm2d not in kinds(tuned)
    assert (PooledConv in kinds(tuned)) == name.startswith("lenet")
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
    x = torch.rand(2, inputs, *size)

    def derivatives(layer):
        (first,) = torch.autograd.grad(layer(x.requires_grad_()).sin().sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), x)

    torch.testing.assert_close(derivatives(NarrowConv(plain.weight, plain.bias, padding)), derivatives(plain))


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
