"""Linear bounds on a network that is cut down to its unstable ReLUs, here called units (Zhang et al., CROWN).

For any number λ, a term a·relu(z) equals (a·relu(z) − λ·z) + λ·z. The bracket is at least its least value over the
range of z, and λ·z is passed back to the layers before. So every choice of λ gives a true bound. Slopes (Xu et al.)
and the multipliers of branching (Wang et al.) only choose λ, and no mistake in choosing can make a false proof. Nor can
any corner, towards which the `Envelope` of the first units leans.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.proofs.envelope import Envelope, Tilt
from faultlens.core.proofs.intervals import Interval
from faultlens.core.proofs.regions import Region

# Adam's step for a slope, and for a multiplier as a share of the coefficients around it.
_SLOPE_STEP = 0.3
_MULTIPLIER_STEP = 0.2
_CORNER_STEP = 0.25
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

    @cached_property
    def envelope(self) -> Envelope | None:
        """Of the first stage. It holds for a box, and is of no use in an L2 ball."""
        if self.region.radius is not None or not self.stages:
            return None
        first = self.stages[0]
        return Envelope(self.inputs.pixels[:, first], self.inputs.offset[:, first], self.region.up)

    def rough(self) -> "Reduced":
        """Return it in float32, to search in. No proof rests on that."""
        ranges = Interval(self.ranges.low.float(), self.ranges.high.float())
        return Reduced(self.region.rough(), self.inputs.map(Tensor.float), ranges, self.edges)

    def take(self, images: slice) -> "Reduced":
        ranges = Interval(self.ranges.low[images], self.ranges.high[images])
        return Reduced(self.region.take(images), self.inputs.map(lambda part: part[images]), ranges, self.edges)


class Choices(NamedTuple):
    """What is free to choose in each row's bound."""

    units: Tensor  # [B, R, U]: the lower slope of a free unit, and the multiplier of a held one
    corner: Tensor  # [B, R, d], for the envelope; or of width 0, for chords alone

    def map(self, change: Callable[[Tensor], Tensor]) -> "Choices":
        return Choices(*map(change, self))


class Pass(NamedTuple):
    """One pass backwards."""

    offset: Tensor  # [B, R]: the bound, but for the pixels' part
    pixels: Tensor  # [B, R, d]
    weights: Tensor  # [B, R, U]: the coefficient that each unit's output met
    slopes: Tensor
    tilt: Tilt | None


class Relaxation:
    """Bounds for rows in each of which some units may be held to one side: `sides` [B, R, U] is 1, −1 or 0."""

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
        self.gap = -low * self.chord * self.free  # how far the chord lies above the bend

    def usual_choices(self) -> Choices:
        """Return CROWN's slopes, which leave the least area, and its chords."""
        slopes = (self.high > -self.low) * self.free
        return Choices(slopes, slopes[..., :0])

    def bound(self, goal: Affine, choices: Choices | None = None) -> Tensor:
        """Return a lower bound [B, R] on each row of `goal`."""
        choices = self.usual_choices() if choices is None else choices.map(lambda part: part.to(self.low.dtype))
        weights, _, passed = self._backwards(goal, choices.units)
        bend = torch.zeros_like(self.low).clamp(self.low, self.high)
        at_low, at_bend, at_high = (weights * z.relu() - passed * z for z in (self.low, bend, self.high))
        least = at_low.minimum(at_bend).minimum(at_high).sum(2)
        pixels, _ = self._pixels(goal, weights, passed, choices.corner)
        return goal.offset + least + _dot(passed, self.network.inputs.offset) + self.network.region.lowest(pixels)

    def guess(self, goal: Affine, choices: Choices) -> Pass:
        """Return the same by a shorter way, which holds only for choices within their limits. It serves the search."""
        weights, slopes, passed = self._backwards(goal, choices.units)
        offset = goal.offset + (weights.clamp_max(0) * self.gap).sum(2) + _dot(passed, self.network.inputs.offset)
        pixels, tilt = self._pixels(goal, weights, passed, choices.corner)
        return Pass(offset, pixels, weights, slopes, tilt)

    def optimised(self, goal: Affine, start: Choices, steps: int, check: Callable[[], None]) -> tuple[Tensor, Choices]:
        """Climb each row's bound. Return the best guess of it [B, R], and the choices that gave that.

        Slopes and multipliers go by Adam, and the corner moves towards where the bound is lowest.
        """
        units = start.units.expand_as(goal.units)
        corner = start.corner
        if not corner.shape[2]:
            corner = torch.zeros_like(goal.pixels if self.network.envelope else goal.pixels[..., :0])
        best_choices = Choices(units.clone(), corner.clone())
        best = torch.full_like(goal.offset, -torch.inf)
        mean = torch.zeros_like(best_choices.units)
        square = torch.zeros_like(mean)
        ceiling = self.free.where(self.free > 0, torch.inf)
        for step in range(steps + 1):
            check()
            found = self.guess(goal, Choices(units, corner))
            lowest, change = self.network.region.lowest_at(found.pixels)
            bound = found.offset + lowest
            is_better = (bound > best)[..., None].to(bound.dtype)
            best_choices.units.lerp_(units, is_better)
            best_choices.corner.lerp_(corner, is_better)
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
            share = _LAST_STEP_SHARE ** (step / steps)
            units = units.addcmul((square + _TINY).rsqrt_().mul_(mean), step_sizes, value=unbiased * share)
            units = units.clamp_min_(0).minimum(ceiling)
            if found.tilt:
                corner = corner.add(change.sign_(), alpha=_CORNER_STEP * share).clamp_(-1, 1)
        return best, best_choices

    def _pixels(self, goal: Affine, weights: Tensor, passed: Tensor, corner: Tensor) -> tuple[Tensor, Tilt | None]:
        """Return the pixels' coefficients, and how the envelope leans."""
        pixels = goal.pixels.baddbmm(passed, self.network.inputs.pixels)
        envelope = self.network.envelope if corner.shape[2] else None
        if envelope is None:
            return pixels, None
        own = weights[..., envelope.units]
        tilt = envelope.tilt(corner, (own < 0) * self.free[..., envelope.units])  # those that met their chord
        envelope.add_to(pixels, own, tilt)
        return pixels, tilt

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
        if found.tilt and (envelope := self.network.envelope):
            moved = (values - inputs.offset[:, None])[..., envelope.units]
            outputs[..., envelope.units] += envelope.above_chord(change, moved, found.tilt)
        for stage in self.network.stages:
            if stage.start:
                values[..., stage] += outputs[..., : stage.start] @ inputs.units[:, stage, : stage.start].mT
            outputs[..., stage].addcmul_(values[..., stage], found.slopes[..., stage])
        return values


def _dot(rows: Tensor, vector: Tensor) -> Tensor:
    return (rows @ vector[..., None])[..., 0]
