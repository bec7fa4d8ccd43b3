"""Searches for close linear bounds on a reduced network (Zhang et al., CROWN).

Each unit passes back some multiple λ of its input. Slopes (Xu et al.) and the multipliers of branching (Wang et al.)
choose λ, and a corner chooses how the `Envelope` of the first units leans. `confirmation` works out what they prove.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.methods.proofs.confirmation import confirmed_bound
from faultlens.core.methods.proofs.envelope import Tilt
from faultlens.core.methods.proofs.intervals import Interval, dot
from faultlens.core.methods.proofs.reduced import Affine, Reduced

# Adam's step for a slope, and for a multiplier as a share of the coefficients around it.
_SLOPE_STEP = 0.3
_MULTIPLIER_STEP = 0.2
_CORNER_STEP = 0.25
_LAST_STEP_SHARE = 0.15
_MOMENTUM = 0.6
_MEMORY = 0.95
_TINY = 1e-30  # under Adam's root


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
        self.chord = Interval(low, high).chord()
        self.gap = -low * self.chord * self.free  # how far the chord lies above the bend

    def usual_choices(self) -> Choices:
        """Return CROWN's slopes, which leave the least area, and its chords."""
        slopes = (self.high > -self.low) * self.free
        return Choices(slopes, slopes[..., :0])

    def bound(self, goal: Affine, choices: Choices | None = None) -> Tensor:
        """Return a lower bound [B, R] on each row of `goal`."""
        choices = self.usual_choices() if choices is None else choices.map(lambda part: part.to(self.low.dtype))
        weights, _, passed = self._backwards(goal, choices.units)
        return confirmed_bound(self.network, goal, self.sides, passed, self._tilt(weights, choices.corner))

    def guess(self, goal: Affine, choices: Choices) -> Pass:
        """Return the same by a shorter way, which holds only for choices within their limits. It serves the search."""
        weights, slopes, passed = self._backwards(goal, choices.units)
        inputs = self.network.inputs
        offset = goal.offset + (weights.clamp_max(0) * self.gap).sum(2) + dot(passed, inputs.offset)
        offset -= goal.rounding + dot(passed.abs(), inputs.rounding)
        pixels = goal.pixels.baddbmm(passed, inputs.pixels)
        tilt = self._tilt(weights, choices.corner)
        if tilt and (envelope := self.network.envelope):
            envelope.add_to(pixels, weights[..., envelope.units], tilt)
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
        # A held unit's input goes by the width of its range, or Adam's squares could overflow or vanish.
        widths = (self.network.ranges.high - self.network.ranges.low)[:, None]
        push = None if self.sides is None else (self.sides / widths).where(self.sides != 0, 0)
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
            gradient = self._inputs_at(change, found).mul_(pull if push is None else pull.sub_(push))
            mean.lerp_(gradient, 1 - _MOMENTUM)
            square.lerp_(gradient.square_(), 1 - _MEMORY)
            unbiased = (1 - _MEMORY ** (step + 1)) ** 0.5 / (1 - _MOMENTUM ** (step + 1))
            share = _LAST_STEP_SHARE ** (step / steps)
            units = units.addcmul((square + _TINY).rsqrt_().mul_(mean), step_sizes, value=unbiased * share)
            units = units.clamp_min_(0).minimum(ceiling)
            if found.tilt:
                corner = corner.add(change.sign_(), alpha=_CORNER_STEP * share).clamp_(-1, 1)
        return best, best_choices

    def _tilt(self, weights: Tensor, corner: Tensor) -> Tilt | None:
        """Return how the envelope leans, for the units that met their chord."""
        envelope = self.network.envelope if corner.shape[2] else None
        if envelope is None:
            return None
        return envelope.tilt(corner, (weights[..., envelope.units] < 0) * self.free[..., envelope.units])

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
