"""Every method runs on a transformer, whose fused kernels have no second derivative."""

import pytest
import torch
from helpers import Around, TinyTransformer, warned, wrap
from torch.autograd.function import once_differentiable

import faultlens
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.fuzzers.fol_objective import FOLObjective

GENERATORS = {method["name"]: method for method in faultlens.methods() if method["kind"] in ("attack", "fuzzer")}
SHORT = {"steps": 5, "queries": 40, "iterations": 2, "searches": 2, "features": "lenet4@mnist"}


def problem():
    network, x = TinyTransformer().eval(), torch.randint(256, (45, 3, 16, 16)) / 255
    with torch.no_grad():
        network.head.weight *= 10
        network.head.bias -= network(x).mean(0)
        y = network(x).argmax(1)
    return network, {"x_train": x[:36], "y_train": y[:36], "x_test": x[36:], "y_test": y[36:]}


@pytest.mark.parametrize("name", GENERATORS)
def test_every_generator_runs(name):
    own = [option["name"] for option in GENERATORS[name]["options"]]
    run = faultlens.generate(*problem(), method=name, options={key: SHORT[key] for key in SHORT if key in own})
    assert run.summary["broken"]["total"] == 9 and not warned(run, "derivative")


@pytest.mark.parametrize("size", [1, 2, 9, 17])
def test_a_transformers_neurons_depend_neither_on_the_batch_nor_on_its_axis(size):
    network, data = problem()
    tokens_first = TinyTransformer(batch_first=False)
    tokens_first.load_state_dict(network.state_dict())
    x = data["x_train"][:size]
    usual, turned = (Recorder(wrap(model, (3, 16, 16), 3), x)(x).values for model in (network, tokens_first))
    assert usual.shape == (size, 32 + 6) and torch.allclose(usual, turned, atol=1e-4)


@pytest.mark.slow
def test_it_is_evaluated_selected_from_and_hardened():
    network, data = problem()
    found = faultlens.evaluate(network, data, eps=0.1, preset="quick", options={"compare": 1, "clever": 1})
    assert faultlens.select(found, model=network, data=data, method="dsa", count=2).summary["selected"] == 2
    for method in ("adversarial", "retrain", "robot"):
        assert faultlens.harden(network, data, method=method, options={"epochs": 1}).summary["after"]["clean"]["total"]


def test_without_a_second_derivative_fol_fuzz_takes_a_difference_and_says_so():
    def step(x):  # the identity, on pixels
        return 6 * torch.nn.functional.hardsigmoid(x) - 3

    network, data = problem()
    x, ctx = data["x_test"], Context()
    classes = network(x).topk(3).indices
    exact = FOLObjective(wrap(network, (3, 16, 16), 3), 1.0)(x, classes, Context()).gradient
    near = FOLObjective(wrap(Around(network, step), (3, 16, 16), 3), 1.0)(x, classes, ctx).gradient
    assert (near - exact).norm() < 0.05 * exact.norm() and "second derivative" in ctx.journal.warnings[0]


@pytest.mark.parametrize("hidden", [once_differentiable, lambda backward: lambda ctx, g: backward(ctx, g).detach()])
def test_a_backward_written_by_hand_does_not_lose_fols_gradient(hidden):
    class Same(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(hidden(lambda ctx, gradient: gradient.clone()))

    network, data = problem()
    x, ctx = data["x_test"], Context()
    classes = network(x).topk(3).indices
    exact = FOLObjective(wrap(network, (3, 16, 16), 3), 100.0)(x, classes, Context()).gradient
    near = FOLObjective(wrap(Around(network, Same.apply), (3, 16, 16), 3), 100.0)(x, classes, ctx).gradient
    assert (near - exact).norm() < 0.05 * exact.norm() and "second derivative" in ctx.journal.warnings[0]
