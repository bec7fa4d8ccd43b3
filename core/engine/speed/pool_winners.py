"""The backward pass of a narrow convolution and the 2x2 max pooling after it, through the pooling's winners alone.

Three quarters of the convolution's outputs lose and have no gradient, but a convolution would multiply them all. Here
each winner looks its filter up in a table, and the patches that result are summed where they overlap. Both steps are
`embedding_bag`, which fills the registers whatever the number of channels.
"""

from functools import lru_cache
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

_VALUES_AT_ONCE = 1 << 19  # of patches, so that they are still in the cache when they are summed
_SHAPES_KEPT = 16


class FromWinners:
    """Takes the gradient of the pooled maps back to the input of a convolution with an odd side and even padding."""

    def __init__(self, weight: Tensor, padding: int) -> None:
        self.channels = weight.shape[1]
        self.reach = (weight.shape[2] + 1) // 2  # a patch's side, in blocks of 2x2 pixels
        self.padding = padding // 2
        shifted = torch.stack([F.pad(weight, (j, 1 - j, i, 1 - i)) for i in (0, 1) for j in (0, 1)], 1)
        blocks = shifted.view(len(weight), 4, self.channels, self.reach, 2, self.reach, 2)
        # A row for each filter and each pixel of a window: its patch, block by block.
        self.patches = blocks.permute(0, 1, 3, 5, 4, 6, 2).flatten(2).flatten(0, 1).contiguous()

    def __call__(self, gradient: Tensor, winners: Tensor) -> Tensor:
        """Return [N, C, H, W] for a `gradient` [N, filters, h, w]. `winners` [N, h, w, filters] run from 0 to 3."""
        count, filters, rows, columns = gradient.shape
        at_once = max(1, _VALUES_AT_ONCE // (rows * columns * self.patches.shape[1]))
        first_rows, bags = _lookups(at_once, rows * columns, filters)
        sources, starts = _overlaps(at_once, rows, columns, self.reach, self.padding)
        weights = gradient.permute(0, 2, 3, 1).flatten(1).float()
        chosen = winners.flatten(1).add_(first_rows)
        parts = []
        for part, scales in zip(chosen.split(at_once), weights.split(at_once), strict=True):
            size = len(part)
            patches = _sums(self.patches, part, bags[:size], scales.flatten())
            parts.append(_sums(patches.view(-1, 4 * self.channels), sources[:size], starts[:size]))
        border = self.reach - 1 - 2 * self.padding
        blocks = torch.cat(parts) if len(parts) > 1 else parts[0]
        return _as_pixels(blocks.view(count, rows + border, columns + border, 2, 2 * self.channels))


def _sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None = None) -> Tensor:
    return F.embedding_bag(rows.flatten(), table, starts.flatten(), mode="sum", per_sample_weights=weights)


@lru_cache(_SHAPES_KEPT)
def _lookups(count: int, windows: int, filters: int) -> tuple[Tensor, Tensor]:
    """Return the first row in the table for each of an image's winners, and where each window's winners start."""
    first_rows = torch.arange(0, 4 * filters, 4, dtype=torch.int32).repeat(windows)
    return first_rows, torch.arange(0, count * windows * filters, filters, dtype=torch.int32).view(count, windows)


@lru_cache(_SHAPES_KEPT)
def _overlaps(count: int, rows: int, columns: int, reach: int, padding: int) -> tuple[Tensor, Tensor]:
    """Return the patches' blocks, in the order of the input's blocks that they fall on, and where each sum starts."""
    border = reach - 1 - 2 * padding
    height = rows + border
    width = columns + border
    row, column, down, across = torch.meshgrid(*map(torch.arange, (rows, columns, reach, reach)), indexing="ij")
    down = row + down - padding
    across = column + across - padding
    inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    targets, order = (down * width + across)[inside].sort(stable=True)
    sources = inside.flatten().nonzero()[order, 0]
    starts = torch.searchsorted(targets, torch.arange(height * width))
    image = torch.arange(count)[:, None]
    return (sources + image * inside.numel()).int(), (starts + image * len(sources)).int()


def _as_pixels(blocks: Tensor) -> Tensor:
    """Return channels-last images for their blocks [N, h, w, 2, 2C]."""
    count, rows, columns = blocks.shape[:3]
    if blocks.requires_grad:
        lines = blocks.transpose(2, 3)
    else:  # faster: two floats move as one number
        lines = torch.stack(blocks.view(torch.int64).unbind(3), 2).view(blocks.dtype)
    return lines.reshape(count, 2 * rows, 2 * columns, -1).permute(0, 3, 1, 2)


class ThroughWinners(torch.autograd.Function):
    """Runs a frozen layer that has `pool`, which gives its maps and their indices, `winners` and `from_winners`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Any) -> Tensor:
        ctx.layer = layer
        maps, ctx.indices = layer.pool(x)
        return cast(Tensor, maps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.from_winners(gradient, ctx.layer.winners(ctx.indices)), None
