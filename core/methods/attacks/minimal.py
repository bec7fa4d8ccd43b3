"""What the attacks that seek the smallest change share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Attack, Classifier, Context, LpBall
from faultlens.core.engine.balls import Unbounded
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.pixels import keep_where


@dataclass(frozen=True, kw_only=True)
class Minimal(Attack):
    """An attack that needs no budget, since it seeks the smallest change that works."""

    spread: bool = option(False, help="Aim each image at a wrong class drawn for it, much as DRTest does.")

    @property
    def own_threat(self) -> LpBall:
        return Unbounded()

    def goal(self, model: Classifier, y: Tensor, ctx: Context) -> Goal:
        if not self.spread or self.target is not None:
            return super().goal(model, y, ctx)
        classes = len(model.info.classes)
        skipped = (ctx.noise(torch.rand, (len(y),), "target") * (classes - 1)).long()
        return Goal((y + 1 + skipped) % classes, towards=True)


class ClosestSuccesses:
    """Keeps each image's closest success in L2. Until there is one, that is the image itself: nothing found."""

    def __init__(self, x: Tensor) -> None:
        self.seeds = x
        self.images = x.clone()
        self.squared = torch.full((len(x),), torch.inf, device=x.device)

    def offer(self, images: Tensor, succeeded: Tensor) -> None:
        squared = (images - self.seeds).flatten(1).square_().sum(1)
        better = succeeded & (squared < self.squared)
        self.squared = torch.where(better, squared, self.squared)
        keep_where(better, self.images, images)
