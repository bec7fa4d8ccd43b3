"""A hub's own image pipeline as our preprocessing. It is tried on test cards, and never just assumed."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.preprocessing import Preprocessing

Pipeline = Callable[[Image.Image], NDArray[np.float32]]  # an image -> the network's input [C, H, W]

# Width and height. Between them they leave odd margins that round up and down.
_CARDS = ((503, 377), (300, 451), (641, 480), (333, 250))
_BLOCK_SIDE = 4  # pixels
_SAME_PIXELS = 1 / LEVELS  # as a mean difference; two libraries' filters differ by less
_RELATIVE_NOISE = 2e-6
_ABSOLUTE_NOISE = 1e-9


def reproduced(
    pipeline: Pipeline, geometries: Iterable[Preprocessing], what: str, mode: str = "RGB"
) -> tuple[Preprocessing, tuple[Caveat, ...]]:
    """Return the first of `geometries` that gives the pipeline's own pixels, with its colours; or else a caveat."""
    colours = _colours(pipeline, mode)
    tries = [replace(steps, mean=colours.mean, std=colours.std, bgr=colours.bgr) for steps in geometries]
    cards = [_card(*size).convert(mode) for size in _CARDS]
    expected = [pipeline(card) for card in cards]
    for steps in tries:
        if all(_agrees(steps, card, theirs) for card, theirs in zip(cards, expected, strict=True)):
            return steps, ()
    note = (
        f"faultlens cannot reproduce the image processor of {what}, so the model sees other pixels than in its own "
        "pipeline. Prepare the images yourself, and give --resize, --mean and --std."
    )
    return tries[0], (Caveat(Code.GUESSED_PREPROCESSING, note),)


def _colours(pipeline: Pipeline, mode: str) -> Preprocessing:
    """Measure mean, std and channel order from what black, white and red become."""

    def centre(colour: str) -> NDArray[np.float64]:
        pixels = pipeline(Image.new("RGB", (256, 256), colour).convert(mode))
        if pixels.ndim != 3 or len(pixels) != len(mode):
            raise UserError(f"The model's processor makes {list(pixels.shape)} of an image, which is not pixels.")
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2].astype(np.float64)

    black = centre("black")
    white = centre("white")
    red = centre("red")
    std = 1 / (white - black)
    is_bgr = mode == "RGB" and abs(red[2] - white[2]) < abs(red[2] - black[2])
    return Preprocessing(mean=tuple(map(_tidy, -black * std)), std=tuple(map(_tidy, std)), bgr=bool(is_bgr))


def _tidy(value: float) -> float:
    """Take off the noise of 32-bit arithmetic, so that 0.485 reads as 0.485."""
    short = float(f"{value:.4g}") + 0.0  # the sum turns -0.0 into 0.0
    is_noise = abs(short - value) < _RELATIVE_NOISE * abs(value) + _ABSOLUTE_NOISE
    return short if is_noise else float(value)


def _card(width: int, height: int) -> Image.Image:
    """Return blocks of random colours, on which a shift of one pixel or another filter shows."""
    shape = (height // _BLOCK_SIDE, width // _BLOCK_SIDE, 3)
    blocks = np.random.default_rng(0).integers(40, 216, size=shape, dtype=np.uint8)
    return Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST)


def _agrees(steps: Preprocessing, card: Image.Image, theirs: NDArray[np.float32]) -> bool:
    try:
        fitted = steps.fitted(card)
    except UserError:
        return False
    ours = np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1) / LEVELS
    if steps.bgr:
        ours = ours[::-1]
    mean = np.reshape(steps.mean or (), (-1, 1, 1))
    std = np.reshape(steps.std or (), (-1, 1, 1))
    return ours.shape == theirs.shape and bool(np.abs(theirs * std + mean - ours).mean() < _SAME_PIXELS)
