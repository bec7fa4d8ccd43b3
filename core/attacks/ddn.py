"""Decoupled direction and norm."""

import math

import torch
from torch import Tensor

from faultlens.core.attacks.minimal import Closest, Minimal
from faultlens.core.base.method import option
from faultlens.core.engine.balls import (
    L2Ball,
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import LEVELS, per_image
from faultlens.core.engine.runtime.context import Context

_L2 = L2Ball(1.0)


@register
class DDN(Minimal):
    """Seeks the smallest L2 change, with no fixed budget: it shrinks its radius while it wins. The fast way."""

    name, title, paper = "ddn", "DDN", "Rony et al., Decoupling Direction and Norm"
    steps: int = option(100, low=1, help="Gradient steps per image.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal, closest = self.goal(model, y, ctx), Closest(x)
        images, radius = x, torch.ones(len(x), device=x.device)
        for step in range(self.steps):
            ctx.check()
            logits, gradient = goal.gradient(model, images, ctx)
            met = goal.met(logits)
            closest.offer(images, met)
            length = 0.01 + 0.99 * (1 + math.cos(math.pi * step / self.steps)) / 2
            radius = radius * torch.where(met, 0.95, 1.05)
            change = per_image(radius) * _L2.direction(images - x + length * _L2.direction(gradient))
            images = ((x + change).clamp(0, 1) * LEVELS).round() / LEVELS
        closest.offer(images, goal.met(model.logits(images)))
        return threat.project(closest.images, x)
