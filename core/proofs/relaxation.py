"""Linear bounds on a network that is cut down to its unstable ReLUs, here called units (Zhang et al., CROWN).

For any number λ, a term a·relu(z) equals (a·relu(z) − λ·z) + λ·z. The bracket is at least its least value over the
range of z, and λ·z is passed back to the layers before. So every choice of λ gives a true bound. Slopes (Xu et al.)
and the multipliers of branching (Wang et al.) only choose λ, and no mistake in choosing can make a false proof.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.proofs.intervals import Interval
from faultlens.core.proofs.regions import Region

# Adam's step for a slope, and for a multiplier as a share of the coefficients around it.
_SLOPE_STEP = 0.3
_MULTIPLIER_STEP = 0.2
_LAST_STEP_SHARE = 0.15
_MOMENTUM = 0.6
_MEMORY = 0.95
_TINY = 1e-30


class Affine(NamedTuple):
    """R functions for each of B images, of the change to the pixels and of the units' outputs."""

    pixels: Tensor  # [B, R, d]
    units: Tensor  # [B, R, U]
    offset: Tensor  # [B, R]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Affine":
        return Affine(*map(change, self))

    def rows(self, index: Tensor) -> "Affine":
        """Return the rows [B, k] of each image."""
        images = torch.arange(len(index), device=index.device)[:, None]
        return self.map(lambda part: part[images, index])


@dataclass(frozen=True)
class Reduced:
    """Equals the network throughout `region`. A unit's input depends only on units of earlier stages."""

    region: Region
    inputs: Affine  # a row for each unit
    ranges: Interval  # of those [B, U]
    edges: tuple[int, ...]  # where each stage starts, and the last ends

    @property
    def stages(self) -> list[slice]:
        return [slice(start, end) for start, end in pairwise(self.edges)]

    def rough(self) -> "Reduced":
        """Return it in float32, to search in. No proof rests on that."""
        ranges = Interval(self.ranges.low.float(), self.ranges.high.float())
        return Reduced(self.region.rough(), self.inputs.map(Tensor.float), ranges, self.edges)

    def take(self, images: slice) -> "Reduced":
        ranges = Interval(self.ranges.low[images], self.ranges.high[images])
        return Reduced(self.region.take(images), self.inputs.map(lambda part: part[images]), ranges, self.edges)


class Pass(NamedTuple):
    """One pass backwards."""

    offset: Tensor  # [B, R]: the bound, but for the pixels' part
    pixels: Tensor  # [B, R, d]
    weights: Tensor  # [B, R, U]: the coefficient that each unit's output met
    slopes: Tensor


