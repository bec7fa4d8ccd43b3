"""Works out the bound that a search's multipliers give. No range, lead or branch counts on any other.

The search divides and clamps as it likes. Nothing here does, or has a threshold, or trusts the multipliers to
be good ones. For any λ, a term a·relu(z) equals (a·relu(z) − λ·z) + λ·z. The bracket is at least its least value over
the range of z, and λ·z is linear in the pixels and in earlier units. So a mistake in the search only weakens the bound.
"""

import torch
from torch import Tensor

from faultlens.core.methods.proofs.envelope import Tilt
from faultlens.core.methods.proofs.intervals import dot
from faultlens.core.methods.proofs.reduced import Affine, Reduced


def confirmed_bound(network: Reduced, goal: Affine, sides: Tensor | None, passed: Tensor, tilt: Tilt | None) -> Tensor:
    """Return a lower bound [B, R] on each row of `goal`, where the units keep to their `sides` [B, R, U].

    `passed` [B, R, U] is the λ of each unit.
    """
    inputs = network.inputs
    weights = goal.units.baddbmm(passed, inputs.units)
    pixels = goal.pixels.baddbmm(passed, inputs.pixels)
    low, high = (end[:, None] for end in network.ranges)
    if sides is not None:
        low = low.where(sides <= 0, 0)
        high = high.where(sides >= 0, 0)
    bend = torch.zeros_like(low).maximum(low).minimum(high)
    at_low, at_bend, at_high = (weights * z.relu() - passed * z for z in (low, bend, high))
    least = at_low.minimum(at_bend).minimum(at_high)
    if tilt is not None:
        first = network.stages[0]
        leaning = weights[..., first] * tilt.spread
        tilted, moved = _tilted(network, weights[..., first], passed[..., first], leaning, tilt)
        least[..., first] = tilted.where(leaning != 0, least[..., first])
        pixels += moved
    linear = goal.offset + dot(passed, inputs.offset) + network.region.lowest(pixels)
    return linear + least.sum(2) - goal.rounding - dot(passed.abs(), inputs.rounding)


def _tilted(network: Reduced, weights: Tensor, passed: Tensor, leaning: Tensor, tilt: Tilt) -> tuple[Tensor, Tensor]:
    """Move t·δ from each first unit's bracket to the pixels, where tᵢ = `leaning` × (mean × wᵢ − cornerᵢ × |wᵢ|).

    Return the least of each bracket [B, R, H] over the box, and the sum of those t [B, R, d].
    """
    first = network.stages[0]
    inputs = network.inputs.map(lambda part: part[:, first])
    sizes = inputs.pixels.abs()
    radii = network.region.up
    corner = tilt.corner.where(tilt.corner.abs() <= 1, torch.nan)  # which proves nothing
    moved = (leaning * tilt.mean) @ inputs.pixels - (leaning @ sizes) * corner
    reach = dot(sizes, radii)[:, None]
    towards = (corner * radii[:, None]) @ inputs.pixels.mT

    def least_of(slope: Tensor) -> Tensor:
        """Bound slope·z − t·δ. A pixel's part is convex in its cornerᵢ, so it is at most a mix of those at ±1."""
        level = slope - leaning * tilt.mean
        swing = ((reach + towards) * (level + leaning).abs() + (reach - towards) * (level - leaning).abs()) / 2
        return slope * inputs.offset[:, None] - slope.abs() * inputs.rounding[:, None] - swing

    # a·relu(z) is at least the lesser of 0 and a·z.
    return least_of(-passed).minimum(least_of(weights - passed)), moved
