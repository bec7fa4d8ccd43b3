"""Carlini and Wagner's L2 attack."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.base.presets import DRTEST_LEVELS, PaperSettings, paper_settings
from faultlens.core.engine import Classifier, Context, LpBall, register
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.losses import input_gradient, tolerance
from faultlens.core.engine.pixels import per_image
from faultlens.core.methods.attacks.minimal import ClosestSuccesses, Minimal

_BISECTIONS = 10
_CONSTANT_GROWTH = 10  # until a search succeeds
_INSIDE_TANH = 0.999999  # keeps black and white pixels finite in tanh space
# Adam's weights of the newest gradient and of its square, and its guard against dividing by zero.
_MEAN_WEIGHT = 0.1
_SQUARE_WEIGHT = 0.001
_ADAM_EPSILON = 1e-8
_DRTEST_CONSTANTS = {"mnist": (9.0, 10.0, 11.0), "cifar10": (0.1, 0.2, 0.3)}  # at each level


class _Bracket(NamedTuple):
    """Each image's next constant, between the highest that failed and the lowest that succeeded."""

    low: Tensor
    constant: Tensor
    high: Tensor

    def after(self, succeeded: Tensor) -> "_Bracket":
        low = torch.where(succeeded, self.low, self.constant)
        high = torch.where(succeeded, self.constant, self.high)
        return _Bracket(low, torch.where(high.isinf(), _CONSTANT_GROWTH * self.constant, (low + high) / 2), high)


@register
class CarliniWagner(Minimal):
    """Seeks the smallest L2 change by optimisation, with no fixed budget. Slow, and thorough.

    It minimises ‖δ‖² + c·max(κ - lead, 0) in tanh space. At the end the best change is shortened by bisection, which
    the paper does not do. Where a call has room, the constants that later searches may come to are tried beside the
    first, to the same result.
    """

    name = "cw"
    title = "C&W"
    paper = "Carlini and Wagner, Towards Evaluating the Robustness of Neural Networks"
    searches: int = option(5, low=1, help="Tries per image, each with a better constant.")
    steps: int = option(100, low=1, help="Adam steps per search.")
    rate: float = option(0.05, low=0, title="Learning rate", help="Adam's learning rate.")
    constant: float = option(1.0, low=0, help="The first weight of being wrong, against staying close.")
    confidence: float = option(0.0, low=0, help="By how much of a logit the wrong class must lead.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        covtesting = paper_settings("covtesting", constant=10.0, searches=1, steps=50, rate=0.1)
        drtest = [
            paper_settings(level, family, constant=constant, searches=1, steps=1000, rate=0.1, spread=True)
            for family, constants in _DRTEST_CONSTANTS.items()
            for level, constant in zip(DRTEST_LEVELS, constants, strict=True)
        ]
        return [covtesting, *drtest]

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.searches * self.steps

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        closest = ClosestSuccesses(x)
        constant = torch.full((len(x),), float(self.constant), device=x.device)
        bracket = _Bracket(torch.zeros_like(constant), constant, torch.full_like(constant, torch.inf))
        depth = (cost.copies_for_free(model, x, ctx) + 1).bit_length() - 1  # of the largest tree that fits
        for done in range(0, self.searches, depth):
            bracket = self._bisect(model, closest, goal, bracket, min(depth, self.searches - done), ctx)
        return threat.project(self._shortened(model, x, closest.images - x, goal, depth), x)

    def _bisect(
        self, model: Classifier, closest: ClosestSuccesses, goal: Goal, bracket: _Bracket, depth: int, ctx: Context
    ) -> _Bracket:
        """Make `depth` searches, as one search with every constant that they can lead to."""
        tree = [bracket]  # node n is followed by 2n + 1 after a failure, and by 2n + 2 after a success
        failed = torch.zeros_like(bracket.constant, dtype=torch.bool)
        for node in range(2 ** (depth - 1) - 1):
            tree += [tree[node].after(failed), tree[node].after(~failed)]
        rows = torch.arange(len(failed), device=failed.device)
        copies = rows.repeat(len(tree))
        found = ClosestSuccesses(closest.seeds[copies])
        ever_succeeded = self._search(model, found, goal[copies], torch.cat([one.constant for one in tree]), ctx)

        nodes = torch.zeros_like(rows)
        for _ in range(depth):
            taken = nodes * len(rows) + rows
            succeeded = ever_succeeded[taken]
            closest.offer(found.images[taken], succeeded)
            bracket = bracket.after(succeeded)
            nodes = 2 * nodes + 1 + succeeded
        return bracket

    def _search(
        self, model: Classifier, closest: ClosestSuccesses, goal: Goal, constant: Tensor, ctx: Context
    ) -> Tensor:
        """Run Adam once from the seeds, offer `closest` each iterate, and say where any succeeded."""

        def shortfall(logits: Tensor, _: Tensor) -> Tensor:
            wanted_lead = self.confidence + 2 * tolerance(logits.detach())
            return constant * (wanted_lead - goal.lead(logits)).clamp_min(0)

        x = closest.seeds
        w = torch.atanh((2 * x - 1) * _INSIDE_TANH)
        mean = torch.zeros_like(x)
        square = torch.zeros_like(x)
        ever_succeeded = torch.zeros_like(constant, dtype=torch.bool)
        for step in range(1, self.steps + 1):
            ctx.check()
            images = torch.sigmoid(2 * w)  # which is (tanh w + 1) / 2
            logits, gradient = input_gradient(model, images, goal.classes, ctx, shortfall)
            succeeded = self._succeeds(logits, goal)
            closest.offer(images, succeeded)
            ever_succeeded |= succeeded

            gradient = gradient.add(images - x, alpha=2)  # with that of ‖δ‖²
            gradient.mul_(images.addcmul(images, images, value=-1)).mul_(2)  # through the sigmoid, to w
            mean.lerp_(gradient, _MEAN_WEIGHT)
            square.lerp_(gradient.square_(), _SQUARE_WEIGHT)
            mean_correction = 1 - (1 - _MEAN_WEIGHT) ** step
            root_correction = math.sqrt(1 - (1 - _SQUARE_WEIGHT) ** step)
            root = square.sqrt().add_(_ADAM_EPSILON * root_correction)
            w.addcdiv_(mean, root, value=-self.rate * root_correction / mean_correction)
        return ever_succeeded

    def _shortened(self, model: Classifier, x: Tensor, change: Tensor, goal: Goal, most_depth: int) -> Tensor:
        """Return `x` with the least share of `change` that still succeeds. One call serves several bisections."""
        low = torch.zeros(len(x), device=x.device)
        rows = torch.arange(len(x), device=x.device)
        for done in range(0, _BISECTIONS, most_depth):
            depth = min(most_depth, _BISECTIONS - done)
            gap = 2.0 ** -(done + depth)
            shares = low + gap * torch.arange(1, 2**depth, device=x.device)[:, None]
            tried = (x + shares[..., None, None, None] * change).flatten(0, 1)
            succeeded = self._succeeds(model.logits(tried), goal[rows.repeat(len(shares))]).view(shares.shape)
            gaps = torch.zeros_like(rows)  # from `low` to the highest share that failed
            for level in reversed(range(depth)):
                middle = gaps + 2**level
                gaps = torch.where(succeeded[middle - 1, rows], gaps, middle)
            low = low + gap * gaps
        return x + per_image(low + 2.0**-_BISECTIONS) * change

    def _succeeds(self, logits: Tensor, goal: Goal) -> Tensor:
        return goal.lead(logits) > self.confidence + tolerance(logits)
