"""Threats that bound the size of a change in some norm, with the geometry that attacks need."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from faultlens.core.base.norms import Norm, ThreatRecord
from faultlens.core.engine.pixels import LEVELS, per_image
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.threat import Threat

_FLOAT_SLACK = 1e-9  # so that 8/255 allows 8 grey levels
_ON_THE_SURFACE = 1e-6
_TINY_LENGTH = 1e-12
_TINY_GRADIENT = 1e-37


@dataclass(frozen=True, repr=False)
class LpBall(Threat):
    """The images within `eps` of their seed. This is the `threat` that an attack gets.

    Lengths and directions are Euclidean unless a subclass says otherwise.
    """

    norm: ClassVar[Norm]
    is_budget: ClassVar[bool] = False  # a user can give it, and it then holds every method
    eps: float

    def __repr__(self) -> str:
        return f"Threat(norm={self.norm.value!r}, eps={self.eps!r})"  # stored checkpoints are named after this

    @abstractmethod
    def project(self, x: Tensor, around: Tensor) -> Tensor:
        """Move `x` into the ball, then into the pixel range."""

    def step(self, x: Tensor, gradient: Tensor, length: float, around: Tensor) -> Tensor:
        """Take one step of this length up the gradient, and project."""
        return self.project(x.detach().add(self.direction(gradient), alpha=length), around)

    def random_start(self, x: Tensor, ctx: Context) -> Tensor:
        """Return a uniform point of each image's ball, clipped to the pixel range."""
        dimensions = math.prod(x.shape[1:])
        radius = self.eps * ctx.noise(torch.rand, (len(x), 1, 1, 1), "radius") ** (1 / dimensions)
        direction = self.direction(ctx.noise(torch.randn, x.shape, "start"))
        return self.project(x + radius * direction, x)

    def size(self, delta: Tensor) -> Tensor:
        """Return the length [N] of each change."""
        return delta.flatten(1).square().sum(1).sqrt()

    def direction(self, gradient: Tensor) -> Tensor:
        """Return the step of length 1 that gains most along `gradient`, or no step where it is zero."""
        # Scaled first, because the squares of a tiny gradient would round to zero.
        largest = gradient.flatten(1).abs().amax(1)
        scaled = gradient / per_image(largest).clamp_min(_TINY_GRADIENT)
        return scaled / per_image(self.size(scaled)).clamp_min(_TINY_LENGTH)

    def with_eps(self, eps: float) -> Self:
        return replace(self, eps=eps)

    def diameter(self, shape: tuple[int, ...]) -> float:
        """Return the budget at which any image [C, H, W] can become any other."""
        return math.sqrt(math.prod(shape))

    @property
    def pixel_bound(self) -> float | None:
        """The bound on each single value, if that is how the ball is defined."""
        return None

    @property
    def _gain_radius(self) -> float:
        return self.eps if self.is_budget else 1.0

    def describe(self) -> ThreatRecord:
        return ThreatRecord(norm=self.norm.value, eps=self.eps)

    def contains(self, x: Tensor, around: Tensor) -> Tensor:
        return (self.project(x, around) - x).flatten(1).abs().amax(1) < _ON_THE_SURFACE

    def enforce(self, x: Tensor, around: Tensor) -> Tensor:
        return self.project(x, around)

    def quantize(self, x: Tensor, around: Tensor) -> Tensor:
        wanted = ((self.project(x, around) - around) * LEVELS).flatten(1)
        change = self._whole_levels(wanted, around)
        return ((around * LEVELS).round() + change.view(x.shape)) / LEVELS

    def nudge(self, x: Tensor, gradient: Tensor, around: Tensor) -> Tensor:
        quarter_level_each = math.sqrt(around[0].numel()) / LEVELS / 4
        return self.step(x, gradient, quarter_level_each, around)

    def _whole_levels(self, wanted: Tensor, around: Tensor) -> Tensor:
        """Round a change [N, d] in grey levels, without leaving the ball."""
        return wanted.round()

    @property
    def _levels(self) -> float:
        return self.eps * LEVELS + _FLOAT_SLACK


