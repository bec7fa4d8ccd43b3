"""Structural similarity (Wang et al., 2004), batched. It agrees with scikit-image, which takes one pair at a time."""

import torch
from torch import Tensor

_C1 = 0.01**2
_C2 = 0.03**2
_USUAL_WINDOW = 7
_SMALLEST_WINDOW = 3


def window_size(height: int, width: int) -> int | None:
    """Return 7, or the largest odd window that fits a smaller image; None if not even 3 does."""
    side = min(_USUAL_WINDOW, height, width)
    if side < _SMALLEST_WINDOW:
        return None
    return side if side % 2 else side - 1


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the SSIM [N] of images [N, C, H, W] in [0, 1]: uniform window, mean over channels. NaN if too small."""
    window = window_size(*x.shape[2:])
    if window is None:
        return torch.full((len(x),), torch.nan, device=x.device)
    down = _averager(x.shape[2], window, x.device)
    across = _averager(x.shape[3], window, x.device).T
    # Centred, and in terms of sum and difference: fewer filters, and less cancellation in float32.
    total = (x + y).sub_(1)
    gap = x - y
    mean_total = down @ (total @ across)
    mean_gap = down @ (gap @ across)
    unbiased = window**2 / (window**2 - 1)
    var_total = ((unbiased * down) @ (total.square_() @ across)).addcmul_(mean_total, mean_total, value=-unbiased)
    var_gap = ((unbiased * down) @ (gap.square_() @ across)).addcmul_(mean_gap, mean_gap, value=-unbiased)
    luminance = _likeness(mean_total.add_(1).square_(), mean_gap.square_(), _C1)
    return luminance.mul_(_likeness(var_total, var_gap, _C2)).mean((1, 2, 3))


def _likeness(of_total: Tensor, of_gap: Tensor, constant: float) -> Tensor:
    """Return (total - gap + 2c) / (total + gap + 2c). It overwrites `of_total`."""
    of_total += 2 * constant
    return (of_total - of_gap).div_(of_total.add_(of_gap))


def _averager(size: int, window: int, device: torch.device) -> Tensor:
    """Return the matrix whose rows average each whole window along one axis."""
    offset = torch.arange(size, device=device) - torch.arange(size - window + 1, device=device)[:, None]
    return ((offset >= 0) & (offset < window)).float() / window
