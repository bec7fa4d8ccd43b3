"""Random noise. It is not registered, because it is a control for lessons and studies and tests nothing."""

import torch
from torch import Tensor

from faultlens.core.engine import Attack, Classifier, Context, LpBall


class Noise(Attack):
    """A change of the whole budget in a random direction: the control for every attack."""

    name = "noise"
    title = "Noise"

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        return threat.step(x, ctx.noise(torch.randn, x.shape, "noise"), threat.eps, around=x)
