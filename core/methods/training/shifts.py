"""Random shifts and mirrors, drawn for each image of a batch. torchvision's draw once for the whole batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.runtime.context import Context

_SHIFTS_PER_SIDE = 8


def shifted_and_mirrored(x: Tensor, shift: bool, mirror: bool, ctx: Context) -> Tensor:
    """Return images [N, C, H, W] moved by up to an eighth of their shorter side, and half of them mirrored."""
    if mirror:
        mirrored = ctx.noise(torch.rand, (len(x),), "mirror") < 0.5
        x = torch.where(per_image(mirrored), x.flip(3), x)
    count, channels, height, width = x.shape
    reach = min(height, width) // _SHIFTS_PER_SIDE
    if not shift or reach == 0:
        return x
    top, left = (ctx.noise(torch.rand, (count, 2), "shift") * (2 * reach + 1)).long().unbind(1)
    rows = per_image(top) + torch.arange(height, device=x.device)[:, None]
    columns = per_image(left) + torch.arange(width, device=x.device)
    padded = F.pad(x, (reach,) * 4, mode="reflect")
    moved_down = padded.gather(2, rows.expand(-1, channels, -1, padded.shape[3]))
    return moved_down.gather(3, columns.expand(x.shape))
