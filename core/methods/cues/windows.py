"""The square of an image by which a model most tells its class. A window is the [N, 2] of its top and its left."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine import Classifier, Context
from faultlens.core.engine.losses import input_gradient, log_odds
from faultlens.core.engine.pixels import to_levels

_WINDOWS_PER_SIDE = 5
_BOX_SHARES = (0.55, 0.33)  # of the side, for the search without gradients
_MAX_SIDE_COMPARED = 64
_MIN_BLOCK = 3


def window_side(x: Tensor) -> int:
    return max(1, round(min(x.shape[2:]) / _WINDOWS_PER_SIDE))


def masks(windows: Tensor, x: Tensor, side: int | None = None, margin: int = 0) -> Tensor:
    """Return the masks [N, 1, H, W] of these windows, each wider by `margin` all round."""
    side = side or window_side(x)
    rows, columns = (torch.arange(x.shape[2 + axis], device=x.device) - windows[:, axis, None] for axis in (0, 1))
    in_rows, in_columns = ((-margin <= offset) & (offset < side + margin) for offset in (rows, columns))
    return (in_rows[:, :, None] & in_columns[:, None, :])[:, None]


def evidence(model: Classifier, x: Tensor, labels: Tensor, ctx: Context) -> Tensor:
    """Return how much each pixel [N, 1, H, W] speaks for the label: gradient × (image − its mean)."""
    gradient = input_gradient(model, x, labels, Context(device=ctx.device))[1]  # whose caveats bear on no attack
    return (-gradient * (x - x.mean((2, 3), keepdim=True))).sum(1, keepdim=True)


def by_gradient(model: Classifier, x: Tensor, labels: Tensor, ctx: Context) -> Tensor:
    sums = F.avg_pool2d(evidence(model, x, labels, ctx), window_side(x), stride=1)
    return torch.stack(torch.unravel_index(sums.flatten(1).argmax(1), sums.shape[2:]), 1)


def by_queries(model: Classifier, x: Tensor, labels: Tensor, hosts: Tensor) -> Tensor:
    """Narrow down, in three rounds of nine, the square that most turns each of `hosts` towards the label."""
    windows = x.new_zeros(len(x), 2, dtype=torch.long)
    extent = torch.tensor(x.shape[2:], device=x.device)
    for side in (*(max(window_side(x), round(share * min(x.shape[2:]))) for share in _BOX_SHARES), window_side(x)):
        steps = torch.tensor(list(product((1, 0, 2), repeat=2)), device=x.device)  # the middle wins a tie
        tried = windows + (steps * (extent - side) // 2)[:, None]
        pasted = (to_levels(torch.where(masks(one, x, side), x, hosts)) for one in tried)
        odds_against = torch.stack([log_odds(model.logits(images), labels) for images in pasted])
        windows = tried[odds_against.nan_to_num(torch.inf).argmin(0), torch.arange(len(x))]
        extent = torch.full_like(extent, side)
    return windows


def usual_place(windows: Tensor, side: int) -> tuple[Tensor, float]:
    """Return the most windows that lie within half a side of one of them, and their share of all."""
    are_near = (windows[:, None] - windows).abs().amax(2) <= side // 2
    most = are_near[are_near.sum(1).argmax()]
    return windows[most], float(most.float().mean())


def recurrence(x: Tensor, windows: Tensor, others: Tensor) -> tuple[float, float, float]:
    """Say how well a block of the windows recurs, as the root mean square error of its best match anywhere.

    The figures are for the block that recurs best in `x`; for that block in `others`; and for a usual block of `x`.
    """
    scale = min(1, _MAX_SIDE_COMPARED / min(x.shape[2:]))
    if scale < 1:
        x, others = (F.interpolate(one, scale_factor=scale, mode="area") for one in (x, others))
    side = window_side(x)
    size = min(side, max(_MIN_BLOCK, side // 2))
    corners = (windows * scale).long().minimum(torch.tensor(x.shape[2:], device=x.device) - side)
    crops = torch.stack(
        [one[:, top : top + side, left : left + side] for one, (top, left) in zip(x, corners, strict=True)]
    )
    blocks = _blocks(crops[:4], size, max(1, size // 3))
    in_own, in_others = (_best_errors(blocks, images).median(0).values for images in (x[4:], others))
    best = (in_own / (in_others + 1 / 255)).argmin()
    usual = _best_errors(_blocks(others[:4], size, side), others[4:]).median()
    return float(in_own[best]), float(in_others[best]), float(usual)


def _blocks(x: Tensor, size: int, stride: int) -> Tensor:
    return F.unfold(x, size, stride=stride).transpose(1, 2).reshape(-1, x.shape[1], size, size)


def _best_errors(blocks: Tensor, x: Tensor) -> Tensor:
    """Return [images, blocks]."""
    energies = F.conv2d(x.square(), torch.ones_like(blocks[:1]))
    squares = (energies - 2 * F.conv2d(x, blocks)).amin((2, 3)) + blocks.square().sum((1, 2, 3))
    return (squares.clamp_min(0) / blocks[0].numel()).sqrt()
