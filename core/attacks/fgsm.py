"""The fast gradient sign method."""

from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.kinds import Attack
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context


@register
class FGSM(Attack):
    """One gradient step that spends the whole budget. Fast but weak: it misses failures that PGD finds."""

    name, title, paper = "fgsm", "FGSM", "Goodfellow et al., Explaining and Harnessing Adversarial Examples"
    caveat = "FGSM takes a single step and misses failures. What it leaves unbroken is not robust: try PGD."
    random_start: bool = option(False, help="Step from a random point of the ball, as RobOT does.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return 1

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        start = threat.random_start(x, ctx) if self.random_start else x
        _, gradient = self.goal(model, y, ctx).gradient(model, start, ctx)
        return threat.step(start, gradient, threat.eps, around=x)
