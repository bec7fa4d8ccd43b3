"""The smallest change found to break each image, and what follows from it: the median, and the budget curve."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from faultlens.core.base import rate
from faultlens.core.engine import Classifier, Context, Generator, LpBall, Samples, Threat
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.evaluation.ensemble import EnsembleResult, Stages
from faultlens.core.methods.attacks.apgd import APGD
from faultlens.core.methods.attacks.nearest import Nearest
from faultlens.core.methods.attacks.secant import Secant

# The curve's budgets, as multiples of the given one.
_BELOW = (0.75, 0.5, 0.25, 0.125)
_ABOVE = (1.5, 2.0)
_MAX_HALVINGS = 16
_HOLDS = 0.9  # the curve goes on down until this share of the right images stay correct
_BISECTIONS = 4  # of the two budgets between which the median lies
_WITH_GRADIENTS: Stages = {"apgd-ce": APGD(steps=10), "apgd-margin": APGD(loss="margin", steps=3, rivals=2)}
_WITHOUT_GRADIENTS: Stages = {Secant.name: Secant(steps=1)}


def search_for(model: Classifier, x: Tensor) -> Nearest:
    """Return as long a search as suits the model's size."""
    size = cost.operations(model, x)
    if size < cost.SMALL:
        return Nearest(steps=20, rivals=9)
    if size < cost.MEDIUM:
        return Nearest(steps=10, rivals=3)
    return Nearest(steps=4, rivals=1)


def smallest_changes(
    model: Classifier,
    result: EnsembleResult,
    samples: Samples,
    threat: LpBall,
    ctx: Context,
    sink: driver.FailureSink | None,
) -> Tensor:
    """Return the size [N] of the smallest change found to break each image: 0 if it was wrong, and inf for none.

    A failure that turns up within the budget, on an image that `result` had as robust, is added to `result`.
    """
    sizes = torch.full((len(samples),), torch.inf, dtype=torch.double)
    if result.gradients:
        nearest = search_for(model, samples.first(ctx.device))
        sizes[result.right] = _sizes_found(model, nearest, samples.take(result.right), threat, ctx)
        if (missed := result.alive & (sizes <= threat.eps)).any():
            result.attack(
                model, {nearest.name: nearest}, samples, threat, ctx.without_progress().within(None), sink, missed
            )
    unplaced = result.broken & (sizes > threat.eps)
    sizes[unplaced] = threat.eps
    sizes[result.alive] = sizes[result.alive].clamp_min(math.nextafter(threat.eps, math.inf))
    sizes[~result.right] = 0

    stages = _WITH_GRADIENTS if result.gradients else _WITHOUT_GRADIENTS
    ladder = _Ladder(model, samples, threat, ctx.without_progress(), stages, sizes, result.right)
    ladder.descend(unplaced)
    if not result.gradients:
        ladder.climb(result.alive)
        ladder.narrow_median()
    return sizes


def median_change(sizes: Tensor, right: Tensor) -> float | None:
    """Return the least budget that breaks half of the correctly classified images, or None if none was found."""
    median = float(sizes[right].median())
    return median if math.isfinite(median) else None


def budget_curve(sizes: Tensor, right: Tensor, threat: LpBall) -> list[dict[str, object]]:
    """Return accuracy at other budgets, down to where the model holds."""
    budgets = {0.0, *(scale * threat.eps for scale in (*_BELOW, 1)), *_larger_budgets(threat)}
    eps = _BELOW[-1] * threat.eps
    for _ in range(_MAX_HALVINGS):
        if _holds(sizes, right, eps):
            break
        eps /= 2
        budgets.add(eps)
    return [
        {"eps": eps, "headline": eps == threat.eps, **rate(int((sizes > eps).sum()), len(sizes))}
        for eps in sorted(budgets)
    ]


def _holds(sizes: Tensor, right: Tensor, eps: float) -> bool:
    return int((sizes > eps).sum()) >= _HOLDS * int(right.sum())


def _larger_budgets(threat: LpBall) -> list[float]:
    balls = [threat.with_eps(scale * threat.eps) for scale in _ABOVE]
    return [ball.eps for ball in balls if ball.pixel_bound is None or ball.pixel_bound <= 1]


def _sizes_found(model: Classifier, nearest: Nearest, samples: Samples, threat: LpBall, ctx: Context) -> Tensor:
    """Return the size of each change that the judge finds to be a failure, however large, and inf for the others."""
    anything = threat.with_eps(threat.diameter(samples.shape))
    outcome = driver.generate(model, _Measured(nearest, threat), samples, anything, ctx, known_right=True)
    ctx.check()
    sizes = torch.tensor([outcome.notes[image] for image in samples.ids], dtype=torch.double)
    return sizes.where(outcome.broken, torch.inf)


class _Measured(Generator):
    """Passes on what the search proposes from the budget `start`, and notes the size of each change."""

    def __init__(self, nearest: Nearest, start: LpBall) -> None:
        self._nearest = nearest
        self._start = start

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        for found in self._nearest.propose(model, seeds, self._start, ctx):
            sizes = self._start.size(found.images - found.seeds.x).tolist()
            yield replace(found, notes=dict(zip(found.seeds.ids, sizes, strict=True)))


@dataclass(frozen=True)
class _Ladder:
    """Lowers `sizes` by attacks at fixed budgets, for the images on which following a ray is of no use."""

    model: Classifier
    samples: Samples
    threat: LpBall
    ctx: Context
    stages: Stages
    sizes: Tensor
    right: Tensor

    def descend(self, failing: Tensor) -> None:
        for scale in _BELOW:
            failing = self._broken_at(scale * self.threat.eps, failing)
        eps = _BELOW[-1] * self.threat.eps
        for _ in range(_MAX_HALVINGS):
            if _holds(self.sizes, self.right, eps):
                break
            eps /= 2
            failing = self._broken_at(eps, failing)

    def climb(self, alive: Tensor) -> None:
        for eps in _larger_budgets(self.threat):
            alive = alive & ~self._broken_at(eps, alive)

    def narrow_median(self) -> None:
        high = median_change(self.sizes, self.right)
        if high is None:
            return
        # No two steps of the ladder are further apart than that, and what is within the budget has been settled.
        low = high / 2 if high <= self.threat.eps else self.threat.eps
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            self._broken_at(middle, (self.sizes > middle) & (self.sizes <= high))
            if float(self.sizes[self.right].median()) <= middle:
                high = middle
            else:
                low = middle

    def _broken_at(self, eps: float, chosen: Tensor) -> Tensor:
        step = EnsembleResult.of(chosen)
        if chosen.any():
            step.attack(self.model, self.stages, self.samples, self.threat.with_eps(eps), self.ctx.child(repr(eps)))
            self.ctx.check()
        self.sizes[step.broken] = eps
        return step.broken
