"""Faster forms of convolutions with few input channels, which leave most of a CPU's vector registers empty."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.speed.pool_winners import FromWinners, ThroughWinners

_LANES = 8  # floats in a vector register, at least
_WINDOW_PIXELS = 4  # of a 2x2 pooling
_SHAPES_KEPT = 16
_LAST = torch.channels_last


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str):
        return False
    if not backend_of(layer.weight.device).takes_onednn_rewrites:
        return False
    return layer.stride == layer.dilation == (1, 1) and layer.groups == 1 and layer.padding_mode == "zeros"


def _is_pooled(first: nn.Conv2d, second: nn.Module) -> bool:
    """Say whether `second` halves the maps of `first`, in windows that line up with its input's blocks of 2x2."""
    if not _is_plain(first) or type(second) is not nn.MaxPool2d:
        return False
    halves = (second.kernel_size, second.stride, second.padding, second.dilation) == (2, 2, 0, 1)
    return halves and first.padding in ((0, 0), (2, 2)) and first.kernel_size in ((3, 3), (5, 5))


class NarrowConv(nn.Module):
    """A frozen convolution whose backward pass works out two neighbouring pixels at once."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = weight.contiguous(memory_format=_LAST)
        self.bias = bias
        self.padding = padding
        turned = weight.transpose(0, 1).flip(2, 3)
        self.pairs = torch.cat([F.pad(turned, (0, 1)), F.pad(turned, (1, 0))]).contiguous(memory_format=_LAST)
        self.back_padding = tuple(side - 1 - pad for side, pad in zip(weight.shape[2:], padding, strict=True))

    @staticmethod
    def replaces(layer: nn.Module) -> bool:
        return _is_plain(layer) and isinstance(layer, nn.Conv2d) and 1 < layer.in_channels <= _LANES

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[3] % 2 or min(self.back_padding) < 0:
            return F.conv2d(x, self.weight, self.bias, padding=self.padding)
        maps: Tensor = _InPairs.apply(x, self)
        return maps


class _InPairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: NarrowConv) -> Tensor:
        ctx.layer = layer
        ctx.shape = x.shape
        return F.conv2d(x, layer.weight, layer.bias, padding=layer.padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        count, channels, rows, columns = ctx.shape
        pairs = F.conv2d(gradient, ctx.layer.pairs.to(gradient.dtype), stride=(1, 2), padding=ctx.layer.back_padding)
        return pairs.permute(0, 2, 3, 1).reshape(count, rows, columns, channels).permute(0, 3, 1, 2), None


class _Blocks(torch.autograd.Function):
    """`pixel_unshuffle` of grey images, to channels-last. It moves each two neighbouring floats as one number."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        count, _, rows, columns = x.shape
        twos = x.contiguous().view(count, rows // 2, 2, columns).view(torch.int64)
        return torch.stack(twos.unbind(2), 3).view(x.dtype).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        if gradient.requires_grad:
            return F.pixel_shuffle(gradient, 2)
        twos = gradient.permute(0, 2, 3, 1).contiguous().view(torch.int64)
        return torch.stack(twos.unbind(3), 2).view(gradient.dtype).flatten(1, 2)[:, None]


class PooledConv(nn.Module):
    """A first convolution on grey images and the 2x2 max pooling after it, as one layer.

    It convolves at half the resolution, with a set of filters for each of a window's four pixels, and so has four
    times the channels on both sides. It holds the convolution's own parameters, so it trains as well.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.bias = convolution.bias
        self.padding = (int(convolution.padding[0]) // 2,) * 2
        self.frozen: tuple[Tensor, Tensor | None] | None = None

    @staticmethod
    def replaces(first: nn.Module, second: nn.Module) -> bool:
        return isinstance(first, nn.Conv2d) and _is_pooled(first, second) and first.in_channels == 1

    def freeze(self) -> None:
        self.frozen = self._for_blocks()
        self.from_winners = FromWinners(self.weight, 2 * self.padding[0])

    def forward(self, x: Tensor) -> Tensor:
        maps: Tensor = ThroughWinners.apply(x, self) if self.frozen else self.pool(x)[0]
        return maps

    def pool(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps = F.conv2d(_Blocks.apply(x), *(self.frozen or self._for_blocks()), padding=self.padding)
        windows = maps.permute(0, 2, 3, 1).flatten(1, 2).unflatten(2, (_WINDOW_PIXELS, -1)).permute(0, 3, 1, 2)
        pooled, indices = (
            found[..., 0].transpose(1, 2).unflatten(1, maps.shape[2:])[..., : len(self.weight)]
            for found in F.max_pool2d(windows, (1, _WINDOW_PIXELS), return_indices=True)
        )
        return pooled.permute(0, 3, 1, 2).clone(memory_format=_LAST), indices

    def winners(self, indices: Tensor) -> Tensor:
        return indices.int().bitwise_and_(_WINDOW_PIXELS - 1)

    def _for_blocks(self) -> tuple[Tensor, Tensor | None]:
        spare = -len(self.weight) % _LANES
        shifted = [F.pad(self.weight, (j, 1 - j, i, 1 - i, 0, 0, 0, spare)) for i in (0, 1) for j in (0, 1)]
        weight = F.pixel_unshuffle(torch.cat(shifted), 2).contiguous(memory_format=_LAST)
        bias = None if self.bias is None else F.pad(self.bias, (0, spare)).repeat(_WINDOW_PIXELS)
        return weight, bias


class NarrowPooled(nn.Module):
    """A frozen narrow convolution and the 2x2 max pooling after it, as one layer with a short backward pass."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.bias = convolution.bias
        self.padding = int(convolution.padding[0])
        self.from_winners = FromWinners(self.weight, self.padding)

    @staticmethod
    def replaces(first: nn.Module, second: nn.Module) -> bool:
        return isinstance(first, nn.Conv2d) and NarrowConv.replaces(first) and _is_pooled(first, second)

    def forward(self, x: Tensor) -> Tensor:
        is_odd = x.shape[2] % 2 or x.shape[3] % 2
        maps: Tensor = self.pool(x)[0] if is_odd else ThroughWinners.apply(x, self)
        return maps

    def pool(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps = F.conv2d(x, self.weight, self.bias, padding=self.padding)
        pooled, indices = F.max_pool2d(maps, 2, return_indices=True)
        return pooled, indices

    def winners(self, indices: Tensor) -> Tensor:
        within = indices.permute(0, 2, 3, 1).to(torch.int32, memory_format=torch.contiguous_format)
        within -= _corners(*within.shape[1:])  # leaves 0 or 1 in a window's upper row, and an even number more below
        return within.clamp(max=2).bitwise_or_(within.bitwise_and_(1))


@lru_cache(_SHAPES_KEPT)
def _corners(rows: int, columns: int, filters: int) -> Tensor:
    """Return the index that pooling gives to the first pixel of each window. It counts the pixels of a whole map."""
    corners = 4 * columns * torch.arange(rows)[:, None] + 2 * torch.arange(columns)
    return corners.int().repeat_interleave(filters).view(rows, columns, filters)
