"""Every corruption against an independent rendering, or against the statistics of its distribution."""

import numpy as np
import peer_corruptions as peer
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from skimage import data

from faultlens.core.base.errors import UserError
from faultlens.core.engine.kinds.corruption import SEVERITIES, Corruption
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.corruptions.sets import BUILT_IN

OURS = {one.name: one for one in BUILT_IN}
PHOTO = data.astronaut()
PICTURES = {"small": PHOTO[::16, ::13], "grey": PHOTO[::8, ::8, :1], "large": PHOTO[::7, ::6]}
ON_EACH = pytest.mark.parametrize("pixels", PICTURES.values(), ids=PICTURES)
BOTH_SIZES = pytest.mark.parametrize("side", [64, 65])


def ours(name, pixels, severity, image="one"):
    x = to_unit(torch.tensor(pixels).permute(2, 0, 1)[None])
    return to_bytes(OURS[name].render(x, severity, Context(images=[image])))[0].permute(1, 2, 0).numpy().astype(int)


def draws(name, severity, shape):
    """Return the uniform numbers that `ours` gets."""
    return (
        Context(images=["one"]).child("corruption", name, severity).noise(torch.rand, (1, *shape))[0].double().numpy()
    )


def flat(name, level, side, severity):
    image = np.full((side, side, 3), level, np.uint8)
    return np.concatenate([ours(name, image, severity, str(number)).ravel() for number in range(4)])


def test_there_are_fourteen():
    assert list(OURS) == list(peer.SMALL_AND_LARGE)


@ON_EACH
@pytest.mark.parametrize("name", "gaussian-blur defocus-blur brightness darkness contrast pixelate jpeg".split())
def test_those_without_chance_agree_to_a_grey_level(name, pixels):
    for severity in SEVERITIES:
        assert abs(ours(name, pixels, severity) - peer.render(name, pixels, severity)).max() <= 1


@ON_EACH
def test_motion_blur_and_fog_agree_given_the_same_draws(pixels):
    side = 64 if max(pixels.shape) <= 64 else 128
    for severity in SEVERITIES:
        degrees = 90 * draws("motion-blur", severity, [1])[0] - 45
        streaked = peer.render("motion-blur", pixels, severity, degrees=degrees)
        assert abs(ours("motion-blur", pixels, severity) - streaked).max() <= 1
        foggy = peer.render("fog", pixels, severity, jitter=2 * draws("fog", severity, [side, side]) - 1)
        assert abs(ours("fog", pixels, severity) - foggy).max() <= 1


@ON_EACH
def test_a_rotation_is_pillows_and_goes_either_way(pixels):
    signs = set()
    for severity in SEVERITIES:
        for image in "abc":
            turned = ours("rotation", pixels, severity, image)
            for sign in (1, -1):
                white = peer.render("rotation", np.full_like(pixels, 255), severity, sign=sign)
                inside = ndimage.binary_erosion(white[..., 0] == 255, iterations=2)  # Pillow's edge is hard
                if abs(turned - peer.render("rotation", pixels, severity, sign=sign))[inside].max() <= 1:
                    signs.add((severity, image, sign))
            assert turned[0, 0].sum() == 0
    assert len(signs) == 15 and {sign for *_, sign in signs} == {1, -1}


@BOTH_SIZES
@pytest.mark.parametrize("name", ["gaussian-noise", "shot-noise"])
def test_noise_has_the_distribution_of_its_formula(name, side):
    for severity in SEVERITIES:
        size = peer.constant(name, (side, side), severity)
        for level in (0, 40, 200):
            tops = (np.arange(255) + 0.5) / 255
            if name == "shot-noise":
                expected = stats.poisson.cdf(np.ceil(tops * size - 1e-9) - 1, size * level / 255)
            else:
                expected = stats.norm.cdf(tops, level / 255, size)
            found = flat(name, level, side, severity)
            observed = np.bincount(found, minlength=256).cumsum()[:-1] / len(found)
            assert abs(observed - expected).max() < 2.2 / np.sqrt(len(found))  # Kolmogorov's bound, at p = 0.0001


@BOTH_SIZES
def test_impulse_noise_sets_its_share_of_values_to_black_or_white(side):
    for severity in SEVERITIES:
        found = flat("impulse-noise", 100, side, severity)
        half = peer.constant("impulse-noise", (side, side), severity) / 2
        assert set(found) == {0, 100, 255}
        assert all(stats.binomtest(int((found == end).sum()), len(found), half).pvalue > 1e-4 for end in (0, 255))


def test_an_occlusion_is_one_grey_square_of_its_share_anywhere():
    black = np.zeros((40, 60, 3), np.uint8)
    for severity in SEVERITIES:
        boxes = []
        for number in range(40):
            covered = ours("occlusion", black, severity, str(number))
            ((rows, columns, _),) = ndimage.find_objects(covered // 128)
            side = rows.stop - rows.start
            assert (covered[rows, columns] == 128).all() and columns.stop - columns.start == side
            assert abs(side - np.sqrt(2400 * peer.constant("occlusion", (40, 60), severity))) <= 0.5
            boxes.append((rows.start / (40 - side), columns.start / (60 - side)))
        assert (np.min(boxes, 0) < 0.2).all() and (np.max(boxes, 0) > 0.8).all()


@given(st.sampled_from([1, 2, 3, 4]), st.integers(1, 80), st.integers(1, 80), st.sampled_from(SEVERITIES))
def test_any_shape_gives_the_same_8_bit_images_in_any_batch(channels, height, width, severity):
    x = torch.rand(5, channels, height, width)
    x[0] = 0
    before = x.clone()
    ids = list("abcde")
    for corruption in BUILT_IN:
        together = corruption.render(x, severity, Context(images=ids))
        assert together.shape == x.shape and torch.equal(together, to_unit(to_bytes(together))), corruption
        for rows in ([3], [4, 1]):
            alone = corruption.render(x[rows], severity, Context(images=[ids[row] for row in rows]))
            assert torch.equal(alone, together[rows]), corruption
    assert torch.equal(x, before)


def test_draws_differ_by_seed_image_and_severity():
    x = torch.full((2, 1, 16, 16), 0.5)

    def noise(severity, seed):
        return (OURS["gaussian-noise"].render(x, severity, Context(seed=seed, images="ab")) - x).flatten(1)

    alike = torch.cat([noise(1, 0), noise(2, 0), noise(1, 1)]).corrcoef() - torch.eye(6)
    assert alike.abs().max() < 0.3


def test_a_corruption_that_changes_the_shape_is_named():
    class Crop(Corruption):
        name = "crop"

        def apply(self, x, severity, ctx):
            return x[:, :, 1:]

    with pytest.raises(UserError, match=r"crop must return floats of the shape it gets, \(1, 1, 4, 4\)"):
        Crop().render(torch.zeros(1, 1, 4, 4), 1, Context())
