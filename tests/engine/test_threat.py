import torch
from hypothesis import given
from hypothesis import strategies as st

from faultlens.core.engine.balls import (
    L2Ball,
    LinfBall,
)
from faultlens.core.engine.runtime.context import Context

threats = st.builds(LinfBall, st.floats(0, 1)) | st.builds(L2Ball, st.floats(0, 5))


def pair(seed, shape=(4, 3, 6, 5)):
    rng = torch.Generator().manual_seed(seed)
    seeds = torch.randint(256, shape, generator=rng) / 255
    return seeds + torch.randn(shape, generator=rng), seeds


@given(threats, st.integers(0, 99))
def test_projected_started_and_rounded_images_are_within_budget_and_range(threat, seed):
    x, seeds = pair(seed)
    for result in (threat.project(x, seeds), threat.random_start(seeds, Context()), threat.quantize(x, seeds)):
        assert (threat.size(result - seeds) <= threat.eps + 1e-5).all()
        assert result.min() >= 0 and result.max() <= 1


@given(threats, st.integers(0, 99))
def test_a_rounded_image_is_exactly_eight_bit(threat, seed):
    rounded = threat.quantize(*pair(seed))
    assert torch.equal((rounded * 255).round() / 255, rounded)


def test_rounding_wastes_almost_none_of_the_budget():
    x, seeds = pair(0, (4, 3, 32, 32))
    seeds = ((seeds * 0.5 + 0.25) * 255).round() / 255
    for threat in (L2Ball(0.5), LinfBall(8 / 255)):
        assert (threat.size(threat.quantize(x, seeds) - seeds) > 0.99 * threat.eps).all()
