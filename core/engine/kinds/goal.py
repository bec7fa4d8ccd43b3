"""What an attack is after: any wrong class, or a given one."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from faultlens.core.engine.losses import Model, input_gradient, largest_logit, log_odds, margin, tolerance
from faultlens.core.engine.runtime.context import Context

_SIZE_BITS = 4  # the leading bits of a batch size that may be set
_MAX_KEPT = 15 / 16  # of the rows


def worth_keeping(done: Tensor) -> Tensor | None:
    """Return the rows to go on with, or None while too few are `done` to pay for copying the others.

    A few done rows round the number up, to one of eight in each doubling: oneDNN keeps kernels for every batch size.
    """
    going = int((~done).sum())
    multiple = 1 << max(0, going.bit_length() - _SIZE_BITS)
    size = math.ceil(going / multiple) * multiple
    if size > len(done) * _MAX_KEPT:
        return None
    unfinished_first = done.byte().argsort(stable=True)
    return unfinished_first[:size]


@dataclass(frozen=True)
class Goal:
    classes: Tensor  # [N]: the true classes to leave, or the targets to reach
    towards: bool = False
    blur: float = 0.0  # for a search on rough logits: the share of the largest by which they may be off

    def __getitem__(self, rows: Tensor) -> "Goal":
        return replace(self, classes=self.classes[rows])

    def loss(self, logits: Tensor) -> Tensor:
        """Return what to raise [N]."""
        return -log_odds(logits, self.classes) if self.towards else log_odds(logits, self.classes)

    def lead(self, logits: Tensor) -> Tensor:
        """Return by how much of a logit the goal is met [N]; negative where it is not."""
        return -margin(logits, self.classes) if self.towards else margin(logits, self.classes)

    def met(self, logits: Tensor) -> Tensor:
        """Say where the goal is met by more than another batch size, layout or device could change."""
        least = self.blur * largest_logit(logits) if self.blur else tolerance(logits)
        return self.lead(logits) > least

    def gradient(self, model: Model, x: Tensor, ctx: Context) -> tuple[Tensor, Tensor]:
        """Return the logits at `x`, and the gradient of the loss."""
        return input_gradient(model, x, self.classes, ctx, lambda logits, _: self.loss(logits))
