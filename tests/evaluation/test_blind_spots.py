"""A few images on a plateau, in a linear model whose exact robust accuracy is known."""

import pytest
import torch
from helpers import Around, exactly_robust, linear_problem, samples_of, wrap

import faultlens
from faultlens.core.engine.balls import LinfBall
from faultlens.core.engine.inspection.sanity import has_gradients
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.accuracy_suite import AccuracySuite
from faultlens.core.evaluation.blind_spots import search_blind_spots
from faultlens.core.evaluation.ensemble import EnsembleResult
from faultlens.core.evaluation.worst_case import worst_case

pytestmark = pytest.mark.usefixtures("short_searches")

EPS = 4 / 255
DARK = 10  # the first images
NETWORK, X, _ = linear_problem(classes=2, count=30)
X[:DARK] = (X[:DARK] * 0.3 * 255).round() / 255
BARE = {"curve": False, "compare": 0, "clever": 0}


def is_dark(x):
    return x.mean((1, 2, 3), keepdim=True) < 0.3


def brightened(x):
    """Lift the dark images to mid-grey, so that the model uses both classes on them."""
    return x + 0.35 * is_dark(x)


def hiding(step):
    return Around(NETWORK, lambda x: brightened(torch.where(is_dark(x), step(x), x)))


Y = NETWORK(brightened(X)).argmax(1)
EXACT = exactly_robust(NETWORK, brightened(X), Y, EPS)
STEPS = {
    "rounding": lambda x: (x * 255).round() / 255,
    "detaching": torch.Tensor.detach,
    "rounding with a trace of a slope": lambda x: (x * 255).round() / 255 - 1e-4 * (x - x.detach()),
}


def searched(network, x, y, preset="quick"):
    ctx = Context()
    model = wrap(network, x.shape[1:], 2)
    right = torch.ones(len(x), dtype=torch.bool)
    result = worst_case(model, samples_of(x, y), LinfBall(EPS), ctx, None, right, preset=preset)
    return result.alive, [caveat.code.word for caveat in ctx.journal.caveats]


def test_the_problem_has_dark_images_of_both_fates():
    assert 2 <= EXACT[:DARK].sum() <= DARK - 3


@pytest.mark.parametrize("step", STEPS)
def test_such_images_are_searched_without_gradients_and_their_survivors_are_a_caveat(step):
    alive, codes = searched(hiding(STEPS[step]), X, Y)
    assert torch.equal(alive, EXACT) and codes == ["masked-gradients"]


@pytest.mark.parametrize("preset", ["quick", "adaptive"])
def test_once_they_are_all_broken_nothing_is_in_doubt(preset):
    kept = ~(EXACT & is_dark(X).flatten())
    alive, codes = searched(hiding(STEPS["rounding"]), X[kept], Y[kept], preset)
    assert torch.equal(alive, EXACT[kept]) and codes == []


def test_a_vote_on_some_images_is_a_caveat_though_nothing_changes_near_them():
    def voting(x):
        scores = NETWORK(brightened(x))
        votes = (scores - scores.flip(1)).sign() + 1e-3 * x[:, 0, 0, :2]
        return torch.where(is_dark(x)[:, 0, 0], votes, scores)

    assert searched(Around(torch.nn.Identity(), voting), X, Y)[1] == ["masked-gradients"]


def test_images_behind_dead_relus_raise_no_alarm():
    network = Around(NETWORK, lambda x: (x - 0.4).relu() + 0.3)
    y = network(X).argmax(1)
    assert has_gradients(wrap(network, X.shape[1:], 2), samples_of(X, y), Context(batch_size=1))
    alive, codes = searched(network, X, y)
    assert alive[:DARK].all() and codes == []


@pytest.mark.parametrize("scale", [1e-20, 1e-6, 1e20])
def test_the_scale_of_the_scores_makes_no_image_blind(scale):
    network, x, y = linear_problem(count=20)
    result = EnsembleResult.of(torch.ones(20, dtype=torch.bool))
    model = wrap(Around(network, after=lambda scores: scale * scores), x.shape[1:], 3)
    search_blind_spots(model, result, samples_of(x, y), LinfBall(EPS), Context())
    assert result.stages == [] and not result.masked_gradients


def test_a_cliff_in_one_corner_of_a_plateau_is_found_from_its_edge():
    signs = NETWORK[1].weight.detach()[0].sign()
    x = torch.full((4, 1, 8, 8), 0.5)
    x[1:] += 0.2 * signs.view(1, 8, 8)

    def scores(images):
        cliff = ((images.flatten(1) - 0.5) @ signs / (64 * EPS) - 0.95).relu()
        return torch.stack([torch.ones_like(cliff), 30 * cliff], 1)

    alive, codes = searched(Around(torch.nn.Identity(), scores), x, scores(x).argmax(1))
    assert alive.tolist() == [False, True, True, True] and codes == []


@pytest.mark.parametrize("in_full", [False, True])
def test_the_fresh_attack_of_harden_reaches_them_too(in_full):
    model = wrap(hiding(STEPS["rounding"]), X.shape[1:], 2)
    suite = AccuracySuite(samples_of(X, Y), samples_of(X, Y), LinfBall(EPS))
    assert suite.measure(model, Context())["fresh"]["count"] > EXACT.sum()
    assert torch.equal(suite.measure_each(model, Context(), in_full=in_full)[1].survivors, EXACT)


def test_their_caveat_stops_the_gate():
    summary = faultlens.evaluate(hiding(STEPS["rounding"]), (X, Y), eps=EPS, fail_under=0.1, options=BARE).summary
    assert summary["robust"]["count"] == EXACT.sum() > 3 and summary["masked_gradients"]
    assert not summary["gate"]["passed"] and "masked near" in summary["gate"]["doubts"][0]
