"""The Square attack."""

import math
from bisect import bisect_right

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Attack, Classifier, Context, LpBall, register
from faultlens.core.engine.pixels import per_image

# The paper's schedule: the share of the image that a square covers halves at these of so many queries.
_FIRST_SHARE = 0.8
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000)
_SCHEDULED_QUERIES = 5000

_DRAWN_AT_ONCE = 500  # queries
_SWEEP = 10  # queries, after which the broken images are left
_PASSES_PER_QUERY = 0.45
_MIN_L2_SHARE = 0.15  # of the budget, that one square adds
_NO_CHANGE = 1e-6


@register
class Square(Attack):
    """Tries random squares within a fixed budget, and keeps those that help. It needs no gradients.

    Its L2 form is simpler than the paper's: a flat square is added to the change, which is then scaled to the budget.
    """

    name = "square"
    title = "Square"
    paper = "Andriushchenko et al., Square Attack"
    needs_gradients = False
    queries: int = option(5000, low=1, help="Squares to try per image.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.queries * _PASSES_PER_QUERY

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        count, channels, height, width = x.shape
        stripes = (ctx.noise(torch.rand, (count, channels, 1, width), "stripes") - 0.5).expand(x.shape)
        result = threat.project(x + threat.eps * threat.direction(stripes.sign()), x)
        logits = model.logits(result)
        lead = goal.lead(logits).nan_to_num(-torch.inf)
        met = goal.met(logits)
        for first in range(0, self.queries, _SWEEP):
            ctx.check()
            if first % _DRAWN_AT_ONCE == 0:
                draws = ctx.noise(torch.rand, (count, _DRAWN_AT_ONCE, 2 + channels), "squares", first)
            active = (~met).nonzero()[:, 0]
            if len(active) == 0:
                break
            seeds = x[active]
            images = result[active]
            best = lead[active]
            done = met[active]
            aim = goal[active]
            for query in range(first, min(first + _SWEEP, self.queries)):
                side = self._side(query, height, width)
                tried = _with_square(images, seeds, draws[active, query % _DRAWN_AT_ONCE], side, threat)
                logits = model.logits(tried)
                tried_lead = aim.lead(logits)
                better = (tried_lead > best) & ~done
                images = torch.where(per_image(better), tried, images)
                best = torch.where(better, tried_lead, best)
                done = done | (better & aim.met(logits))
            result[active] = images
            lead[active] = best
            met[active] = done
        return result

    def _side(self, query: int, height: int, width: int) -> int:
        halvings = bisect_right(_HALVINGS, query * _SCHEDULED_QUERIES / self.queries)
        share = _FIRST_SHARE / 2**halvings
        side = max(1, round(math.sqrt(share * height * width)))
        return min(side, height, width)


def _with_square(images: Tensor, seeds: Tensor, draw: Tensor, side: int, threat: LpBall) -> Tensor:
    """Return the images with one square each. `draw` [N, 2 + C] gives its place and its sign in each channel."""
    _, channels, height, width = images.shape
    top = (draw[:, 0] * (height - side + 1)).long()
    left = (draw[:, 1] * (width - side + 1)).long()
    down = torch.arange(height, device=images.device)[:, None] - per_image(top)
    across = torch.arange(width, device=images.device) - per_image(left)
    inside = ((down >= 0) & (down < side)) & ((across >= 0) & (across < side))
    signs = torch.where(draw[:, 2:, None, None] < 0.5, -threat.eps, threat.eps)
    if threat.pixel_bound is None:
        height_of_square = max(_MIN_L2_SHARE, side / math.sqrt(height * width)) / (side * math.sqrt(channels))
        change = images - seeds + inside * signs * height_of_square
        return threat.project(seeds + threat.eps * threat.direction(change), seeds)
    tried = torch.where(inside, (seeds + signs).clamp_(0, 1), images)
    unchanged = (tried - images).flatten(1).abs().amax(1) < _NO_CHANGE  # the query would be wasted
    return torch.where(inside & per_image(unchanged), (seeds - signs).clamp_(0, 1), tried)
