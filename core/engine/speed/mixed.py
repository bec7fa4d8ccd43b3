"""A copy of a model that searches in 16 bits, and says of which images that may have cost a failure."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier, clone
from faultlens.core.engine.losses import Model, largest_logit
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed.fused_conv import FusedConv
from faultlens.core.engine.speed.narrow_conv import NarrowConv, NarrowPooled, PooledConv

# As shares of the largest logit:
BLUR = 0.02  # by how much 16 bits may move a lead
_MAX_BLUR = 0.05  # a model whose logits they move further is searched in 32
_CHANCE = 0.01  # how far apart two climbs end that differ only in rounding
_MIN_KEPT = 0.8  # of the gain along the exact gradient
_CONVOLUTIONS = (nn.Conv2d, FusedConv, NarrowConv, NarrowPooled, PooledConv)
_MIN_CONVOLVED = 100_000  # weights. LeNet-5 has 2,500 in its convolutions, and ResNet-20 has 270,000
UNSUITED = "16 bits do not suit this model or this device, so the attack ran in 32."

Slope = Callable[[Model, Tensor, Context], tuple[Tensor, Tensor]]  # gives the logits, and the gradient to climb


class Mixed(Classifier):
    """Called as any classifier, it computes in 32 bits. `roughly` computes in 16."""

    def __init__(self, exact: Classifier) -> None:
        super().__init__(exact.network, exact.info)
        self.to(exact.device)
        self.is_for_searching = True
        self.rough = clone(exact)
        # In 16 bits a pixel would lose changes of about a grey level, which may be the whole budget.
        first = _first_convolution(self.rough)
        if first is not None:
            self.rough.set_submodule(first, _In32Bits(self.rough.get_submodule(first)))

    def roughly(self, x: Tensor) -> Tensor:
        with backend_of(x.device).autocast():
            logits: Tensor = self.rough(x)
        return logits.float()

    def cost_of_rounding(self, x: Tensor, slope: Slope, threat: LpBall, ctx: Context) -> Tensor:
        """Return by how much of a logit [N] a search in 32 bits might get further than one in 16 that ended at `x`.

        Its main part is what the rough gradient loses against the exact one across the whole ball. On a linear model
        that is all there is to lose. Where it is much, as when 16 bits mask the gradient, nothing is known.
        """
        logits, gradient = slope(self, x, ctx)
        rough_logits, rough_gradient = slope(self.roughly, x, ctx)
        gain, rough_gain = (
            threat.eps * (gradient * threat.direction(one)).flatten(1).sum(1) for one in (gradient, rough_gradient)
        )
        lost = (gain - rough_gain).masked_fill(rough_gain < _MIN_KEPT * gain, torch.inf)
        errors = logits - rough_logits
        blur = errors.amax(1) - errors.amin(1)  # at least that of any lead, so a search that stopped too soon is redone
        return lost + blur + _CHANCE * largest_logit(logits)


class _In32Bits(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, *shortcut: Tensor) -> Tensor:
        with backend_of(x.device).autocast(enabled=False):
            maps: Tensor = self.layer(x.float(), *shortcut)
        return maps.bfloat16()


def _first_convolution(model: Classifier) -> str | None:
    """Return the name of the convolution that takes the pixels."""
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, _CONVOLUTIONS)}
    on_pixels = (name for name, layer in layers.items() if layer.weight.shape[1] == model.info.shape[0])
    return next(on_pixels, next(iter(layers), None))


def gains_from_16_bits(model: Classifier) -> bool:
    """Say whether its convolutions are large enough to repay the conversions. A linear model has none."""
    weights = (layer.weight.numel() for layer in model.modules() if isinstance(layer, _CONVOLUTIONS))
    return sum(weights) >= _MIN_CONVOLVED


def in_mixed_precision(model: Classifier, x: Tensor) -> Mixed | None:
    """Return the mixed copy, if the device has 16-bit arithmetic and the logits on `x` stay near."""
    if not backend_of(x.device).has_bfloat16():
        return None
    try:
        mixed = Mixed(model)
        expected = model.logits(x)
        with torch.enable_grad():
            logits = mixed.roughly(x.detach().requires_grad_())
            logits.sum().backward()
    except (RuntimeError, AttributeError, TypeError):  # an operation without 16 bits, or a model that resists edits
        return None
    error = (logits.detach() - expected).abs().amax(1)
    return mixed if (error <= _MAX_BLUR * largest_logit(expected)).all() else None
