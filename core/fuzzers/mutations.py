"""DeepHunter's mutations, with parameters drawn for each image of a batch. torchvision's take one set for all."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.pixels import per_image

AFFINE = ("shift", "scale", "shear", "rotation")


@dataclass(frozen=True)
class Dice:
    rng: torch.Generator
    device: torch.device
    wide: bool  # CovTesting's ranges, which can change an image's true class

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return (low + (high - low) * torch.rand(shape, generator=self.rng)).to(self.device)

    def normal(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self.rng).to(self.device)

    def size(self) -> int:
        return 3 + 2 * int(torch.randint(3, (), generator=self.rng))


def affine(name: str, x: Tensor, dice: Dice) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Return a warp for images like `x`, and each image's parameter."""
    count, _, height, width = x.shape
    matrix = torch.eye(2, 3, device=x.device).repeat(count, 1, 1)  # from the output's pixels to the input's
    if name == "shift":
        matrix[:, :, 2] = -dice.uniform(-3.5, 3.5, count, 2).round().clamp(-3, 3)
        amount = matrix[:, :, 2].abs().amax(1)
    elif name == "scale":
        amount = dice.uniform(*((0.7, 1.1) if dice.wide else (0.8, 1.2)), count)
        matrix /= amount[:, None, None]
    elif name == "shear":
        matrix[:, 0, 1] = amount = dice.uniform(-1, 1, count) * (0.6 if dice.wide else 0.2)
    else:
        amount = dice.uniform(-1, 1, count) * (50 if dice.wide else 15)
        cos, sin = (amount * math.pi / 180).cos(), (amount * math.pi / 180).sin()
        matrix[:, :, :2] = torch.stack([cos, -sin, sin, cos], 1).view(count, 2, 2)
    half = torch.tensor([width / 2, height / 2, 1], device=x.device)
    grid = F.affine_grid(matrix * half / half[:2, None], list(x.shape), align_corners=False)
    return lambda images: F.grid_sample(images, grid, align_corners=False), amount


def _windows(x: Tensor, size: int) -> Tensor:
    return F.pad(x, (size // 2,) * 4, mode="replicate").unfold(2, size, 1).unfold(3, size, 1)


def _blur(x: Tensor, weights: Tensor) -> Tensor:
    kernel = (weights[:, None] * weights / weights.sum() ** 2).to(x.device)[None, None]
    padded = F.pad(x, (len(weights) // 2,) * 4, mode="replicate")
    return F.conv2d(padded.flatten(0, 1)[:, None], kernel).view(x.shape)


def _gaussian_blur(x: Tensor, dice: Dice) -> Tensor:
    size = dice.size()
    return _blur(x, torch.exp(-(((torch.arange(size) - size // 2) / (0.15 * size + 0.35)) ** 2) / 2))


def _salt_and_pepper(x: Tensor, dice: Dice) -> Tensor:
    draw = dice.uniform(0, 1, *x.shape)
    return torch.where(draw < 0.004, (draw < 0.002).float(), x)


def _replace_values(x: Tensor, dice: Dice) -> Tensor:
    flat = x.flatten(1)
    places = dice.uniform(0, flat.shape[1] - 1e-3, len(x), 9).long()
    used = torch.arange(9, device=x.device) < dice.uniform(0.001, 9, len(x), 1)
    # By adding, because two draws may hit one place, and which write wins would then be left to the device.
    change = torch.zeros_like(flat).scatter_add(
        1, places, used * (dice.uniform(0, 1, len(x), 9) - flat.gather(1, places))
    )
    return x + change.view(x.shape)


PIXEL: dict[str, Callable[[Tensor, Dice], Tensor]] = {
    "contrast": lambda x, dice: x * per_image(dice.uniform(0.5, 1.2, len(x))),
    "brightness": lambda x, dice: x + per_image(dice.uniform(-20 / 255, 20 / 255, len(x))),
    "box blur": lambda x, dice: _blur(x, torch.ones(dice.size())),
    "Gaussian blur": _gaussian_blur,
    "median blur": lambda x, dice: _windows(x, dice.size()).flatten(4).quantile(0.5, 4, interpolation="lower"),
    "Gaussian noise": lambda x, dice: x + dice.normal(x) * (0.1 if dice.wide else 0.03),
    "salt and pepper": _salt_and_pepper,
    "multiplicative noise": lambda x, dice: x + x * dice.normal(x) * (0.1 if dice.wide else 0.03),
    "replaced values": _replace_values,
}


def is_valid(x: Tensor, reference: Tensor) -> Tensor:
    """Say where fewer than 2% of the values changed, or none by as much as 0.2."""
    change = (x - reference).flatten(1).abs()
    return ((change > 0.5 / 255).float().mean(1) < 0.02) | (change.amax(1) < 0.2)
