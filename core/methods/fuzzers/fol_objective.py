"""What FOL-Fuzz climbs. FOL is itself a gradient's length, so climbing it takes a second derivative."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.nn.attention import SDPBackend, sdpa_kernel

from faultlens.core.base import Caveat, Code
from faultlens.core.engine import Classifier, Context
from faultlens.core.engine.balls import L2Ball
from faultlens.core.engine.losses import cross_entropy, input_gradient, lacks_derivative

_L2 = L2Ball(1.0)
_DIFFERENCE_STEP = 0.01  # in L2
_NO_SECOND_DERIVATIVE = Caveat(
    Code.SEARCH_NOTE,
    "The model has an operation with no known second derivative, so FOL's gradient is a finite difference.",
)


class Ascent(NamedTuple):
    logits: Tensor  # [N, K]
    fol: Tensor  # [N]
    gradient: Tensor  # of the objective [N, C, H, W]


class FOLObjective:
    """Σ p(runners-up) - p(own) + weight·FOL, on one model.

    The fused attention kernels cannot be differentiated twice, so attention is computed plainly. Once any other such
    operation is met, a difference of two gradients stands in from then on.
    """

    def __init__(self, model: Classifier, weight: float) -> None:
        self.model = model
        self.weight = weight
        self._has_second_derivative = True

    def __call__(self, x: Tensor, classes: Tensor, ctx: Context) -> Ascent:
        """`classes` [N, k] holds each image's own class, and then its runners-up."""
        if self._has_second_derivative:
            ascent = self._exact(x, classes)
            if ascent is not None:
                return ascent
            self._has_second_derivative = False
            ctx.warn(_NO_SECOND_DERIVATIVE)
        return self._by_difference(x, classes, ctx)

    def _exact(self, x: Tensor, classes: Tensor) -> Ascent | None:
        """Return None if the model cannot be differentiated twice."""
        try:
            with sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
                x = x.detach().requires_grad_()
                logits = self.model(x)
                if not logits.requires_grad:
                    return Ascent(logits, torch.zeros_like(logits[:, 0]), torch.zeros_like(x))
                if _has_hand_written_backward(logits):
                    return None
                (slope,) = torch.autograd.grad(cross_entropy(logits, classes[:, 0]).sum(), x, create_graph=True)
                fol = _length(slope)
                value = _rivals_share(logits, classes)
                if self.weight:
                    value = value + self.weight * fol
                (gradient,) = torch.autograd.grad(value.sum(), x)
        except RuntimeError as error:
            if not lacks_derivative(error):
                raise
            return None
        return Ascent(logits.detach(), fol.detach(), gradient.nan_to_num(0, 0, 0))

    def _by_difference(self, x: Tensor, classes: Tensor, ctx: Context) -> Ascent:
        own = classes[:, 0]
        logits, slope = input_gradient(self.model, x, own, ctx, cross_entropy)
        ahead = x + _DIFFERENCE_STEP * _L2.direction(slope)
        _, slope_ahead = input_gradient(self.model, ahead, own, ctx, cross_entropy)
        _, towards_rivals = input_gradient(self.model, x, classes, ctx, _rivals_share)
        gradient = towards_rivals + self.weight * (slope_ahead - slope) / _DIFFERENCE_STEP
        return Ascent(logits, _length(slope), gradient)


def _has_hand_written_backward(output: Tensor) -> bool:
    """Look for a model's own `autograd.Function`, whose missing second derivative torch would take for zero."""
    waiting: list[Node | None] = [output.grad_fn]
    seen: set[Node] = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        function = getattr(node, "_forward_cls", None)
        if function and not function.__module__.startswith(("faultlens.", "torch.")):
            return True
        waiting.extend(earlier for earlier, _ in node.next_functions)
    return False


def _length(slope: Tensor) -> Tensor:
    return (slope * _L2.direction(slope.detach())).flatten(1).sum(1)  # without squares, which would underflow


def _rivals_share(logits: Tensor, classes: Tensor) -> Tensor:
    p = logits.softmax(1)
    # The other classes' sum is 1 - p(own), but keeps its precision when the model is confident.
    return p.gather(1, classes[:, 1:]).sum(1) + p.scatter(1, classes[:, :1], 0.0).sum(1)
