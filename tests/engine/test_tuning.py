import pytest
import torch
from helpers import wrap
from torch import nn

from faultlens.core.engine.context import Context
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.pooled_conv import PooledConv
from faultlens.core.engine.tuning import SAME_WEIGHTS, tuned_copy
from faultlens.core.models import zoo


def kinds(model):
    return {type(module) for module in model.modules()}


@pytest.mark.parametrize(("name", "shape"), [("lenet5", (1, 28, 28)), ("lenet1", (1, 20, 12)), ("resnet20", (3, 8, 8))])
def test_the_tuned_copy_has_the_same_logits_and_gradients(name, shape):
    torch.manual_seed(0)
    model, x, y = wrap(zoo.build(name, shape, 4), shape, 4), torch.rand(6, *shape), torch.arange(6) % 4
    tuned = tuned_copy(model, x)
    assert nn.BatchNorm2d not in kinds(tuned)
    assert (PooledConv in kinds(tuned)) == name.startswith("lenet")
    torch.testing.assert_close(input_gradient(tuned, x, y, Context()), input_gradient(model, x, y, Context()))


def test_the_copy_for_training_keeps_every_key():
    model = wrap(zoo.build("lenet5", (1, 28, 28), 4), (1, 28, 28), 4)
    torch.testing.assert_close(tuned_copy(model, torch.rand(2, 1, 28, 28), SAME_WEIGHTS).weights(), model.weights())


def test_a_rewrite_that_breaks_the_model_is_left_out_and_the_others_kept():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.features, self.out = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), nn.Linear(16, 2)

        def forward(self, x):
            return self.out(self.features(x).view(-1, 16))

    model, x = wrap(Viewing(), (3, 4, 4), 2), torch.rand(5, 3, 4, 4)
    tuned = tuned_copy(model, x)
    torch.testing.assert_close(tuned(x), model(x))
    assert nn.BatchNorm2d in kinds(model) - kinds(tuned)