class LinfBall(LpBall):
    """No value changes by more than `eps`."""

    norm = Norm.LINF
    is_budget = True

    def project(self, x: Tensor, around: Tensor) -> Tensor:
        return x.clamp(around - self.eps, around + self.eps).clamp_(0, 1)

    def random_start(self, x: Tensor, ctx: Context) -> Tensor:
        return self.project(x + self.eps * (2 * ctx.noise(torch.rand, x.shape, "start") - 1), x)

    def size(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def diameter(self, shape: tuple[int, ...]) -> float:
        return 1.0

    @property
    def pixel_bound(self) -> float:
        return self.eps

    def first_order_gain(self, gradient: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
        """Return ε‖g‖₁ - ⟨δ, g⟩ twice: under L∞ the paper's form is exact."""
        # Pixel by pixel, because the two sums nearly cancel once an attack has converged.
        gain = (self.eps * gradient.abs() - delta * gradient).sum(1).clamp_min(0)
        return gain, gain

    def nudge(self, x: Tensor, gradient: Tensor, around: Tensor) -> Tensor:
        return self.step(x, gradient, 1 / LEVELS, around)

    def _whole_levels(self, wanted: Tensor, around: Tensor) -> Tensor:
        most = math.floor(self._levels)
        return wanted.round().clamp(-most, most)


class L2Ball(LpBall):
    """The change is no longer than `eps`."""

    norm = Norm.L2
    is_budget = True

    def project(self, x: Tensor, around: Tensor) -> Tensor:
        return _shortened(x - around, around, self.eps)

    def _whole_levels(self, wanted: Tensor, around: Tensor) -> Tensor:
        return _rounded_within(wanted, math.floor(self._levels**2))


class RelativeL2Ball(LpBall):
    """The change is no longer than `eps` times the seed itself."""

    norm = Norm.RELATIVE_L2
    is_loose = True

    def project(self, x: Tensor, around: Tensor) -> Tensor:
        return _shortened(x - around, around, self.eps * self.size(around))

    def _whole_levels(self, wanted: Tensor, around: Tensor) -> Tensor:
        return _rounded_within(wanted, (self.size(around) * self._levels).square().long()[:, None])


class L0Ball(LpBall):
    """No more than the share `eps` of the values change, each by any amount."""

    norm = Norm.L0

    def most_values(self, x: Tensor) -> int:
        """Return how many values of an image may change."""
        return math.floor(self.eps * x[0].numel() + _FLOAT_SLACK)

    def project(self, x: Tensor, around: Tensor) -> Tensor:
        change = (x - around).flatten(1)
        largest = change.abs().topk(self.most_values(x)).indices
        kept = torch.zeros_like(change, dtype=torch.bool).scatter(1, largest, True)
        return torch.where(kept.view(x.shape), x, around).clamp_(0, 1)


@dataclass(frozen=True, repr=False)
class Unbounded(LpBall):
    """Any image at all."""

    norm = Norm.NONE
    is_loose = True
    eps: float = 0.0

    def project(self, x: Tensor, around: Tensor) -> Tensor:
        return x.clamp(0, 1)

    def describe(self) -> ThreatRecord:
        return ThreatRecord(norm=self.norm.value, eps=None)


_BUDGETS: dict[Norm, type[LinfBall | L2Ball]] = {Norm.LINF: LinfBall, Norm.L2: L2Ball}


def budget_ball(norm: str, eps: float) -> LpBall:
    """Return the ball that `--norm` and `--eps` stand for."""
    return _BUDGETS[Norm(norm)](eps)


@dataclass(frozen=True)
class CentredBall:
    """A ball around given images, for a loop that projects at every step."""

    threat: LpBall
    centre: Tensor
    box: tuple[Tensor, ...]  # where the ball is a box, the least and the greatest value of each pixel

    @classmethod
    def around(cls, x: Tensor, threat: LpBall) -> "CentredBall":
        reach = threat.pixel_bound
        if reach is None:
            return cls(threat, x, ())
        return cls(threat, x, ((x - reach).clamp_(0, 1), (x + reach).clamp_(0, 1)))

    def __getitem__(self, rows: Tensor) -> "CentredBall":
        return CentredBall(self.threat, self.centre[rows], tuple(side[rows] for side in self.box))

    def project_(self, x: Tensor) -> Tensor:
        """Return `x` moved into the ball. It may be changed in place."""
        return x.clamp_(*self.box) if self.box else self.threat.project(x, self.centre)

    def step(self, x: Tensor, gradient: Tensor, length: float) -> Tensor:
        return self.project_(x.add(self.threat.direction(gradient), alpha=length))


def _shortened(delta: Tensor, around: Tensor, radius: Tensor | float) -> Tensor:
    length = delta.flatten(1).square().sum(1).sqrt()
    shrink = (radius / length.clamp_min(_TINY_LENGTH)).clamp_max(1)
    return (around + delta * per_image(shrink)).clamp_(0, 1)


def _rounded_within(wanted: Tensor, squared_radius: int | Tensor) -> Tensor:
    """Round a change [N, d], then move entries one level towards zero, the most over-rounded first, until it fits.

    Plain rounding can leave an L2 ball, and rounding every entry towards zero wastes much of the budget.
    """
    change = wanted.round()
    levels = change.abs().long()
    excess = levels.square().sum(1, keepdim=True) - squared_radius
    order = (change.abs() - wanted.abs()).argsort(dim=1, descending=True, stable=True)
    saving = (2 * levels - 1).clamp_min(0).gather(1, order)
    needed = saving.cumsum(1) - saving < excess
    return change - change.sign() * torch.zeros_like(needed).scatter(1, order, needed)
