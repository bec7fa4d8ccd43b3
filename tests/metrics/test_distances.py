import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from faultlens.core.methods.metrics.case_scores import distances
from faultlens.core.methods.metrics.ssim import ssim, window_size


@pytest.mark.slow
@given(st.sampled_from([1, 3]), st.integers(3, 40), st.integers(3, 40), st.floats(0, 0.5), st.booleans())
def test_ssim_agrees_with_scikit_image(channels, height, width, noise, flat):
    rng = torch.Generator().manual_seed(height * width)
    x = torch.rand(2, channels, height, width, generator=rng) * (not flat)
    y = (x + noise * torch.randn(x.shape, generator=rng)).clamp(0, 1)
    window = window_size(height, width)
    expected = [
        structural_similarity(a, b, data_range=1, channel_axis=0, win_size=window)
        for a, b in zip(x.double().numpy(), y.double().numpy(), strict=True)
    ]
    assert ssim(x, y).tolist() == pytest.approx(expected, abs=1e-4)


def test_identical_images_have_ssim_one_and_tiny_ones_none():
    x = torch.rand(2, 3, 9, 9)
    assert ssim(x, x).tolist() == pytest.approx([1, 1])
    assert ssim(x[..., :2], x[..., :2]).isnan().all()


def test_distances_of_one_changed_value():
    seed = torch.full((1, 3, 4, 5), 0.4)
    x = seed.clone()
    x[0, 1, 2, 3] += 0.2
    found = {name: value.item() for name, value in distances(x, seed).items()}
    assert found == pytest.approx({"l0": 1 / 60, "l2": 0.2, "linf": 0.2})
