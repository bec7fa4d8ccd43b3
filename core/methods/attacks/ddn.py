"""Decoupled direction and norm."""

import math

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Classifier, Context, LpBall, register
from faultlens.core.engine.balls import L2Ball
from faultlens.core.engine.pixels import per_image, to_levels
from faultlens.core.methods.attacks.minimal import ClosestSuccesses, Minimal

_L2 = L2Ball(1.0)
_LAST_STEP = 0.01  # its length falls from 1 to this, along a cosine
_SHRINK = 0.95
_GROW = 1.05


@register
class DDN(Minimal):
    """Seeks the smallest L2 change, with no fixed budget: it shrinks its radius while it wins. The fast way."""

    name = "ddn"
    title = "DDN"
    paper = "Rony et al., Decoupling Direction and Norm"
    steps: int = option(100, low=1, help="Gradient steps per image.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        closest = ClosestSuccesses(x)
        images = x
        radius = torch.ones(len(x), device=x.device)
        for step in range(self.steps):
            ctx.check()
            logits, gradient = goal.gradient(model, images, ctx)
            met = goal.met(logits)
            closest.offer(images, met)
            length = _LAST_STEP + (1 - _LAST_STEP) * (1 + math.cos(math.pi * step / self.steps)) / 2
            radius = radius * torch.where(met, _SHRINK, _GROW)
            change = per_image(radius) * _L2.direction(images - x + length * _L2.direction(gradient))
            images = to_levels((x + change).clamp(0, 1))
        closest.offer(images, goal.met(model.logits(images)))
        return threat.project(closest.images, x)
