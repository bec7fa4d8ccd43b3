"""Small grey versions of images, and short codes of them as they would look after each usual edit."""

import math
from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.pixels import to_bytes

SIDE = 32
_CODED_SIDE = 16
_FREQUENCIES = 8  # along each axis
_LUMA = (0.299, 0.587, 0.114)  # JPEG keeps this mix best, and a conversion to grey uses it
_SHIFTS = (-2, -1, 0, 1, 2)  # in pixels, of an image of at most SIDE of them
_CROPS = (1, 2, 3, 4)  # likewise, from each side
_DEGREES = (-12, -6, 6, 12, 90, 180, 270)


def thumbnails(x: Tensor) -> Tensor:
    """Return uint8 [N, SIDE, SIDE] on the CPU."""
    x = x.cpu()
    grey = torch.einsum("nchw,c->nhw", x, torch.tensor(_LUMA))[:, None] if x.shape[1] == 3 else x.mean(1, keepdim=True)
    return to_bytes(F.interpolate(grey, (SIDE, SIDE), mode="bilinear", antialias=True).clamp(0, 1))[:, 0]


@cache
def views(side: int) -> Tensor:
    """Return the affine maps [V, 2, 3] to try on images of this side. The first changes nothing."""
    pixel = 2 / min(max(side, _CODED_SIDE), SIDE)  # a map's coordinates run from -1 to 1
    maps = [_view(across=x * pixel, down=y * pixel) for x, y in product(sorted(_SHIFTS, key=abs), repeat=2)]
    for crop in _CROPS:
        zoom = 1 - crop * pixel
        places = [(0, 0), *product((-0.6 * crop * pixel, 0.6 * crop * pixel), repeat=2)]
        maps += [_view(zoom=1 / zoom, across=x / zoom, down=y / zoom) for x, y in places]  # this one is the crop
        maps.append(_view(zoom=zoom))  # the other is
    maps += [_view(degrees=degrees) for degrees in _DEGREES]
    upright = torch.stack(maps)
    return torch.cat([upright, upright * torch.tensor([[-1.0], [1.0]])])


def warped(images: Tensor, maps: Tensor, side: int = _CODED_SIDE) -> tuple[Tensor, Tensor]:
    """Return square images [N, side, side] under their maps, and the mask of the pixels that come from inside them."""
    grid = F.affine_grid(maps, [len(images), 1, side, side], align_corners=False)
    inside = grid[..., 0].abs().maximum(grid[..., 1].abs()) < 1 - 1 / side
    return F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=False)[:, 0], inside


def coarse(small: Tensor) -> Tensor:
    """Return the pixels [N, P] from which the codes are made."""
    return F.adaptive_avg_pool2d(small.float(), _CODED_SIDE).flatten(1)


@cache
def coders(side: int) -> Tensor:
    """Return [V, P, D], the linear map from coarse pixels to the code under each view.

    A code is the image's low spatial frequencies, without its mean, and with little weight on the edges of the frame.
    """
    units = torch.eye(_CODED_SIDE**2).view(-1, _CODED_SIDE, _CODED_SIDE)
    places = (torch.arange(_CODED_SIDE) + 0.5) / _CODED_SIDE
    taper = (math.pi * places).sin().clamp_max(0.6)
    orders = torch.arange(_FREQUENCIES)
    waves = (math.pi * orders[:, None] * places).cos() * taper
    basis = (waves[:, None, :, None] * waves[None, :, None, :]).flatten(2).flatten(0, 1)
    basis = basis - basis.sum(1, keepdim=True) * basis[0] / basis[0].sum()
    # Natural images have most of their energy in the lowest frequencies, which tell them apart least.
    basis = (basis * orders[:, None].float().hypot(orders.float()).flatten()[:, None] ** 0.7)[1:]
    return torch.stack([warped(units, one.expand(len(units), 2, 3))[0].flatten(1) @ basis.T for one in views(side)])


def _view(zoom: float = 1, degrees: float = 0, across: float = 0, down: float = 0) -> Tensor:
    cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
    return torch.tensor([[cos, -sin, across], [sin, cos, down]])
