"""An attack on gradients estimated from queries."""

import math

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Attack, Classifier, Context, LpBall, register
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.losses import rival_logits
from faultlens.core.engine.pixels import per_image

_RIVALS = 9
_MIN_PROBE = 8 / 255
_PASSES_PER_CELL = 0.9  # two queries, without a backward pass
# Step lengths in units of the budget: across the whole ball, and a short one that shrinks with each round.
_LONG_STEP = 2.0
_SHORT_STEP = 0.5


@register
class Secant(Attack):
    """Measures slopes by querying, with steps too large for rounding to hide, within a fixed budget.

    It is for models that give no gradients. Each cell of a grid is moved up and down, and the change in the logits
    stands in for the gradient. It is exact on a linear model with at most `cells` values.
    """

    name = "secant"
    title = "Secant"
    needs_gradients = False
    steps: int = option(3, low=1, help="Rounds of measuring and stepping.")
    cells: int = option(1024, low=1, help="The most cells to cut an image into. Each takes two queries a round.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps * min(self.cells, math.prod(shape)) * _PASSES_PER_CELL

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        cell = self._grid(x)
        logits = model.logits(x)
        if goal.towards:
            rivals = goal.classes[:, None]
        else:
            rivals = rival_logits(logits, y).topk(min(_RIVALS, logits.shape[1] - 1)).indices
        classes = torch.cat([y[:, None], rivals], 1)
        best = x.clone()
        lead = goal.lead(logits)
        left = torch.arange(len(x), device=x.device)
        for step in range(self.steps):
            slopes = _slopes(model, best[left], cell, classes[left], threat, ctx)
            best[left], lead[left] = _best_step(
                model, best[left], lead[left], x[left], slopes, cell, goal[left], step, threat
            )
            met = goal[left].met(model.logits(best[left]))
            left = left[~met]
            if len(left) == 0:
                break
        return best

    def _grid(self, x: Tensor) -> Tensor:
        """Return the number of the cell that each value [C, H, W] is in."""
        channels, height, width = x.shape[1:]
        scale = min(1.0, math.sqrt(self.cells / (channels * height * width)))
        rows = max(1, int(height * scale))
        columns = max(1, int(width * scale))
        channel = torch.arange(channels, device=x.device)
        row = torch.arange(height, device=x.device) * rows // height
        column = torch.arange(width, device=x.device) * columns // width
        return (channel[:, None, None] * rows + row[:, None]) * columns + column


def _slopes(model: Classifier, x: Tensor, cell: Tensor, classes: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    """Return [N, rivals, cells]: what raising each cell adds to each rival's lead over the first of `classes`."""
    probe = max(_MIN_PROBE, threat.pixel_bound or 0.0)
    count = int(cell.max()) + 1
    found = []
    for pairs in torch.arange(len(x) * count, device=x.device).split(ctx.batch_size):
        ctx.check()
        image = pairs // count
        inside = cell == per_image(pairs % count)
        up = (x[image] + probe * inside).clamp(0, 1)
        down = (x[image] - probe * inside).clamp(0, 1)
        rise = (model.logits(up) - model.logits(down)).gather(1, classes[image])
        found.append((rise[:, 1:] - rise[:, :1]) / (up - down).flatten(1).sum(1, keepdim=True))
    return torch.cat(found).view(len(x), count, -1).transpose(1, 2).nan_to_num(0, 0, 0)


def _best_step(
    model: Classifier,
    start: Tensor,
    lead: Tensor,
    x: Tensor,
    slopes: Tensor,
    cell: Tensor,
    goal: Goal,
    step: int,
    threat: LpBall,
) -> tuple[Tensor, Tensor]:
    """Try two steps along each rival's slopes. Return the image that leads most, which may be `start`, and its lead."""
    best = start
    for slope in slopes.unbind(1):
        for length in (_LONG_STEP, _SHORT_STEP / (step + 1)):
            tried = threat.step(start, slope[:, cell], length * threat.eps, around=x)
            found = goal.lead(model.logits(tried))
            best = torch.where(per_image(found > lead), tried, best)
            lead = torch.fmax(found, lead)
    return best, lead
