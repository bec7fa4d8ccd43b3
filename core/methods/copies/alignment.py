"""How much of one thumbnail another leaves unexplained, once it is aligned (Lucas and Kanade), blurred and toned."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.methods.copies.views import SIDE, warped

_GRID = 18
_BLUR = 1.3  # in a thumbnail's pixels, against noise and aliasing
_ROUNDS = 3
_FLAT = 1e-4  # so that an image without detail is a near copy of none
_PATCH = (5, 7)  # of the grid
_RIDGE = 1e-5
_PAIRS_AT_ONCE = 256


def unexplained(images: Tensor, targets: Tensor, maps: Tensor) -> Tensor:
    """Return the share [N] of each target's detail that is left. `maps` [N, 2, 3] align the images roughly."""
    found = torch.empty(len(images))
    for into, *part in zip(*(one.split(_PAIRS_AT_ONCE) for one in (found, images, targets, maps)), strict=True):
        into.copy_(_unexplained(*part))
    return found


def _unexplained(images: Tensor, targets: Tensor, maps: Tensor) -> Tensor:
    places = (torch.arange(1, _GRID - 1) + 0.5) * 2 / _GRID - 1
    down, across = torch.meshgrid(places, places, indexing="ij")
    blur = (-(((torch.arange(SIDE)[:, None] - torch.arange(SIDE)) / _BLUR) ** 2) / 2).softmax(1)
    images, targets = (blur @ (one / 255) @ blur.T for one in (images, targets))
    wanted = warped(targets, torch.eye(2, 3).expand_as(maps), _GRID)[0][:, 1:-1, 1:-1]
    trusted = torch.ones_like(wanted, dtype=torch.bool)
    for _ in range(_ROUNDS):
        seen, inside = warped(images, maps, _GRID)
        middle = seen[:, 1:-1, 1:-1]
        left, right, above, below = seen[:, 1:-1, :-2], seen[:, 1:-1, 2:], seen[:, :-2, 1:-1], seen[:, 2:, 1:-1]
        slopes = (right - left) * (_GRID / 4), (below - above) * (_GRID / 4)
        motions = [term for slope in slopes for term in (slope * across, slope * down, slope)]
        tones = [middle, left + right + above + below - 4 * middle, middle.square()]
        lights = [one.expand_as(middle) for one in (torch.ones_like(down), down, across)]
        terms = torch.stack([*motions, *tones, *lights, wanted], 1).mul_(inside[:, None, 1:-1, 1:-1]).flatten(2)
        counted = terms * trusted.flatten(1)[:, None]
        products = (counted @ counted.mT).double()
        system = products[:, :-1, :-1]
        weights = torch.linalg.solve(system + _RIDGE * torch.eye(system.shape[1]), products[:, :-1, -1]).float()
        gain = weights[:, 6] + 2 * weights[:, 8] * middle.mean((1, 2))
        step = (weights[:, :6] / gain.clamp_min(0.2)[:, None]).clamp(-0.1, 0.1).view(-1, 2, 3)
        maps = maps + maps[:, :, :2] @ step
        residual = (terms[:, -1] - (weights[:, None] @ terms[:, :-1])[:, 0]).view(wanted.shape)
        trusted = _without_the_worst_patch(residual)
    mask = inside[:, 1:-1, 1:-1] & trusted
    return (_detail(residual, mask) + _FLAT) / (_detail(wanted, mask) + _FLAT)


def _without_the_worst_patch(residual: Tensor) -> Tensor:
    """Return a mask that leaves out a caption or a watermark, if there is one."""
    sums = F.avg_pool2d(residual.square()[:, None], _PATCH, stride=1)[:, 0]
    top, left = torch.unravel_index(sums.flatten(1).argmax(1), sums.shape[1:])
    rows, columns = (torch.arange(residual.shape[1]) - start[:, None] for start in (top, left))
    return ~(((rows >= 0) & (rows < _PATCH[0]))[:, :, None] & ((columns >= 0) & (columns < _PATCH[1]))[:, None])


def _detail(x: Tensor, mask: Tensor) -> Tensor:
    across = x.diff(dim=2) * (mask[:, :, 1:] & mask[:, :, :-1])
    down = x.diff(dim=1) * (mask[:, 1:] & mask[:, :-1])
    return across.square().sum((1, 2)) + down.square().sum((1, 2))
