"""The fast gradient sign method."""

from torch import Tensor

from faultlens.core.base import option
from faultlens.core.base.presets import DRTEST_LEVELS, ROBOT_EPS, PaperSettings, paper_settings
from faultlens.core.engine import Attack, Classifier, Context, LpBall, register

_DRTEST_EPS = {"mnist": (0.2, 0.3, 0.4), "cifar10": (0.01, 0.02, 0.03)}  # at each level


@register
class FGSM(Attack):
    """One gradient step that spends the whole budget. Fast but weak: it misses failures that PGD finds."""

    name = "fgsm"
    title = "FGSM"
    paper = "Goodfellow et al., Explaining and Harnessing Adversarial Examples"
    caveat = "FGSM takes a single step and misses failures. What it leaves unbroken is not robust: try PGD."
    random_start: bool = option(False, help="Step from a random point of the ball, as RobOT does.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        robot = [paper_settings("robot", family, eps, random_start=True) for family, eps in ROBOT_EPS.items()]
        drtest = [
            paper_settings(level, family, eps)
            for family, budgets in _DRTEST_EPS.items()
            for level, eps in zip(DRTEST_LEVELS, budgets, strict=True)
        ]
        return robot + drtest

    def passes(self, shape: tuple[int, ...]) -> float:
        return 1

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        start = threat.random_start(x, ctx) if self.random_start else x
        _, gradient = self.goal(model, y, ctx).gradient(model, start, ctx)
        return threat.step(start, gradient, threat.eps, around=x)
