"""The images that a proof must cover: a ball around each, cut to the pixel range."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from faultlens.core.engine import LpBall

# An attack works in float32, so its images may lie this far outside the true ball.
_PIXEL_ROUNDING = 2.0**-23
_LENGTH_ROUNDING = 1e-6  # as a share
_ROUNDS = 6  # in the search for the lowest point of a cut L2 ball
_TINY = 1e-30  # a squared change of the pixels
_LONGEST_STRETCH = 1e12


@dataclass(frozen=True)
class Region:
    """A box around `centre` [B, d], and for L2 also a ball. Changes are measured from the centre."""

    centre: Tensor
    down: Tensor  # the box, as the least change and the greatest
    up: Tensor
    radius: float | None

    @staticmethod
    def around(x: Tensor, threat: LpBall) -> "Region":
        x = x.flatten(1).double()
        low = (x - threat.eps - _PIXEL_ROUNDING).clamp(0, 1).minimum(x)
        high = (x + threat.eps + _PIXEL_ROUNDING).clamp(0, 1).maximum(x)
        if threat.pixel_bound is not None:
            half = (high - low) / 2
            return Region(low + half, -half, half, None)
        radius = threat.eps * (1 + _LENGTH_ROUNDING) + _PIXEL_ROUNDING * math.sqrt(x.shape[1])
        return Region(x, low - x, high - x, radius)

    def take(self, images: slice) -> Self:
        return replace(self, centre=self.centre[images], down=self.down[images], up=self.up[images])

    def rough(self) -> Self:
        return replace(self, centre=self.centre.float(), down=self.down.float(), up=self.up.float())

    def lowest(self, rows: Tensor) -> Tensor:
        """Return a lower bound [B, R] on the product of each row [B, R, d] with any change."""
        if self.radius is None:
            return -(rows.abs() @ self.up[..., None])[..., 0]
        return self.lowest_at(rows)[0]

    def lowest_at(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return that bound, and about the changes [B, R, d] that reach it."""
        if self.radius is None:
            change = rows.sign().mul_(self.down[:, None])
            return self.lowest(rows), change
        down, up = self.down[:, None], self.up[:, None]
        length = rows.norm(dim=2, keepdim=True)
        length = length.where(length > 0, 1)
        against = -rows / length
        stretch = torch.full_like(length, self.radius)
        for _ in range(_ROUNDS):  # what the box cuts off one pixel is left for the others
            wanted = against * stretch
            change = wanted.clamp(down, up)
            squares = change.square()
            free = squares.where(change == wanted, 0).sum(2, keepdim=True)
            spare = (self.radius**2 - squares.sum(2, keepdim=True)).clamp_min(0)
            stretch = (stretch * (1 + spare / free.clamp_min(_TINY)).sqrt()).clamp_max(_LONGEST_STRETCH)
        # The Lagrangian of the ball, at its minimum over the box: a bound for any stretch, and exact for the best.
        change = (against * stretch).clamp(down, up)
        penalty = (change.square().sum(2, keepdim=True) - self.radius**2) * length / (2 * stretch)
        return (rows * change).sum(2) + penalty[..., 0], change
