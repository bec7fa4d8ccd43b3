import math

import pytest
import torch
from helpers import linear_network, small_problem

from faultlens.core.engine.balls import LinfBall, budget_ball
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.metrics.case_scores import deepgini, loss_scores

NETWORK = linear_network([[1, 0], [0, 2]])


def image(*values):
    return torch.tensor(values).view(1, 1, 1, 2)


@pytest.mark.parametrize(
    ("at", "norm", "score", "expected"),
    [
        ((0.5, 0.25), "linf", "zol", math.log(2)),
        ((0.5, 0.25), "linf", "fol", 0.15),
        ((0.5, 0.25), "l2", "fol", 0.111803),
        ((0.45, 0.25), "linf", "fol", 0.128124),
        ((0.45, 0.25), "l2", "fol", 0.114598),
        ((0.45, 0.25), "l2", "fol_exact", 0.088973),
        ((0.4, 0.35), "linf", "fol", 0),
    ],
)
def test_worked_example(at, norm, score, expected):
    scores = loss_scores(NETWORK, image(*at), image(0.5, 0.25), torch.tensor([0]), budget_ball(norm, 0.1), Context())
    assert scores[score].item() == pytest.approx(expected, abs=1e-6)


def test_deepgini_is_one_minus_the_summed_squares():
    assert deepgini(NETWORK(image(0.5, 0.25))).item() == pytest.approx(0.5)
    assert deepgini(torch.tensor([[0.2, 0.3, 0.5]]).log()).item() == pytest.approx(0.62)


def test_a_confidently_wrong_case_keeps_its_loss_and_gradient():
    network = linear_network([[0, 0], [100, 0]])
    scores = loss_scores(network, image(1.0, 0), image(1.0, 0), torch.tensor([0]), LinfBall(0.1), Context())
    assert (scores["zol"].item(), scores["fol"].item()) == pytest.approx((100, 10))


def test_no_score_depends_on_batch_size_or_order():
    network, x, y = small_problem(count=9)
    together = loss_scores(network, x.flip(0), x.flip(0), y.flip(0), LinfBall(0.1), Context())
    for row in range(9):
        alone = loss_scores(network, x[[row]], x[[row]], y[[row]], LinfBall(0.1), Context())
        for name, values in together.items():
            assert values[8 - row].item() == pytest.approx(alone[name].item(), rel=1e-4)
