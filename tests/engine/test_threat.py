import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from faultlens.core.engine.balls import L0Ball, L2Ball, LinfBall, RelativeL2Ball, Unbounded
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


def image(*levels):
    return torch.tensor(levels).view(1, 1, 1, -1) / 255


def levels_of(x):
    return pytest.approx((x * 255).flatten().tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("threat", "seed", "x", "expected"),
    [
        (LinfBall(8 / 255), (100, 100, 100, 3, 250), (120, 80, 103, -9, 300), (108, 92, 103, 0, 255)),
        (L2Ball(5 / 255), (100, 100), (130, 60), (103, 96)),
        (L2Ball(5 / 255), (100, 100), (101, 98), (101, 98)),
        (L2Ball(5 / 255), (254, 1), (284, -39), (255, 0)),
        (L2Ball(0), (100, 100), (100, 100), (100, 100)),
        (RelativeL2Ball(0.1), (30, 40), (70, 10), (34, 37)),  # the seed is 50 long
        (L0Ball(0.5), (100,) * 5, (110, 40, 150, 100, 80), (100, 40, 150, 100, 100)),
        (L0Ball(0.5), (100,) * 4, (300, -50, 110, 100), (255, 0, 100, 100)),
        (L0Ball(0.29), (0,) * 100, range(100), (*[0] * 71, *range(71, 100))),  # in floats, 0.29 * 100 < 29
        (Unbounded(), (100, 100, 100), (-5, 20, 300), (0, 20, 255)),
    ],
)
def test_projection_gives_the_nearest_image_in_the_ball(threat, seed, x, expected):
    assert list(expected) == levels_of(threat.project(image(*x), image(*seed)))
    assert list(expected) == levels_of(threat.enforce(image(*x), image(*seed)))


@pytest.mark.parametrize(
    ("threat", "change", "expected"),
    [
        (LinfBall(2.9 / 255), (9, -9, 0.6, -0.6, 1.4), (2, -2, 1, -1, 1)),
        (LinfBall(0.0313725490196), (9, -9), (8, -8)),  # 8/255, written as a decimal
        (L2Ball(5 / 255), (30, -40), (3, -4)),
        (L2Ball(5 / 255), (2.6, -3.6), (3, -4)),  # rounds onto the surface
        (L2Ball(4.99 / 255), (2.6, -3.7), (2, -4)),  # rounds beyond it, so the most over-rounded gives way
        (L2Ball(4.99 / 255), (2.7, -3.6), (3, -3)),
        (L2Ball(1.5 / 255), (0.6, -0.7, 0.8, 0.55, 0), (0, -1, 1, 0, 0)),
        (L2Ball(1.4 / 255), (0.6, 0.1, 1.2), (0, 0, 1)),
        (L2Ball(3.01 / 255), (1.6, 1.7, 1.8), (1, 2, 2)),
        (L2Ball(2.9 / 255), (1.55, 1.6, 1.7), (1, 1, 2)),
        (RelativeL2Ball(0.0251), (2.6, -3.7, 0, 0), (3, -4, 0, 0)),  # the seed is 200 long
        (RelativeL2Ball(0.0249), (2.6, -3.7, 0, 0), (2, -4, 0, 0)),
        (L0Ball(0.5), (9.6, 1, -20.4, 2), (10, 0, -20, 0)),
        (Unbounded(), (0.6, -0.6, 0.4, 200), (1, -1, 0, 155)),
    ],
)
def test_rounding_gives_the_nearest_grey_levels_that_stay_in_the_ball(threat, change, expected):
    seed = image(*[100] * len(change))
    assert torch.equal(threat.quantize(seed + image(*change), seed), image(*(100 + step for step in expected)))


def test_a_relative_bound_is_each_images_own():
    seeds = torch.cat([image(30, 40), image(60, 80)])
    rounded = RelativeL2Ball(0.101).quantize(seeds + image(40, -30), seeds)
    assert torch.equal(rounded, torch.cat([image(34, 37), image(68, 74)]))


@pytest.mark.parametrize(("threat", "step"), [(LinfBall(0.1), 1), (L2Ball(0.1), 0.25)])
@pytest.mark.parametrize("count", [1, 2])
def test_a_nudge_moves_each_value_a_grey_level_or_less(threat, step, count):
    seeds = image(100, 100, 100, 100).repeat(count, 1, 1, 1)
    assert [step, -step, step, -step] * count == levels_of(threat.nudge(seeds, image(7, -7, 7, -7), seeds) - seeds)
