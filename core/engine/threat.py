"""The perturbation budget, and all geometry that depends on its norm."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.runtime.context import Context


def per_image(values: Tensor) -> Tensor:
    """Reshape [N] so that it scales or masks images [N, C, H, W]."""
    return values.view(-1, 1, 1, 1)


def keep_where(chosen: Tensor, kept: Tensor, new: Tensor) -> None:
    """Overwrite the `chosen` [N] images of `kept` with those of `new`, which must be finite. Faster than `where`."""
    kept.lerp_(new, per_image(chosen).to(new.dtype))


@dataclass(frozen=True)
class Threat:
    """The images within `eps` of their seed in `norm`, with pixels in [0, 1]. Tensors are [N, C, H, W]."""

    norm: str  # linf, l2, relative-l2 (a share of the seed's length), l0 (a share of the values) or none
    eps: float

    @property
    def record(self) -> dict[str, Any]:
        return {"norm": self.norm, "eps": None if self.norm == "none" else self.eps}

    def most_values(self, x: Tensor) -> int:
        """Return how many values of an image an L0 bound lets change."""
        return math.floor(self.eps * x[0].numel() + 1e-9)

    def contains(self, x: Tensor, around: Tensor) -> Tensor:
        """Say which images are within the bound [N]."""
        return (self.project(x, around) - x).flatten(1).abs().amax(1) < 1e-6

    def size(self, delta: Tensor) -> Tensor:
        """Return the length [N] of each change."""
        flat = delta.flatten(1)
        return flat.abs().amax(1) if self.norm == "linf" else flat.square().sum(1).sqrt()

    def direction(self, gradient: Tensor) -> Tensor:
        """Return the step of length 1 that gains most along `gradient`, or no step where it is zero."""
        if self.norm == "linf":
            return gradient.sign()
        # Scaled first, because the squares of a tiny gradient would round to zero.
        scaled = gradient / per_image(gradient.flatten(1).abs().amax(1)).clamp_min(1e-37)
        return scaled / per_image(self.size(scaled)).clamp_min(1e-12)

    def project(self, x: Tensor, around: Tensor) -> Tensor:
        """Move `x` into the ball, then into the pixel range."""
        if self.norm == "linf":
            return x.clamp(around - self.eps, around + self.eps).clamp_(0, 1)
        if self.norm == "none":
            return x.clamp(0, 1)
        delta = x - around
        if self.norm == "l0":
            largest = delta.flatten(1).abs().topk(self.most_values(x)).indices
            kept = torch.zeros_like(delta.flatten(1), dtype=torch.bool).scatter(1, largest, True)
            return torch.where(kept.view(x.shape), x, around).clamp_(0, 1)
        shrink = (self._radius(around) / self.size(delta).clamp_min(1e-12)).clamp_max(1)
        return (around + delta * per_image(shrink)).clamp_(0, 1)

    def step(self, x: Tensor, gradient: Tensor, length: float, around: Tensor) -> Tensor:
        """Take one projected step up the gradient."""
        return self.project(x.detach().add(self.direction(gradient), alpha=length), around)

    def random_start(self, x: Tensor, ctx: Context) -> Tensor:
        """Return a uniform point of each image's ball, clipped to the pixel range."""
        if self.norm == "linf":
            return self.project(x + self.eps * (2 * ctx.noise(torch.rand, x.shape, "start") - 1), x)
        radius = self.eps * ctx.noise(torch.rand, (len(x), 1, 1, 1), "radius") ** (1 / math.prod(x.shape[1:]))
        return self.project(x + radius * self.direction(ctx.noise(torch.randn, x.shape, "start")), x)

    def quantize(self, x: Tensor, around: Tensor) -> Tensor:
        """Return the 8-bit image near `x` that is still within the ball of the 8-bit image `around`.

        Plain rounding can leave the ball, and rounding every pixel towards the seed wastes much of an L2 budget,
        so just enough pixels are rounded towards the seed.
        """
        wanted = ((self.project(x, around) - around) * LEVELS).flatten(1)
        change = wanted.round()
        radius = self.eps * LEVELS + 1e-9  # 8/255 must allow 8 levels
        if self.norm == "linf":
            change = change.clamp(-math.floor(radius), math.floor(radius))
        elif self.norm == "l2":
            change = _shrink_to(change, wanted, math.floor(radius**2))
        elif self.norm == "relative-l2":
            change = _shrink_to(change, wanted, (self.size(around) * radius).square().long()[:, None])
        return ((around * LEVELS).round() + change.view(x.shape)) / LEVELS

    def _radius(self, around: Tensor) -> Tensor | float:
        return self.eps * self.size(around) if self.norm == "relative-l2" else self.eps


@dataclass(frozen=True)
class Ball:
    """A threat around given images, for a loop that projects at every step."""

    threat: Threat
    centre: Tensor
    box: tuple[Tensor, ...]  # under L∞, the least and the greatest value of each pixel

    @classmethod
    def around(cls, x: Tensor, threat: Threat) -> "Ball":
        sides = (-threat.eps, threat.eps) if threat.norm == "linf" else ()
        return cls(threat, x, tuple((x + side).clamp_(0, 1) for side in sides))

    def __getitem__(self, rows: Tensor) -> "Ball":
        return Ball(self.threat, self.centre[rows], tuple(side[rows] for side in self.box))

    def project_(self, x: Tensor) -> Tensor:
        """Return `x` moved into the ball. It may be changed in place."""
        return x.clamp_(*self.box) if self.box else self.threat.project(x, self.centre)

    def step(self, x: Tensor, gradient: Tensor, length: float) -> Tensor:
        return self.project_(x.add(self.threat.direction(gradient), alpha=length))


def _shrink_to(change: Tensor, wanted: Tensor, squared_radius: int | Tensor) -> Tensor:
    """Move entries of `change` [N, d] one level towards zero, the most over-rounded first, until it fits."""
    levels = change.abs().long()
    excess = levels.square().sum(1, keepdim=True) - squared_radius
    order = (change.abs() - wanted.abs()).argsort(dim=1, descending=True, stable=True)
    saving = (2 * levels - 1).clamp_min(0).gather(1, order)
    needed = saving.cumsum(1) - saving < excess
    return change - change.sign() * torch.zeros_like(needed).scatter(1, order, needed)