class Relaxation:
    """Bounds for rows in each of which some units may be held to one side: `sides` [B, R, U] is 1, −1 or 0.

    `choices` [B, R, U] holds the lower slope of a free unit, and the multiplier of a held one.
    """

    def __init__(self, network: Reduced, sides: Tensor | None = None) -> None:
        self.network = network
        low, high = (end[:, None] for end in network.ranges)
        self.sides = None if sides is None else sides.to(low.dtype)
        if sides is not None:
            low = low.where(sides <= 0, 0)
            high = high.where(sides >= 0, 0)
        self.low = low
        self.high = high
        self.free = ((low < 0) & (high > 0)).to(low.dtype)
        self.settled_slope = (high > 0).to(low.dtype) * (1 - self.free)
        self.chord = self.settled_slope + self.free * high / (high - low).clamp_min(_TINY)
        self.gap = -low * self.chord * self.free  # how far the chord lies above the corner

    def usual_choices(self) -> Tensor:
        """Return CROWN's slopes, which leave the least area."""
        return (self.high > -self.low) * self.free

    def bound(self, goal: Affine, choices: Tensor | None = None) -> Tensor:
        """Return a lower bound [B, R] on each row of `goal`."""
        choices = self.usual_choices() if choices is None else choices.to(self.low.dtype)
        weights, _, passed = self._backwards(goal, choices)
        corner = torch.zeros_like(self.low).clamp(self.low, self.high)
        at_low, at_corner, at_high = (weights * z.relu() - passed * z for z in (self.low, corner, self.high))
        inputs = self.network.inputs
        offset = goal.offset + at_low.minimum(at_corner).minimum(at_high).sum(2) + _dot(passed, inputs.offset)
        return offset + self.network.region.lowest(goal.pixels.baddbmm(passed, inputs.pixels))

    def guess(self, goal: Affine, choices: Tensor) -> Pass:
        """Return the same by a shorter way, which holds only for choices within their limits. It serves the search."""
        weights, slopes, passed = self._backwards(goal, choices)
        inputs = self.network.inputs
        offset = goal.offset + (weights.clamp_max(0) * self.gap).sum(2) + _dot(passed, inputs.offset)
        return Pass(offset, goal.pixels.baddbmm(passed, inputs.pixels), weights, slopes)

    def optimised(self, goal: Affine, choices: Tensor, steps: int, check: Callable[[], None]) -> tuple[Tensor, Tensor]:
        """Climb each row's bound by Adam. Return the best guess of it [B, R], and the choices that gave that."""
        choices = choices.expand_as(goal.units)
        best_choices = choices.clone()
        best = torch.full_like(goal.offset, -torch.inf)
        mean = torch.zeros_like(best_choices)
        square = torch.zeros_like(best_choices)
        ceiling = self.free.where(self.free > 0, torch.inf)
        for step in range(steps + 1):
            check()
            found = self.guess(goal, choices)
            lowest, change = self.network.region.lowest_at(found.pixels)
            bound = found.offset + lowest
            best_choices.lerp_(choices, (bound > best)[..., None].to(choices.dtype))
            best = best.fmax(bound)
            if step == steps:
                break
            if step == 0:
                step_sizes = self._step_sizes(found.weights)
            pull = found.weights.clamp_min(0).mul_(self.free)
            gradient = self._inputs_at(change, found).mul_(pull if self.sides is None else pull.sub_(self.sides))
            mean.lerp_(gradient, 1 - _MOMENTUM)
            square.lerp_(gradient.square_(), 1 - _MEMORY)
            unbiased = (1 - _MEMORY ** (step + 1)) ** 0.5 / (1 - _MOMENTUM ** (step + 1))
            share = unbiased * _LAST_STEP_SHARE ** (step / steps)
            choices = choices.addcmul((square + _TINY).rsqrt_().mul_(mean), step_sizes, value=share)
            choices = choices.clamp_min_(0).minimum(ceiling)
        return best, best_choices

    def _step_sizes(self, weights: Tensor) -> Tensor:
        sizes = self.free * _SLOPE_STEP
        if self.sides is None:
            return sizes
        scale = weights.abs()
        for stage in self.network.stages:
            scale[..., stage] += scale[..., stage].mean(2, keepdim=True)
        scale = scale.where(scale > 0, 1)
        return sizes + self.sides.abs() * scale * _MULTIPLIER_STEP

    def _backwards(self, goal: Affine, choices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each unit's coefficient, its slope, and the λ that it passes back."""
        weights = goal.units.clone()
        slopes = torch.empty_like(weights)
        passed = torch.zeros_like(weights) if self.sides is None else -self.sides * choices
        lower_slope = self.settled_slope.addcmul(choices, self.free)
        for stage in reversed(self.network.stages):
            own = weights[..., stage]
            slopes[..., stage] = lower_slope[..., stage].lerp(self.chord[..., stage], own.sign().neg_().relu_())
            passed[..., stage].addcmul_(own, slopes[..., stage])
            if stage.start:
                weights[..., : stage.start] += passed[..., stage] @ self.network.inputs.units[:, stage, : stage.start]
        return weights, slopes, passed

    def _inputs_at(self, change: Tensor, found: Pass) -> Tensor:
        """Return the units' inputs [B, R, U] in the relaxed network, which are the bound's gradient for each λ."""
        inputs = self.network.inputs
        values = inputs.offset[:, None].baddbmm(change, inputs.pixels.mT)
        outputs = found.weights.sign().neg_().relu_().mul_(self.gap)
        for stage in self.network.stages:
            if stage.start:
                values[..., stage] += outputs[..., : stage.start] @ inputs.units[:, stage, : stage.start].mT
            outputs[..., stage].addcmul_(values[..., stage], found.slopes[..., stage])
        return values


def _dot(rows: Tensor, vector: Tensor) -> Tensor:
    return (rows @ vector[..., None])[..., 0]
