"""The Square attack."""

import itertools
import math
from bisect import bisect_right
from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Attack, Classifier, Context, LpBall, register
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.transfers import may_wait, to_device

# The paper's schedule: the share of the image that a square covers halves at these of so many queries.
_FIRST_SHARE = 0.8
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000)
_SCHEDULED_QUERIES = 5000

_DRAWN_AT_ONCE = 500  # queries
_SWEEP = 10  # queries, after which the broken images are left
_MIN_AHEAD = 4  # queries of one image in a call
_MAX_AHEAD = 32
_PASSES_PER_QUERY = 0.45
_MIN_L2_SHARE = 0.15  # of the budget, that one square adds
_NO_CHANGE = 1e-6


@register
class Square(Attack):
    """Tries random squares within a fixed budget, and keeps those that help. It needs no gradients.

    Its L2 form is simpler than the paper's: a flat square is added to the change, which is then scaled to the budget.
    Most squares do not help. So where a call has room, the next ones are tried beside each, to the same result.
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
        start = threat.project(x + threat.eps * threat.direction(stripes.sign()), x)
        logits = model.logits(start)
        search = _Search(x, goal, start, goal.lead(logits).nan_to_num(-torch.inf), goal.met(logits))
        for first in range(0, self.queries, _DRAWN_AT_ONCE):
            draws = ctx.noise(torch.rand, (count, _DRAWN_AT_ONCE, 2 + channels), "squares", first)
            queries = range(first, min(first + _DRAWN_AT_ONCE, self.queries))
            sides = [self._side(query, height, width) for query in queries]
            for done in range(0, len(sides), _SWEEP):
                ctx.check()
                active = (~search.met).nonzero()[:, 0]
                if len(active) == 0:
                    return search.images
                part = search[active]
                ahead = min(_MAX_AHEAD, cost.copies_for_free(model, part.images, ctx))
                if ahead >= _MIN_AHEAD:
                    part.try_ahead(model, draws[active, done:], sides[done:], ahead, threat, ctx)
                    search[active] = part
                    break
                for query in range(done, min(done + _SWEEP, len(sides))):
                    part.try_one(model, draws[active, query], sides[query], threat)
                search[active] = part
        return search.images

    def _side(self, query: int, height: int, width: int) -> int:
        halvings = bisect_right(_HALVINGS, query * _SCHEDULED_QUERIES / self.queries)
        share = _FIRST_SHARE / 2**halvings
        side = max(1, round(math.sqrt(share * height * width)))
        return min(side, height, width)


@dataclass
class _Search:
    """Each field has a row for each image."""

    seeds: Tensor
    goal: Goal
    images: Tensor
    lead: Tensor
    met: Tensor

    def __getitem__(self, rows: Tensor) -> "_Search":
        return _Search(**{name: values[rows] for name, values in vars(self).items()})

    def __setitem__(self, rows: Tensor, part: "_Search") -> None:
        self.images[rows] = part.images
        self.lead[rows] = part.lead
        self.met[rows] = part.met

    def try_one(self, model: Classifier, draws: Tensor, side: int, threat: LpBall) -> None:
        tried = _with_square(self.images, self.seeds, draws, side, threat)
        self._keep_if_better(tried, model.logits(tried), ~self.met)

    def try_ahead(
        self, model: Classifier, draws: Tensor, sides: list[int], ahead: int, threat: LpBall, ctx: Context
    ) -> None:
        """Make all these queries, `ahead` in each call. An image takes the first that helps, and goes on after it."""
        device = self.images.device
        rows = torch.arange(len(self.images), device=device)
        offsets = torch.arange(ahead, device=device)
        copies = rows[:, None].expand(-1, ahead).flatten()
        seeds = self.seeds[copies]
        goal = self.goal[copies]
        side_of = to_device(torch.tensor(sides), device)
        last = len(sides) - 1
        following = torch.zeros_like(rows)  # each image's next query
        for step in itertools.count():
            ctx.check()
            queries = (following[:, None] + offsets).clamp_max(last).flatten()
            tried = _with_square(self.images[copies], seeds, draws[copies, queries], side_of[queries], threat)
            logits = model.logits(tried)
            helps = goal.lead(logits).view(-1, ahead) > self.lead[:, None]
            first = torch.where(helps, offsets, ahead - 1).amin(1)
            chosen = rows * ahead + first
            self._keep_if_better(tried[chosen], logits[chosen], ~self.met & (following <= last))
            following = following + first + 1
            if may_wait(device, step) and (self.met | (following > last)).all():
                return

    def _keep_if_better(self, tried: Tensor, logits: Tensor, is_open: Tensor) -> None:
        lead = self.goal.lead(logits)
        better = (lead > self.lead) & is_open
        self.images = torch.where(per_image(better), tried, self.images)
        self.lead = torch.where(better, lead, self.lead)
        self.met = self.met | (better & self.goal.met(logits))


def _with_square(images: Tensor, seeds: Tensor, draw: Tensor, side: int | Tensor, threat: LpBall) -> Tensor:
    """Return the images with one square each. `draw` [N, 2 + C] gives its place and its sign in each channel."""
    _, channels, height, width = images.shape
    side = per_image(side) if isinstance(side, Tensor) else side
    top = (per_image(draw[:, 0]) * (height + 1 - side)).long()
    left = (per_image(draw[:, 1]) * (width + 1 - side)).long()
    down = torch.arange(height, device=images.device)[:, None] - top
    across = torch.arange(width, device=images.device) - left
    inside = ((down >= 0) & (down < side)) & ((across >= 0) & (across < side))
    signs = torch.where(draw[:, 2:, None, None] < 0.5, -threat.eps, threat.eps)
    if threat.pixel_bound is None:
        sides = torch.ones_like(top) * side
        height_of_square = (sides / math.sqrt(height * width)).clamp_min(_MIN_L2_SHARE) / (sides * math.sqrt(channels))
        change = images - seeds + inside * signs * height_of_square
        return threat.project(seeds + threat.eps * threat.direction(change), seeds)
    tried = torch.where(inside, (seeds + signs).clamp_(0, 1), images)
    unchanged = (tried - images).flatten(1).abs().amax(1) < _NO_CHANGE  # the query would be wasted
    return torch.where(inside & per_image(unchanged), (seeds - signs).clamp_(0, 1), tried)
