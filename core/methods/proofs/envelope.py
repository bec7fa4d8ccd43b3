"""A closer ceiling than the chord for the first ReLUs, whose inputs are linear in the pixels (after Anderson et al.).

Let z = b + w·δ, with each |δᵢ| ≤ rᵢ. For any shares θᵢ in 0 to 1 whose mean, weighted by |wᵢ|rᵢ, is the chord's slope,
relu(z) ≤ Σ θᵢwᵢδᵢ + max(z) / 2. Equal shares give the chord. Here they lean, so that the ceiling comes down towards a
`corner` of the box. A corner of 0 gives the chord. This only chooses the shares: `confirmation` works out their bound.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_MIN_SHARE = 1e-30  # it guards a division of two shares, so no scale of the weights matters to it


class Tilt(NamedTuple):
    """The shares of unit u are θᵢ = chord + `spread` × (`mean` − sign(wᵢ) × cornerᵢ)."""

    corner: Tensor  # [B, R, d]
    mean: Tensor  # [B, R, H]: of sign(wᵢ) × cornerᵢ
    spread: Tensor  # as wide as keeps every share within 0 to 1


class Envelope:
    """For H units with `weights` [B, H, d] and a `chord` [B, H] each, in boxes of half-widths `radii` [B, d]."""

    def __init__(self, weights: Tensor, chord: Tensor, radii: Tensor) -> None:
        self.units = slice(0, weights.shape[1])
        self.weights = weights
        self.sizes = weights.abs()
        reach = self.sizes @ radii[..., None]
        self.portions = weights * radii[:, None] / reach.where(reach > 0, 1)
        self.chord = chord[:, None]

    @property
    def nbytes(self) -> int:
        return self.sizes.nbytes + self.portions.nbytes

    def tilt(self, corner: Tensor, among: Tensor) -> Tilt:
        """Lean the ceilings of the units `among` [B, R, H], and leave the others their chord."""
        corner = corner.clamp(-1, 1)
        mean = corner @ self.portions.mT
        room_above = (1 - self.chord) / (1 + mean).clamp_min(_MIN_SHARE)
        room_below = self.chord / (1 - mean).clamp_min(_MIN_SHARE)
        return Tilt(corner, mean, torch.minimum(room_above, room_below).clamp_max(1 / 2) * among)

    def add_to(self, pixels: Tensor, coefficients: Tensor, tilt: Tilt) -> None:
        """Add to `pixels` [B, R, d] each ceiling's difference from its chord, times its `coefficients` [B, R, H]."""
        scaled = coefficients * tilt.spread
        pixels.baddbmm_(scaled * tilt.mean, self.weights).addcmul_(scaled @ self.sizes, tilt.corner, value=-1)

    def above_chord(self, change: Tensor, moved: Tensor, tilt: Tilt) -> Tensor:
        """Return that difference [B, R, H] at a `change` [B, R, d], which has `moved` the units' inputs so far."""
        return tilt.spread * (tilt.mean * moved - (tilt.corner * change) @ self.sizes.mT)
