"""A proof is of the model's own output in float32, also where that parts from real arithmetic in a corner."""

from dataclasses import replace

import pytest
import torch
from helpers import Around, exactly_robust, linear_network, linear_problem, samples_of, wrap
from torch import nn

from faultlens.core.engine.balls import budget_ball
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.proofs.claims import Claims
from faultlens.core.methods.proofs.prover import Prover, prove
from faultlens.core.methods.proofs.tracing import trace

EPS = 0.1
GREY = torch.full((1, 1, 4, 4), 0.5)
BRIGHTEST = GREY + EPS


def near_the_corner(x):
    """Return a value [N, 1] that is 1 at the brightest point of the ball, and 0 in nearly all the rest."""
    return ((x.flatten(1).mean(1, keepdim=True) - 0.59) * 100).relu()


def scores_of(*columns):
    """Return a network whose scores are these functions of that value."""
    return Around(nn.Identity(), near_the_corner, lambda value: torch.cat([column(value) for column in columns], 1))


def is_proved(network, label):
    """Take every step, on the bare graph: no comparison with the model at a few points is there to help."""
    model = wrap(network, (1, 4, 4), 2)
    with torch.no_grad():
        graph = trace(model)
    model.info = replace(model.info, output=graph.squash if graph.squash in ("softmax", "sigmoid") else "logits")
    prover = Prover(model, graph, samples_of(GREY, torch.tensor([label])), budget_ball("linf", EPS))
    for step in ("intervals", "crown", "slopes", "branching"):
        prover.run(step, torch.ones(1, dtype=torch.bool), Context())
    return bool(prover.proved)


@pytest.mark.parametrize(
    "lossy",
    [
        lambda value, size: value + size - size,
        lambda value, size: value / size / size / size / size / size / size * size * size * size * size * size * size,
        lambda value, size: torch.addmm(torch.full((1,), size), value, torch.ones(1, 1)) - size,
        lambda value, size: (value + (value * 0 + size)) - size,
    ],
    ids=["shift", "underflow", "bias", "sum"],
)
def test_a_value_that_float32_loses_is_not_relied_on(lossy):
    def network(size):
        return scores_of(lambda value: lossy(value, size) + 0.5, lambda value: value)

    assert network(1e8)(GREY).argmax() == 0 and network(1e8)(BRIGHTEST).argmax() == 1
    assert not is_proved(network(1e8), 0)
    assert is_proved(network(10.0), 0)


def test_an_overflow_between_two_scalings_is_no_proof():
    network = scores_of(lambda value: value * 0 + 2, lambda value: value * 1e25 * 1e25 * 1e-25 * 1e-25)
    assert network(BRIGHTEST).argmax() == 1 and not is_proved(network, 0)


@pytest.mark.parametrize("scale", [1e-33, 2e-31, 1e-30, 1e-20, 1.0, 1e25])
def test_a_proof_does_not_depend_on_the_scale_of_a_hidden_layer(scale):
    def network(height):
        first = linear_network(torch.full((1, 16), scale), [-16 * 0.59 * scale])
        return nn.Sequential(first, nn.ReLU(), linear_network([[0], [height / (0.16 * scale)]], [0.0, -1.0]))

    assert network(1.2)(BRIGHTEST).argmax() == 1 and not is_proved(network(1.2), 0)
    assert is_proved(network(0.8), 0)


@pytest.mark.parametrize(("rise", "is_safe"), [(3, True), (30, False), (-30, True), (-200, False)])
def test_a_sigmoid_that_ties_in_a_corner_is_no_proof(rise, is_safe):
    network = Around(scores_of(lambda value: rise * value, lambda value: rise * value + 1), after=torch.sigmoid)
    assert network(GREY).argmax() == 1 and bool(network(BRIGHTEST).argmax() == 1) == is_safe
    assert is_proved(network, 1) == is_safe


@pytest.mark.parametrize("squash", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()])
def test_nor_is_a_lead_too_small_for_the_output_to_show(squash):
    def network(size):
        return Around(scores_of(lambda value: 0 * value, lambda value: (1 - 0.99 * value) * size), after=squash)

    assert network(1e-6)(BRIGHTEST).argmax() == 0 and not is_proved(network(1e-6), 1)
    assert is_proved(network(1.0), 1)


@pytest.mark.parametrize(("squash", "kind"), [(nn.Softmax(1), "softmax"), (nn.Sigmoid(), "sigmoid")])
def test_an_honest_softmax_or_sigmoid_is_proved_where_the_closed_form_says(squash, kind):
    network, x, y = linear_problem()
    model = wrap(nn.Sequential(network, squash), x.shape[1:], 3)
    model.info = replace(model.info, output=kind)
    proved = prove(model, samples_of(x, y), budget_ball("linf", 0.03), Context())
    assert torch.equal(proved, exactly_robust(network, x, y, 0.03))


def test_the_rows_of_many_classes_are_made_a_few_at_a_time(monkeypatch):
    sizes = []
    whole = Claims.rows

    def noted(*given):
        for rows in whole(*given):
            sizes.append(rows.numel())
            yield rows

    monkeypatch.setattr(Claims, "rows", noted)
    network, x, y = linear_problem(classes=400, count=20)
    proved = prove(wrap(network, x.shape[1:], 400), samples_of(x, y), budget_ball("linf", 0.01), Context(), "slopes")
    assert torch.equal(proved, exactly_robust(network, x, y, 0.01)) and 0 < proved.sum() < 20
    assert max(sizes) <= Context().backend.values_at_once < 20 * 399 * 400
