"""The Square attack."""

import math

import torch
from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.kinds import Attack
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.runtime.context import Context

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000)
_DRAWN_AT_ONCE, _SWEEP = 500, 10  # queries


@register
class Square(Attack):
    """Tries random squares within a fixed budget, and keeps those that help. It needs no gradients.

    Its L2 form is simpler than the paper's: a flat square is added to the change, which is then scaled to the budget.
    """

    name, title, paper = "square", "Square", "Andriushchenko et al., Square Attack"
    needs_gradients = False
    queries: int = option(5000, low=1, help="Squares to try per image.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.queries * 0.45

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal, (count, channels, height, width) = self.goal(model, y, ctx), x.shape
        stripes = (ctx.noise(torch.rand, (count, channels, 1, width), "stripes") - 0.5).expand(x.shape)
        result = threat.project(x + threat.eps * threat.direction(stripes.sign()), x)
        logits = model.logits(result)
        lead, met = goal.lead(logits).nan_to_num(-torch.inf), goal.met(logits)
        for first in range(0, self.queries, _SWEEP):
            ctx.check()
            if first % _DRAWN_AT_ONCE == 0:
                draws = ctx.noise(torch.rand, (count, _DRAWN_AT_ONCE, 2 + channels), "squares", first)
            if len(active := (~met).nonzero()[:, 0]) == 0:
                break
            seeds, images, best, done, aim = x[active], result[active], lead[active], met[active], goal[active]
            for query in range(first, min(first + _SWEEP, self.queries)):
                share = 0.8 / 2 ** sum(query * 5000 / self.queries >= mark for mark in _HALVINGS)
                side = min(max(1, round(math.sqrt(share * height * width))), height, width)
                tried = _with_square(images, seeds, draws[active, query % _DRAWN_AT_ONCE], side, threat)
                logits = model.logits(tried)
                better = (aim.lead(logits) > best) & ~done
                images = torch.where(per_image(better), tried, images)
                best = torch.where(better, aim.lead(logits), best)
                done = done | (better & aim.met(logits))
            result[active], lead[active], met[active] = images, best, done
        return result


def _with_square(images: Tensor, seeds: Tensor, draw: Tensor, side: int, threat: LpBall) -> Tensor:
    """Return the images with one square each. `draw` [N, 2 + C] gives its place and its sign in each channel."""
    _, channels, height, width = images.shape
    down = torch.arange(height, device=images.device)[:, None] - per_image((draw[:, 0] * (height - side + 1)).long())
    across = torch.arange(width, device=images.device) - per_image((draw[:, 1] * (width - side + 1)).long())
    inside = ((down >= 0) & (down < side)) & ((across >= 0) & (across < side))
    signs = torch.where(draw[:, 2:, None, None] < 0.5, -threat.eps, threat.eps)
    if threat.pixel_bound is None:
        height_of_square = max(0.15, side / math.sqrt(height * width)) / (side * math.sqrt(channels))
        change = images - seeds + inside * signs * height_of_square
        return threat.project(seeds + threat.eps * threat.direction(change), seeds)
    tried = torch.where(inside, (seeds + signs).clamp_(0, 1), images)
    unchanged = (tried - images).flatten(1).abs().amax(1) < 1e-6  # the query would be wasted
    return torch.where(inside & per_image(unchanged), (seeds - signs).clamp_(0, 1), tried)
