"""A copy of a model that computes in 16 bits, but for the images on which it is close to changing its answer."""

import torch
from torch import Tensor, nn

from faultlens.core.engine.classifier import Classifier, clone
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed.narrow_conv import NarrowConv, PooledConv

_CLOSE = 0.04  # a gap between the two best logits, as a share of the largest
UNSUITED = "16 bits do not suit this model or this device, so the attack ran in 32."


class _Mixed(Classifier):
    def __init__(self, exact: Classifier) -> None:
        super().__init__(exact.network, exact.info)
        self.to(exact.device)
        self.rough = clone(exact)
        # In 16 bits a pixel would lose changes of about a grey level, which may be the whole budget.
        layers = self.rough.named_modules()
        first = next((name for name, layer in layers if isinstance(layer, nn.Conv2d | NarrowConv | PooledConv)), None)
        if first is not None:
            self.rough.set_submodule(first, _In32Bits(self.rough.get_submodule(first)))

    def roughly(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            logits: Tensor = self.rough(x)
        return logits.float()

    def forward(self, x: Tensor) -> Tensor:
        logits = self.roughly(x)
        best, second = logits.detach().topk(2).values.unbind(1)
        clear = best - second > _CLOSE * logits.detach().abs().amax(1)
        close = (~clear).nonzero()[:, 0]
        if len(close) == 0:
            return logits
        return logits.index_copy(0, close, super().forward(x[close]))


class _In32Bits(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            maps: Tensor = self.layer(x.float())
        return maps.bfloat16()


def in_mixed_precision(model: Classifier, x: Tensor, ctx: Context) -> Classifier:
    """Return the mixed copy if the device has 16-bit arithmetic and the logits on `x` stay near; else `model`."""
    if _has_bfloat16(x.device):
        try:
            mixed = _Mixed(model)
            expected = model.logits(x)
            error = (mixed.roughly(x) - expected).abs().amax(1)
            if (error <= _CLOSE / 2 * expected.abs().amax(1)).all():
                return mixed
        except (RuntimeError, AttributeError):  # an operation that has no such form, or a model that cannot be edited
            pass
    ctx.warn(UNSUITED)
    return model


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
