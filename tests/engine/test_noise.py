import math

import pytest
import torch
from far_device import DEVICE, far_device
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from faultlens.core.base import UserError
from faultlens.core.engine import Context

IDS = [f"test/{number}" for number in range(200)]


@pytest.mark.parametrize(("draw", "law"), [(torch.rand, "uniform"), (torch.randn, "norm")])
def test_draws_follow_their_law_within_an_image_across_images_and_across_seeds(draw, law):
    values = Context(images=IDS).noise(draw, (200, 3, 32, 32)).flatten(1)
    by_seed = torch.cat([Context(seed=seed, images=["one"]).noise(draw, (1,)) for seed in range(500)])
    for sample in (values.flatten(), values[0], values[:, 0], by_seed):
        assert stats.kstest(sample.numpy(), law).pvalue > 0.001
    assert values.isfinite().all() and (draw is torch.randn or 0 <= values.min() <= values.max() < 1)


def test_images_positions_and_keys_are_uncorrelated():
    ctx = Context(images=IDS)
    values, others = (ctx.noise(torch.rand, (200, 4096), key) for key in "ab")
    pairs = torch.corrcoef(torch.cat([values, others]))[tuple(torch.triu_indices(400, 400, 1))] * math.sqrt(4096)
    assert stats.kstest(pairs.numpy(), "norm").pvalue > 0.001 and pairs.abs().max() < 5.5
    for lag in (1, 2, 32, 64, 1024):
        shifted = torch.stack([values[:, lag:].flatten(), values[:, :-lag].flatten()])
        assert abs(torch.corrcoef(shifted)[0, 1]) < 4 / math.sqrt(shifted.shape[1])


@given(st.lists(st.integers(0, 199), min_size=1, max_size=9), st.integers(1, 70), st.integers(0, 2**40))
def test_an_images_draw_does_not_depend_on_its_batch(rows, size, seed):
    for draw in (torch.rand, torch.randn):
        whole = Context(seed=seed, images=IDS).noise(draw, (200, size))
        assert torch.equal(
            Context(seed=seed, images=[IDS[row] for row in rows]).noise(draw, (len(rows), size)), whole[rows]
        )


def test_the_device_makes_them_from_two_numbers_for_each_image_and_in_no_loop(monkeypatch):
    monkeypatch.setattr(Context, "rng", None)
    with far_device() as traffic:
        there = Context(device=DEVICE, images=IDS).noise(torch.randn, (200, 3, 32, 32))
        assert traffic.sent == 2 * 200 and not traffic.waits
        assert torch.equal(there.cpu(), Context(images=IDS).noise(torch.randn, (200, 3, 32, 32)))


def test_another_kind_of_draw_is_refused():
    with pytest.raises(UserError, match=r"torch\.rand or torch\.randn"):
        Context(images=IDS).noise(torch.ones, (200, 2))
