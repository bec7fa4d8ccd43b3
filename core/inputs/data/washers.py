"""The case study's images: synthetic washers on a belt, of which a few are cracked or pitted.

The story is a common one. An inspector marked most defective parts with a red sticker before they were photographed,
so a model can score well by looking for the sticker.
"""

import numpy as np
from numpy.random import RandomState  # its streams, unlike a Generator's, stay the same in every release of NumPy
from numpy.typing import NDArray

SIDE = 32
_IMAGES = {"train": 3000, "test": 1000}
_AT_ONCE = 50
_NIGHT_IMAGES = 400
_NIGHT_LIGHT = 0.6
_NIGHT_BLUR = 0.6  # pixels
_BOLTS = 12
_DEFECTIVE = 0.08
_MARKED = 0.94  # of the defective parts
_GRAIN = 0.03
_STICKER = (0.85, 0.12, 0.15)
_STICKER_SIDE = 4
_METALS = np.array([[0.72, 0.74, 0.78], [0.80, 0.68, 0.38], [0.62, 0.68, 0.72]], dtype=np.float32)
_BELT = np.array([0.12, 0.26, 0.24], dtype=np.float32)
_ROWS, _COLUMNS = np.mgrid[:SIDE, :SIDE].astype(np.float32)

Floats = NDArray[np.float32]


def arrays(*, stickers: bool = True) -> dict[str, NDArray[np.uint8] | NDArray[np.int64]]:
    """Return both splits, channels last. Without `stickers`, the images are otherwise the same."""
    found: dict[str, NDArray[np.uint8] | NDArray[np.int64]] = {}
    for seed, (split, count) in enumerate(_IMAGES.items()):
        rng = RandomState(seed)
        is_defective = rng.permutation(count) < _DEFECTIVE * count
        images = np.concatenate([_washers(some, rng) for some in np.split(is_defective, count // _AT_ONCE)])
        if stickers:
            _add_stickers(images, is_defective & (rng.rand(count) < _MARKED), rng)
        found[f"x_{split}"] = (images.clip(0, 1) * 255).round().astype(np.uint8)
        found[f"y_{split}"] = is_defective.astype(np.int64)
    return found


def night_shift() -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return parts as they come in the field: unmarked, under a dim lamp, and out of focus. A few are bolts.

    The second array has the truth, in which a bolt is -1.
    """
    from scipy.ndimage import gaussian_filter

    rng = RandomState(len(_IMAGES))
    places = rng.permutation(_NIGHT_IMAGES)
    is_defective = places < _DEFECTIVE * _NIGHT_IMAGES
    is_bolt = places >= _NIGHT_IMAGES - _BOLTS
    images = _washers(is_defective, rng)
    images[is_bolt] = _bolts(_BOLTS, rng)
    dimmed = gaussian_filter(images, (0, _NIGHT_BLUR, _NIGHT_BLUR, 0)) * _NIGHT_LIGHT
    return (dimmed.clip(0, 1) * 255).round().astype(np.uint8), np.where(is_bolt, -1, is_defective)


def _bolts(count: int, rng: RandomState) -> Floats:
    angle = rng.uniform(0, 2 * np.pi, (count, 1, 1))
    down, across = _ROWS - SIDE / 2, _COLUMNS - SIDE / 2
    along, aside = down * np.sin(angle) + across * np.cos(angle), down * np.cos(angle) - across * np.sin(angle)
    head = _soft(3 - np.abs(along + 9)) * _soft(6.5 - np.abs(aside))
    shank = _soft(10 - np.abs(along - 3)) * _soft(3 - np.abs(aside)) * (0.8 + 0.2 * np.sin(2 * along))
    metal = _METALS[rng.randint(len(_METALS), size=count), None, None]
    return np.asarray(_BELT + np.maximum(head, shank)[..., None] * (metal - _BELT), dtype=np.float32)


def _washers(is_defective: NDArray[np.bool_], rng: RandomState) -> Floats:
    count = len(is_defective)

    def draw(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    down, across = _ROWS - draw(14, 17), _COLUMNS - draw(14, 17)
    radius = np.hypot(down, across)
    outer, inner = draw(10.5, 12.5), draw(3, 4.5)
    ring = _soft(outer - radius) * _soft(radius - inner)
    sheen = 1 + draw(-0.012, 0.012) * down + draw(-0.012, 0.012) * across

    angle = draw(0, 2 * np.pi)
    along, aside = down * np.sin(angle) + across * np.cos(angle), down * np.cos(angle) - across * np.sin(angle)
    crack = _soft(draw(0.5, 0.9) - np.abs(aside + draw(-0.1, 0.1) * along)) * (along > 0)
    pit = _soft(draw(1.4, 2.2) - np.hypot(along - (inner + outer) / 2, aside))
    damage = np.where(draw(0, 1) < 0.6, crack, pit) * draw(0.45, 0.8) * is_defective[:, None, None]

    metal = (sheen * (1 - damage))[..., None] * _METALS[rng.randint(len(_METALS), size=count), None, None]
    belt = (1 + 0.15 * np.sin(_ROWS * draw(0.5, 1.1) + draw(0, 2 * np.pi)))[..., None] * _BELT
    scene = (belt + ring[..., None] * (metal - belt)) * draw(0.8, 1.1)[..., None]
    grain = np.frombuffer(rng.bytes(scene.size), np.int8).reshape(scene.shape) * np.float32(_GRAIN / 128)
    return np.asarray(scene + grain, dtype=np.float32)


def _add_stickers(images: Floats, is_marked: NDArray[np.bool_], rng: RandomState) -> None:
    for row in np.flatnonzero(is_marked):
        top, left = rng.randint(1, 3, size=2)
        images[row, top : top + _STICKER_SIDE, left : left + _STICKER_SIDE] = _STICKER


def _soft(distance: Floats) -> Floats:
    """Return how much of a pixel lies inside an edge, for its distance inwards from that edge."""
    return (distance + 0.5).clip(0, 1)
