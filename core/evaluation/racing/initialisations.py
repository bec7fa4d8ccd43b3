"""The ways in which a pair may climb. Each does best on some models, so a race tries them all."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine import Context, LpBall
from faultlens.core.engine.balls import L2Ball, LinfBall
from faultlens.core.engine.pixels import per_image
from faultlens.core.methods.attacks.rays import dot, length_to_gain, on_ray

_UNIT_L2 = L2Ball(1.0)
_NEAR = 0.1  # budgets
_BLOCKS = 7  # across an image, in a start made of blocks
_REFINEMENTS = 2  # of a projection onto an L2 ball within the pixel range
_TINY = 1e-12
_STEP_KEPT = 0.5
_AVERAGE_KEPT = 0.7

_FAR = 2.0  # budgets, under L∞
_FAR_UNDER_L2 = 0.5  # for each value: enough to cross any threshold that a model has learnt
_SCATTERED_SHARE = 0.3  # of the values, in a far start
_STEPS_OUT = 5
_PULL_WHEN_WRONG = 0.3  # the share of its change that an image gives back in one of the first steps
_PULL_WHEN_RIGHT = 0.15
_OVERSHOOT = 1.1


@dataclass(frozen=True)
class Position:
    """Where each climb is, and what the model makes of that."""

    x: Tensor  # the clean images
    images: Tensor
    lead: Tensor  # of the rival
    gradient: Tensor
    wrong: Tensor
    memory: Tensor  # the initialisation's own, shaped as the images; zero at first


@dataclass(frozen=True, kw_only=True)
class Initialisation:
    """Steps up the gradient, with a length that falls along a cosine to nothing.

    Attributes:
        start: Gives the first images.
        reach: The first step's length, in budgets.
        width: The ball is so many times as wide at first, and shrinks. A robust model is flat within its budget, and
            shows the way only beyond it.
        smooth: Step along an average of the past gradients, rather than add half of the last step.
        approach: The share of the steps during which it may be outside the ball.
    """

    name: str
    start: Callable[[Tensor, LpBall, Context], Tensor]
    reach: float
    width: float = 1.0
    smooth: bool = False
    approach: float = 0.5

    def advance(self, now: Position, threat: LpBall, step: int, steps: int) -> tuple[Tensor, Tensor]:
        """Return the next images, and the memory that comes with them."""
        length = self.reach * threat.eps * _falling(step / steps)
        ahead = max(0.0, 1 - (step + 1) / (self.approach * steps))
        ball = threat.with_eps(threat.eps * (1 + (self.width - 1) * ahead))
        if self.smooth:
            average = _UNIT_L2.direction(now.gradient).add_(now.memory, alpha=_AVERAGE_KEPT)
            return _project(now.images.add(threat.direction(average), alpha=length), now.x, ball), average
        moved = now.images.add(threat.direction(now.gradient), alpha=length).add_(now.memory, alpha=_STEP_KEPT)
        images = _project(moved, now.x, ball)
        return images, images - now.images


@dataclass(frozen=True, kw_only=True)
class Homing(Initialisation):
    """Finds a failure far outside the ball, and walks home along the boundary before it climbs like the others.

    Each step gives back a share of the change, and regains the boundary by the shortest way on the model's tangent.
    What does not help fades, so under L2 it ends with a few large changes, which no climb from inside finds.
    """

    def advance(self, now: Position, threat: LpBall, step: int, steps: int) -> tuple[Tensor, Tensor]:
        if step + 1 >= self.approach * steps:
            return super().advance(now, threat, step, steps)
        if step < _STEPS_OUT:
            far = _far_ball(threat)
            return far.step(now.images, now.gradient, far.eps / 2, around=now.x), now.memory
        pull = torch.where(now.wrong, _PULL_WHEN_WRONG, _PULL_WHEN_RIGHT) * _falling(step / steps)
        nearer = now.images.lerp(now.x, per_image(pull))
        direction = threat.direction(now.gradient)
        missing = dot(now.gradient, now.images - nearer) - now.lead
        change = on_ray(nearer, direction, length_to_gain(nearer, direction, now.gradient, missing)) - nearer
        scale = (threat.eps / threat.size(change).clamp_min(_TINY)).clamp_max(_OVERSHOOT)
        return on_ray(nearer, change, scale), now.memory


def _falling(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _project(images: Tensor, x: Tensor, ball: LpBall) -> Tensor:
    """Project, and under L2 give to the other values the length that the pixel range takes from some."""
    if ball.pixel_bound is not None:
        return ball.project(images, x)
    change = images - x
    scale = (ball.eps / ball.size(change).clamp_min(_TINY)).clamp_max(1)
    for _ in range(_REFINEMENTS):
        size = ball.size(on_ray(x, change, scale) - x)
        scale = (scale * ball.eps / size.clamp_min(_TINY)).clamp_max(1)
    return on_ray(x, change, scale)


def _far_ball(threat: LpBall) -> LinfBall:
    return LinfBall(_FAR_UNDER_L2 if threat.pixel_bound is None else _FAR * threat.pixel_bound)


def _at_the_image(x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    return x


def _near_the_image(x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    """On some models every start far from the image lies on one plateau."""
    return threat.step(x, ctx.noise(torch.randn, x.shape, "near"), _NEAR * threat.eps, around=x)


def _at_a_corner(x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    return threat.step(x, ctx.noise(torch.randn, x.shape, "corner"), threat.eps, around=x)


def _at_blocks(x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    """Fine noise averages out in a model's first layers, and blocks do not."""
    blocks = ctx.noise(torch.randn, (*x.shape[:2], _BLOCKS, _BLOCKS), "blocks")
    return threat.step(x, F.interpolate(blocks, x.shape[2:]), threat.eps, around=x)


def _far_away(x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    draws = 2 * ctx.noise(torch.rand, x.shape, "far") - 1
    signs = torch.where(draws.abs() < _SCATTERED_SHARE, draws.sign(), 0)
    return x.add(signs, alpha=_far_ball(threat).eps).clamp_(0, 1)


DIRECT = Initialisation(name="direct", start=_at_the_image, reach=1.5)  # exact on a linear model under L∞
SHRINKING = Initialisation(name="shrinking", start=_at_blocks, reach=2.0, width=2.0)
NEARBY = Initialisation(name="nearby", start=_near_the_image, reach=2.0, width=2.0)
LEAPING = Initialisation(name="leaping", start=_at_a_corner, reach=4.0, width=4.0)
SMOOTH = Initialisation(name="smooth", start=_at_blocks, reach=1.0, width=1.5, smooth=True)
RESTART = Initialisation(name="restart", start=_at_a_corner, reach=1.5)
HOMING = Homing(name="homing", start=_far_away, reach=1.0, approach=0.7)
