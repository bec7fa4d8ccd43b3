"""Projected gradient descent."""

import torch
from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.context import Context
from faultlens.core.engine.goal import Goal
from faultlens.core.engine.kinds import Attack
from faultlens.core.engine.registry import register
from faultlens.core.engine.threat import Threat, per_image


@register
class PGD(Attack):
    """Many small gradient steps within a fixed budget, from a random start. The standard test of robustness.

    It returns the last misclassified iterate, or the last one if none was. RobOT's pools keep the last iterate
    whatever it is, which would lose the failures that a later step undoes.
    """

    name, title, paper = "pgd", "PGD", "Madry et al., Towards Deep Learning Models Resistant to Adversarial Attacks"
    steps: int = option(40, low=1, help="Gradient steps per image.")
    reach: float = option(2.5, low=0.01, help="Length of all steps together, in units of the budget.")
    restarts: int = option(1, low=1, help="Tries per image, each from a new random start.")
    random_start: bool = option(True, help="Start from a random point of the ball. Without it, this is BIM.")
    early_stop: bool = option(False, help="Leave an image as soon as it is broken: faster, with milder cases.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps * self.restarts

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: Threat, ctx: Context) -> Tensor:
        best, goal = x.clone(), self.goal(model, y, ctx)
        settled = torch.zeros_like(y, dtype=torch.bool)
        for restart in range(self.restarts):
            start = threat.random_start(x, ctx.child(restart)) if self.random_start else x
            left = (~settled).nonzero()[:, 0] if restart else torch.arange(len(x), device=x.device)
            if len(left):
                best[left], settled[left] = self._climb(model, start[left], x[left], goal[left], threat, ctx)
        return best

    def _climb(
        self, model: Classifier, start: Tensor, x: Tensor, goal: Goal, threat: Threat, ctx: Context
    ) -> tuple[Tensor, Tensor]:
        """Return each image's result, and whether it is misclassified."""
        length = self.reach * threat.eps / self.steps
        best, found = start.clone(), torch.zeros_like(goal.classes, dtype=torch.bool)
        active, current = torch.arange(len(x), device=x.device), start
        for step in range(self.steps + 1):
            ctx.check()
            if step == self.steps:
                logits, gradient = model.verdict(current), current
            else:
                logits, gradient = goal.gradient(model, current, ctx)
            wrong = ~(goal.lead(logits) < 0)  # a tie or NaN may be a failure too
            best[active] = torch.where(per_image(wrong | ~found[active]), current, best[active])
            found[active] |= wrong
            if step == self.steps:
                break
            current = threat.step(current, gradient, length, around=x)
            if self.early_stop:
                going = (~goal.met(logits)).nonzero()[:, 0]
                if len(going) == 0:
                    break
                active, current, x, goal = active[going], current[going], x[going], goal[going]
        return best, found
