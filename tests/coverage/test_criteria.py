import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import gaussian_kde

from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.engine.kinds import registry
from faultlens.core.methods.coverage.criterion import Criterion, Tracker
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.coverage.profile import Profile
from faultlens.core.methods.coverage.ranges import KMNC, NBC, SNAC
from faultlens.core.methods.coverage.surprise import Buckets
from faultlens.core.methods.coverage.top import TKNC, TKNP
from faultlens.core.methods.metrics.surprise import DistanceSurprise, LikelihoodSurprise

TRAIN = torch.tensor([[0.0, 0, 1, 0, 1], [4, 2, 3, 2, 5]])
TESTS = torch.tensor([[1, 3, 2, 1, 4], [4, 0.5, 0, 2.5, 2], [3, 1, 2.5, 0.5, 6]])
RNG = torch.Generator().manual_seed(0)
PROFILE = Profile(*TRAIN, torch.rand(40, 3, generator=RNG) * 4, torch.arange(40) % 2, None, None)


def value(criterion, *batches):
    tracker = criterion.tracker()
    marker = criterion.marker(PROFILE)
    for values in batches:
        tracker.add(marker(Trace(values, (3, 2), values[:, 3:], 0)))
    return tracker.value()


@pytest.mark.parametrize(
    ("criterion", "values", "expected"),
    [
        (NC(mode="raw", threshold=3), TESTS, 2 / 5),
        (NC(), TESTS, 1),
        (NC(threshold=0.75), TESTS, 4 / 5),
        (NC(), TESTS[:1], 2 / 5),
        (NC(threshold=0), torch.ones(1, 5), 0),
        (KMNC(sections=2), TESTS, 9 / 10),
        (NBC(), TESTS, 4 / 10),
        (SNAC(), TESTS, 3 / 5),
        (TKNC(top=1), TESTS, 4 / 5),
        (TKNP(top=1), TESTS, 3),
        (NBC(), TRAIN, 0),
        (SNAC(), TRAIN, 0),
    ],
)
def test_worked_example(criterion, values, expected):
    assert value(criterion, values) == pytest.approx(expected)


@pytest.mark.parametrize("kind", [kind for kind in registry.classes() if issubclass(kind, Criterion)])
@given(st.integers(0, 999), st.integers(1, 11))
def test_no_criterion_falls_with_more_images_or_depends_on_the_batches(kind, seed, cut):
    values = torch.rand(12, 5, generator=torch.Generator().manual_seed(seed)) * 7 - 1
    assert value(kind(), values[:cut]) <= value(kind(), values[:cut], values[cut:]) == value(kind(), values.flip(0))


def test_surprise_worked_example():
    traces = torch.tensor([[0.0], [2], [5], [9]])
    classes = torch.tensor([0, 0, 1, 1])
    case = (torch.tensor([[3.0]]), torch.tensor([0]))
    assert DistanceSurprise(traces, classes)(*case).item() == pytest.approx(1 / 3)
    assert DistanceSurprise(traces, classes, from_input=True)(*case).item() == pytest.approx(1 / 2)
    assert LikelihoodSurprise(traces, classes)(*case).item() == pytest.approx(2.080911, abs=1e-6)
    tracker = Tracker(4)
    tracker.add(Buckets(None, 0, 2, 4).of(torch.tensor([0.1, 0.4, 1.2, 2.5])))
    assert tracker.value() == 2 / 4


def test_surprise_agrees_with_scipy():
    traces = torch.randn(900, 6, generator=RNG)
    classes = torch.arange(900) % 3
    cases = torch.randn(30, 6, generator=RNG)
    own = traces[classes == 1].double()
    others = traces[classes != 1].double()
    as_one = torch.ones(30, dtype=torch.long)
    assert LikelihoodSurprise(traces, classes)(cases, as_one).tolist() == pytest.approx(
        -gaussian_kde(own.T).logpdf(cases.T), rel=1e-4
    )
    near = cdist(cases, own)
    expected = near.min(1) / cdist(own[near.argmin(1)], others).min(1)
    assert DistanceSurprise(traces, classes)(cases, as_one).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("count", [200, 5])
def test_dead_units_far_inputs_and_missing_classes(count):
    traces = torch.rand(count, 8, generator=RNG)
    traces[:, 0], traces[:, 1] = 0, traces[:, 2]
    scorer = LikelihoodSurprise(traces, torch.zeros(count, dtype=torch.long))
    scores = scorer(torch.cat([traces[:2], traces[:1] + 1000, traces[:1]]), torch.tensor([0, 0, 0, 7])).numpy()
    assert scorer.dropped == 1 and np.isfinite(scores[:3]).all() and scores[:3].argmax() == 2 and np.isnan(scores[3])
