"""Batch-norm statistics survive a training on few images."""

import pytest
import torch
from helpers import samples_of, small_problem, wrap
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn

import faultlens
from faultlens.core.base.rates import share
from faultlens.core.engine.balls import budget_ball
from faultlens.core.engine.kinds.trainer import TrainingData
from faultlens.core.methods.training import batch_norm
from faultlens.core.methods.training.retrain import Retrain


@given(st.integers(0, 1000))
def test_rewritten_layers_compute_as_before_also_from_the_batchs_own_statistics(seed):
    torch.manual_seed(seed)
    layers = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.BatchNorm1d(12))
    for layer in (layers[1], layers[4]):
        for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
            values.data.uniform_(0.1, 2)
    model = wrap(layers, (1, 4, 4), 12)
    x = torch.rand(2000, 1, 4, 4)
    expected = model.logits(x)
    weights = model.weights()
    own = batch_norm.stored_statistics(model)

    batch_norm.rewrite_with(batch_norm.measured_statistics(model, own, [x]))
    torch.testing.assert_close(model.logits(x), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(model.train().logits(x), expected, atol=1e-2, rtol=1e-2)
    batch_norm.rewrite_with(own)
    for key in ("1.weight", "1.bias", "4.weight", "4.bias"):
        torch.testing.assert_close(model.weights()[key], weights[key], atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("method", "eps", "options"), [("adversarial", 0.001, {"steps": 1}), ("augment", None, {"corrupted_images": 1})]
)
def test_a_training_that_moves_no_weight_loses_nothing_to_the_statistics(method, eps, options):
    network, x, y = small_problem(count=300)
    dim = {"x_train": x[100:] / 4, "y_train": y[100:], "x_test": x[:100], "y_test": y[:100]}
    result = faultlens.harden(
        network, dim, method=method, eps=eps, options={"rate": 0, "epochs": 10, **options}
    ).summary
    assert share(result["after"]["clean"]) >= 0.9
    assert load_file(result["weights"])["1.running_var"].equal(network[1].running_var)


def test_many_images_or_random_weights_make_their_own_statistics():
    def keeps(count, pretrained):
        images = samples_of(torch.zeros(count, 1, 1, 1), torch.zeros(count, dtype=torch.long))
        data = TrainingData(images=images, threat=budget_ball("linf", 0.1), pretrained=pretrained)
        return Retrain().recipe_for(data).keeps_statistics

    assert [keeps(9999, True), keeps(10_000, True), keeps(100, False)] == [True, False, False]


def test_on_few_images_the_statistics_still_adapt_to_the_changes_trained_on():
    network, x, y = small_problem(count=300)
    data = {"x_train": x[100:], "y_train": y[100:], "x_test": x[:100], "y_test": y[:100]}
    options = {"rate": 0, "corruptions": "darkness", "clean_share": 0, "corrupted_images": 60}
    assert faultlens.harden(network, data, method="augment", options=options).summary["gain"]["seen"]["low"] > 0
