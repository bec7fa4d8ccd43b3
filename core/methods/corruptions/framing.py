"""What a careless camera position does."""

import math

import torch
from torch import Tensor

from faultlens.core.engine import Context, Corruption, register
from faultlens.core.engine.pixels import per_image

_GREY = 0.5


@register
class Rotation(Corruption):
    """A camera held askew, to either side. The corners become black."""

    name = "rotation"
    title = "Rotation"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        from torchvision.transforms import v2  # only here: it adds a second to every start

        degrees = (5, 10, 15, 20, 30)[severity - 1]
        # torchvision turns a whole batch one way. Between two mirrorings, that is the other way.
        clockwise = per_image(ctx.noise(torch.rand, (len(x),)) < 0.5)
        mirrored = torch.where(clockwise, x.flip(3), x)
        turned = v2.functional.rotate(mirrored, degrees, v2.InterpolationMode.BILINEAR)
        return torch.where(clockwise, turned.flip(3), turned)


@register
class Occlusion(Corruption):
    """Something in the way: a grey square at a random place."""

    name = "occlusion"
    title = "Occlusion"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        height, width = x.shape[2:]
        area = (0.02, 0.05, 0.1, 0.15, 0.25)[severity - 1] * height * width
        side = max(1, round(math.sqrt(area)))
        down, across = ctx.noise(torch.rand, (len(x), 2)).unbind(1)
        covered = _stretch(height, side, down)[:, None, :, None] & _stretch(width, side, across)[:, None, None, :]
        return x.masked_fill(covered, _GREY)


def _stretch(length: int, side: int, place: Tensor) -> Tensor:
    """Say which pixels [N, length] of a line are among `side` in a row. `place` [N] runs from 0 to below 1."""
    first = (place * max(1, length - side + 1)).floor()[:, None]
    positions = torch.arange(length, device=place.device)
    return (positions >= first) & (positions < first + side)
