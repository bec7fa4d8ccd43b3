"""A short search for each image's nearest failure. It is not registered: `evaluate` draws its curve with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from faultlens.core.engine import Attack, Classifier, Context, LpBall
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.losses import input_gradient, lead_of, margin, rival_logits, tolerance
from faultlens.core.engine.pixels import keep_where
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.methods.attacks.rays import length_to_gain, on_ray, slope_on_ray

_CLEAR = 0.1  # of the tolerance: a lead that counts as a failure. Nothing is stored, so it need not survive a move
_AIM = 0.2  # and the lead to aim for
_OVERSHOOT = 1.1  # until an image has a failure
_FIRST_TRUST = 2.0  # the factor by which a step may change the radius
_TRUST_GROWTH = 1.3  # its power after a step that stayed on one side of the boundary
_FIRST_TURN = 0.7  # how far a step may turn the direction, which has length 1


@dataclass(frozen=True, kw_only=True)
class Nearest(Attack):
    """Follows a ray from each image: Newton's method sets its length, and the gradient turns it.

    It takes its norm from the threat, and the budget only as a place to start. It is exact on a linear model.
    """

    name = "nearest"
    title = "Nearest failure"
    steps: int = 20
    rivals: int = 9  # the likeliest wrong classes, of which the one that looks nearest is pursued

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps + self.rivals

    def searched(self, model: Classifier, x: Tensor, ctx: Context) -> Classifier:
        return tuned_copy(model, x)  # never in 16 bits, since it ends on the very boundary

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        rival, direction, radius = self._nearest_rival(model, x, y, threat, ctx)
        radius = (_OVERSHOOT * radius).clamp_max(2 * threat.eps)
        best = x.clone()
        best_size = torch.full_like(radius, torch.inf)
        trust = torch.full_like(radius, _FIRST_TRUST)
        was_wrong = None
        for step in range(self.steps):
            ctx.check()
            images = on_ray(x, direction, radius)
            if step == self.steps - 1:
                logits = model.logits(images)
            else:
                logits, gradient = input_gradient(model, images, y, ctx, partial(lead_of, rival=rival))
            lead = margin(logits, y)
            wrong = lead > _CLEAR * tolerance(logits)
            size = threat.size(images - x)
            better = wrong & (size < best_size)
            keep_where(better, best, images)
            best_size = torch.where(better, size, best_size)
            if step == self.steps - 1:
                break

            if was_wrong is not None:  # stepping over the boundary is a reason for shorter steps
                trust = torch.where(wrong == was_wrong, trust**_TRUST_GROWTH, trust.sqrt()).clamp_max(_FIRST_TRUST)
            was_wrong = wrong
            wanted = radius + (_AIM * tolerance(logits) - lead) / slope_on_ray(x, direction, radius, gradient)
            wanted = torch.where(best_size.isinf(), _OVERSHOOT * wanted, wanted)
            radius = wanted.nan_to_num(0).clamp(radius / trust, radius * trust)
            turn = _FIRST_TURN * (1 + math.cos(math.pi * (step + 1) / self.steps)) / 2
            direction = _turned(direction, turn * threat.direction(gradient), threat)
        return best

    def _nearest_rival(
        self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rival [N] that would be nearest if the model were linear, and the way and the length to it."""
        count = min(self.rivals, len(model.info.classes) - 1)
        rivals = rival_logits(model.logits(x), y).topk(count).indices
        nearest = rivals[:, 0]
        best_direction = torch.zeros_like(x)
        best_radius = torch.full((len(x),), threat.eps, device=x.device)
        best_size = torch.full_like(best_radius, torch.inf)
        for rival, logits, gradient in _towards_each(model, x, y, rivals, ctx):
            direction = threat.direction(gradient)
            needed = _AIM * tolerance(logits) - lead_of(logits, y, rival)
            radius = length_to_gain(x, direction, gradient, needed)
            size = threat.size(on_ray(x, direction, radius) - x)
            nearer = (size > 0) & (size < best_size)
            nearest = torch.where(nearer, rival, nearest)
            keep_where(nearer, best_direction, direction)
            best_radius = torch.where(nearer, radius, best_radius)
            best_size = torch.where(nearer, size, best_size)
        return nearest, best_direction, best_radius


def _towards_each(
    model: Classifier, x: Tensor, y: Tensor, rivals: Tensor, ctx: Context
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each column of `rivals` [N, R], with the logits and the gradient of its lead. Several may share a call."""
    for some in rivals.T.split(cost.copies_for_free(model, x, ctx)):
        ctx.check()
        images, labels = x.repeat(len(some), 1, 1, 1), y.repeat(len(some))
        logits, gradients = input_gradient(model, images, labels, ctx, partial(lead_of, rival=some.flatten()))
        yield from zip(some, logits.split(len(x)), gradients.split(len(x)), strict=True)


def _turned(direction: Tensor, turn: Tensor, threat: LpBall) -> Tensor:
    if threat.pixel_bound is None:
        return threat.direction(direction + turn)
    return (direction + turn).clamp_(-1, 1)
