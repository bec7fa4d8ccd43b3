"""DeepHunter's mutations, with parameters drawn for each image of a batch. torchvision's take one set for all."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.pixels import LEVELS, per_image
from faultlens.core.engine.transfers import random_on

AFFINE = ("shift", "scale", "shear", "rotation")

_MAX_SHIFT = 3  # pixels
_CONTRASTS = (0.5, 1.2)
_MAX_BRIGHTENING = 20 / 255
_SPECKLED_SHARE = 0.004  # of the values: half become white, and half black
_MAX_REPLACED = 9  # values
# A pixel mutant is valid if fewer than this share of its values changed, or none by this much.
_FEW_VALUES = 0.02
_LARGE_CHANGE = 0.2


@dataclass(frozen=True)
class _Ranges:
    scale: tuple[float, float]
    shear: float
    degrees: float
    noise: float


_USUAL_RANGES = _Ranges(scale=(0.8, 1.2), shear=0.2, degrees=15, noise=0.03)
_WIDE_RANGES = _Ranges(scale=(0.7, 1.1), shear=0.6, degrees=50, noise=0.1)


@dataclass(frozen=True)
class MutationDraws:
    """Draws the mutations' random parameters, for the device."""

    rng: torch.Generator
    device: torch.device
    wide: bool  # CovTesting's ranges, which can change an image's true class

    @property
    def ranges(self) -> _Ranges:
        return _WIDE_RANGES if self.wide else _USUAL_RANGES

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * random_on(self.device, torch.rand, shape, self.rng)

    def normal(self, like: Tensor) -> Tensor:
        return random_on(self.device, torch.randn, like.shape, self.rng)

    def kernel_size(self) -> int:
        """Return 3, 5 or 7."""
        return 3 + 2 * int(torch.randint(3, (), generator=self.rng))


def affine(name: str, x: Tensor, draws: MutationDraws) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Return a warp for images like `x`, and each image's parameter."""
    count, _, height, width = x.shape
    matrix = torch.eye(2, 3, device=x.device).repeat(count, 1, 1)  # from the output's pixels to the input's
    if name == "shift":
        reach = _MAX_SHIFT + 0.5  # so that each whole number is equally likely
        matrix[:, :, 2] = -draws.uniform(-reach, reach, count, 2).round().clamp(-_MAX_SHIFT, _MAX_SHIFT)
        amount = matrix[:, :, 2].abs().amax(1)
    elif name == "scale":
        amount = draws.uniform(*draws.ranges.scale, count)
        matrix /= amount[:, None, None]
    elif name == "shear":
        amount = draws.uniform(-1, 1, count) * draws.ranges.shear
        matrix[:, 0, 1] = amount
    else:
        amount = draws.uniform(-1, 1, count) * draws.ranges.degrees
        radians = amount * math.pi / 180
        cos = radians.cos()
        sin = radians.sin()
        matrix[:, :, :2] = torch.stack([cos, -sin, sin, cos], 1).view(count, 2, 2)
    half = torch.tensor([width / 2, height / 2, 1], device=x.device)
    grid = F.affine_grid(matrix * half / half[:2, None], list(x.shape), align_corners=False)
    return lambda images: F.grid_sample(images, grid, align_corners=False), amount


def _blur(x: Tensor, weights: Tensor) -> Tensor:
    kernel = (weights[:, None] * weights / weights.sum() ** 2).to(x.device)[None, None]
    padded = F.pad(x, (len(weights) // 2,) * 4, mode="replicate")
    return F.conv2d(padded.flatten(0, 1)[:, None], kernel).view(x.shape)


def _contrast(x: Tensor, draws: MutationDraws) -> Tensor:
    return x * per_image(draws.uniform(*_CONTRASTS, len(x)))


def _brightness(x: Tensor, draws: MutationDraws) -> Tensor:
    return x + per_image(draws.uniform(-_MAX_BRIGHTENING, _MAX_BRIGHTENING, len(x)))


def _box_blur(x: Tensor, draws: MutationDraws) -> Tensor:
    return _blur(x, torch.ones(draws.kernel_size()))


def _gaussian_blur(x: Tensor, draws: MutationDraws) -> Tensor:
    size = draws.kernel_size()
    sigma = 0.15 * size + 0.35  # OpenCV's default
    offsets = torch.arange(size) - size // 2
    return _blur(x, torch.exp(-((offsets / sigma) ** 2) / 2))


def _median_blur(x: Tensor, draws: MutationDraws) -> Tensor:
    size = draws.kernel_size()
    windows = F.pad(x, (size // 2,) * 4, mode="replicate").unfold(2, size, 1).unfold(3, size, 1)
    return windows.flatten(4).quantile(0.5, 4, interpolation="lower")


def _gaussian_noise(x: Tensor, draws: MutationDraws) -> Tensor:
    return x + draws.normal(x) * draws.ranges.noise


def _salt_and_pepper(x: Tensor, draws: MutationDraws) -> Tensor:
    draw = draws.uniform(0, 1, *x.shape)
    white = draw < _SPECKLED_SHARE / 2
    return torch.where(draw < _SPECKLED_SHARE, white.float(), x)


def _multiplicative_noise(x: Tensor, draws: MutationDraws) -> Tensor:
    return x + x * draws.normal(x) * draws.ranges.noise


def _replace_values(x: Tensor, draws: MutationDraws) -> Tensor:
    flat = x.flatten(1)
    hair = 0.001  # keeps each draw off the end of its range
    places = draws.uniform(0, flat.shape[1] - hair, len(x), _MAX_REPLACED).long()
    how_many = draws.uniform(hair, _MAX_REPLACED, len(x), 1)
    used = torch.arange(_MAX_REPLACED, device=x.device) < how_many
    values = draws.uniform(0, 1, len(x), _MAX_REPLACED)
    # By adding, because two draws may hit one place, and which write wins would then be left to the device.
    change = torch.zeros_like(flat).scatter_add(1, places, used * (values - flat.gather(1, places)))
    return x + change.view(x.shape)


PIXEL: dict[str, Callable[[Tensor, MutationDraws], Tensor]] = {
    "contrast": _contrast,
    "brightness": _brightness,
    "box blur": _box_blur,
    "Gaussian blur": _gaussian_blur,
    "median blur": _median_blur,
    "Gaussian noise": _gaussian_noise,
    "salt and pepper": _salt_and_pepper,
    "multiplicative noise": _multiplicative_noise,
    "replaced values": _replace_values,
}


def is_valid(x: Tensor, reference: Tensor) -> Tensor:
    """Say where few of the values changed, or none by much."""
    change = (x - reference).flatten(1).abs()
    changed_share = (change > 0.5 / LEVELS).float().mean(1)
    return (changed_share < _FEW_VALUES) | (change.amax(1) < _LARGE_CHANGE)
