"""A frozen CycleGAN, rewritten to make many mutants quickly."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.classifier import clone
from faultlens.core.inputs.models.cyclegan import CycleGAN, UNet


def quick_copy(gan: CycleGAN, device: torch.device) -> CycleGAN:
    """Return a copy on the device that makes the same images; in 16 bits, where it has them, within a few levels."""
    quick = clone(gan)
    rough = backend_of(device).has_bfloat16()
    for generator in (quick.there, quick.back):
        _rewrite(generator, torch.bfloat16 if rough else torch.float32)
    quick.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return quick.requires_grad_(False)


def _rewrite(generator: UNet, kind: torch.dtype) -> None:
    for block in list(generator.modules()):
        if not isinstance(block, nn.Sequential):
            continue
        if isinstance(block[0], nn.Upsample):  # then a padding, and a convolution
            block[0] = _at_half_size(cast(nn.Conv2d, block[2]))
            block[1] = nn.PixelShuffle(2)
            block[2] = nn.Identity()
        if isinstance(norm := block[-1], nn.GroupNorm):
            block[-1] = _InstanceNorm(norm)
    # The layers that touch pixels stay in 32 bits: 16 hold no more than the grey levels themselves.
    for block in [*generator.down[1:], *generator.up]:
        block.to(kind)
    for layer in generator.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(_in_own_precision)


def _in_own_precision(layer: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].to(layer.weight.dtype)


def _at_half_size(enlarging: nn.Conv2d) -> nn.Conv2d:
    """Return a 3x3 convolution that gives all four pixels that a 4x4 one makes of a doubled pixel."""
    # Which of the three pixels before doubling each tap falls on, for an even and for an odd pixel after it.
    falls_on = F.one_hot(torch.tensor([[0, 1, 1, 2], [1, 1, 2, 2]])).to(enlarging.weight)
    weight = torch.einsum("oikl,aky,blx->oabiyx", enlarging.weight, falls_on, falls_on).flatten(0, 2)
    layer = nn.Conv2d(enlarging.in_channels, len(weight), 3, padding=1, device="meta")
    layer.weight = nn.Parameter(weight)
    layer.bias = None if enlarging.bias is None else nn.Parameter(enlarging.bias.repeat_interleave(4))
    return layer


class _InstanceNorm(nn.Module):
    """On a CPU and channels-last, torch's own takes 3 times as long, and 15 times in 16 bits."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.weight = norm.weight
        self.bias = norm.bias
        self.eps = norm.eps

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2)
        centred = pixels - pixels.mean(1, keepdim=True)
        scale = (centred * centred).mean(1, keepdim=True).add_(self.eps).rsqrt_().mul_(self.weight)
        return torch.addcmul(self.bias, centred, scale).view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)
