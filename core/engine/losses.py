"""Losses of logits [N, K] against labels [N], per image, and their gradients with respect to the pixels."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.base import Caveat, Code
from faultlens.core.engine.runtime.context import Context

Loss = Callable[[Tensor, Tensor], Tensor]
Model = Callable[[Tensor], Tensor]

_RELATIVE_TOLERANCE = 1e-4  # of the largest logit
NAN_GRADIENTS = Caveat(
    Code.NAN_GRADIENTS,
    "Some of the model's gradients were NaN or infinite and were treated as zero, so gradient attacks may have missed "
    "failures. The usual cause is a root, a logarithm or a division at zero: add a small constant there.",
)


def rival_logits(logits: Tensor, y: Tensor) -> Tensor:
    """Return the logits with -inf for the true class."""
    return logits.scatter(1, y[:, None], -torch.inf)


def log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """Return log((1 - p_y) / p_y), which attacks climb in place of the cross-entropy.

    The cross-entropy is softplus of this, so both gradients point the same way. But that of the cross-entropy
    rounds to zero when the model is confident, which stalls an attack and makes the model look robust.
    """
    return rival_logits(logits, y).logsumexp(1) - _own(logits, y)


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Return logsumexp(z) - z_y, never clamped, and accurate also where it is tiny."""
    return F.softplus(log_odds(logits, y))


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """Return how far the best wrong class is ahead of the true one."""
    return rival_logits(logits, y).amax(1) - _own(logits, y)


def lead_of(logits: Tensor, y: Tensor, rival: Tensor) -> Tensor:
    """Return how far each image's `rival` class [N] is ahead of the true one."""
    return _own(logits, rival) - _own(logits, y)


def firmly_wrong(logits: Tensor, y: Tensor) -> Tensor:
    """Say where the answer is wrong by more than another batch size, layout or device could change."""
    return margin(logits, y) > tolerance(logits)


def tolerance(logits: Tensor) -> Tensor:
    """Return by how much another batch size, layout or device could move each image's logits [N]."""
    return _RELATIVE_TOLERANCE * largest_logit(logits)


def largest_logit(logits: Tensor) -> Tensor:
    """Return the size of each image's largest finite logit [N], to which rounding errors are in proportion."""
    return logits.nan_to_num(0, 0, 0).abs().amax(1)


def input_gradient(model: Model, x: Tensor, y: Tensor, ctx: Context, loss: Loss = log_odds) -> tuple[Tensor, Tensor]:
    """Return the logits at `x` and the finite gradient of each image's own loss. Weights collect no gradient.

    A search takes its gradients in the device's fast arithmetic. The logits are exact, so it has no close call to redo.
    """
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        logits = model(x)
        gradient = None
        if logits.requires_grad:
            # Summed, so that an image's gradient does not depend on the size of its batch.
            try:
                with ctx.backend.fast_arithmetic() if ctx.is_searching else nullcontext():
                    (gradient,) = torch.autograd.grad(loss(logits, y).sum(), x, allow_unused=True)
            except RuntimeError as error:
                if not lacks_derivative(error):  # which gives no gradient
                    raise
    if gradient is None:
        return logits.detach(), torch.zeros_like(x)
    ctx.warn(NAN_GRADIENTS, when=~gradient.sum().isfinite())
    return logits.detach(), gradient.nan_to_num(0, 0, 0)


def lacks_derivative(error: RuntimeError) -> bool:
    """Say whether torch raised this for an operation that it cannot differentiate. It has no type for that."""
    return "not implemented" in str(error)


def met_nan_gradients(ctx: Context) -> bool:
    """Say whether any search of this run has."""
    return bool(ctx.journal.conditions.get(NAN_GRADIENTS, False))


def _own(logits: Tensor, y: Tensor) -> Tensor:
    return logits.gather(1, y[:, None])[:, 0]
