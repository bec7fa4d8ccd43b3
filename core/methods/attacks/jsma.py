"""The Jacobian-based saliency map attack."""

import math

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.base.presets import DRTEST_LEVELS, PaperSettings, paper_settings
from faultlens.core.engine import Classifier, Context, LpBall, register
from faultlens.core.engine.balls import L0Ball
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.losses import rival_logits
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.transfers import may_wait
from faultlens.core.methods.attacks.minimal import Minimal

_DRTEST_GAMMAS = (0.09, 0.1, 0.11)  # at each level


@register
class JSMA(Minimal):
    """Turns up two pixel values at a time until the runner-up class, or a target, wins. Few pixels, big changes.

    On probabilities the other classes' gradients sum to minus the target's, so the best pair is simply the two
    largest entries of one gradient: no Jacobian and no search over pairs.
    """

    name = "jsma"
    title = "JSMA"
    paper = "Papernot et al., The Limitations of Deep Learning in Adversarial Settings"
    gamma: float = option(0.1, low=0, high=1, help="The largest share of pixel values to change.")
    theta: float = option(1.0, low=0.001, high=1, help="How far each is turned up.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        return [
            paper_settings(level, family, gamma=gamma, spread=True)
            for family in ("mnist", "cifar10")
            for level, gamma in zip(DRTEST_LEVELS, _DRTEST_GAMMAS, strict=True)
        ]

    @property
    def own_threat(self) -> L0Ball:
        return L0Ball(self.gamma)

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.gamma * math.prod(shape) / 2

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        if not goal.towards:
            runner_up = rival_logits(model.logits(x), y).argmax(1)
            goal = Goal(runner_up, towards=True)
        result = x.clone()
        active = torch.arange(len(x), device=x.device)
        free = x.flatten(1) < 1
        going = torch.ones_like(active, dtype=torch.bool)  # for each of `active`
        for step in range(self.own_threat.most_values(x) // 2):
            ctx.check()
            images = result[active]
            logits, gradient = goal[active].gradient(model, images, ctx)
            gain, pair = gradient.flatten(1).masked_fill(~free[active], -torch.inf).topk(2)
            going = going & ~goal[active].met(logits) & (gain.sum(1) > 0)
            rise = torch.full_like(gain, self.theta)
            raised = images.flatten(1).scatter_add(1, pair, rise).view(images.shape)
            raised = threat.project(raised, x[active]) if threat.is_budget else raised.clamp(0, 1)
            result[active] = torch.where(per_image(going), raised, images)
            free[active] = free[active].scatter(1, pair, False)
            if may_wait(x.device, step):
                active = active[going]
                going = torch.ones_like(active, dtype=torch.bool)
                if len(active) == 0:
                    break
        return result
