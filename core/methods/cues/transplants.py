"""Moves one cue from each donor to its recipient. Images are [N, C, H, W] in [0, 1], and masks [N, 1, H, W]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.pixels import per_image, to_levels
from faultlens.core.results.shortcuts import Cue

_BORDERS_PER_SIDE = 12
_BLURRED = 0.7
_FLAT = 0.01  # a contrast that says nothing of a channel's gain
_PLAIN_TEXTURE = 0.8  # the quantile above which fine detail is an edge, and no texture


def moved(cue: str, donors: Tensor, recipients: Tensor, windows: Tensor) -> Tensor:
    """Return the recipients with the donors' cue in place of their own, in 8 bits. `windows` mask the regions."""
    if cue == Cue.REGION:
        return _in_8_bits(torch.where(windows, donors, recipients))
    if cue == Cue.BORDER:
        return _in_8_bits(torch.where(border(donors), donors, recipients))
    if cue == Cue.COLOUR:
        return _in_8_bits(recoloured(donors, recipients))
    return _in_8_bits(recipients + fine_detail(donors) - fine_detail(recipients))


def moved_apart_from(cue: str, donors: Tensor, recipients: Tensor, windows: Tensor) -> Tensor:
    """Move a wide cue without the narrower ones that it holds: the `windows`, the border, and sharp edges."""
    edge = border(donors)
    if cue == Cue.BORDER:
        return _in_8_bits(torch.where(edge & ~windows, donors, recipients))
    inside = ~edge & ~windows
    if cue == Cue.COLOUR:
        return _in_8_bits(recoloured(donors, recipients, inside))
    if _usual_detail(donors) < _BLURRED * _usual_detail(recipients):  # a blur is the lack of those edges too
        return moved(cue, donors, recipients, windows)
    return _in_8_bits(recipients + (_without_edges(donors) - _without_edges(recipients)) * ~edge)


def recoloured(donors: Tensor, recipients: Tensor, counted: Tensor | None = None) -> Tensor:
    """Give each channel the donor's mean, and its share of the donor's contrast, which a white balance changes."""
    counted = torch.ones_like(donors[:, :1]) if counted is None else counted
    weights = counted / counted.sum((2, 3), keepdim=True).clamp_min(1)

    def mean_and_gain(x: Tensor) -> tuple[Tensor, Tensor]:
        mean = (x * weights).sum((2, 3), keepdim=True)
        contrast = ((x - mean).square() * weights).sum((2, 3), keepdim=True).sqrt() + _FLAT
        return mean, contrast / contrast.mean(1, keepdim=True)

    (wanted, wanted_gain), (own, own_gain) = mean_and_gain(donors), mean_and_gain(recipients)
    return (recipients - own) * wanted_gain / own_gain + wanted


def alone(cue: str, donors: Tensor, windows: Tensor) -> Tensor:
    """Return a picture of each donor's cue, on grey. A texture is made stronger, so that it can be seen."""
    grey = torch.full_like(donors, 0.5)
    if cue == Cue.TEXTURE:
        detail = _without_edges(donors)
        return _in_8_bits(grey + 0.4 * detail / detail.abs().amax((1, 2, 3), keepdim=True).clamp_min(1 / 255))
    return moved(cue, donors, grey, windows)


def border(x: Tensor) -> Tensor:
    """Return the mask [H, W] of the outer twelfth."""
    height, width = x.shape[2:]
    rows, columns = (max(1, round(side / _BORDERS_PER_SIDE)) for side in (height, width))
    mask = torch.ones(height, width, dtype=torch.bool, device=x.device)
    mask[rows:-rows, columns:-columns] = False
    return mask


def fine_detail(x: Tensor) -> Tensor:
    """Return the images less their 3×3 blur."""
    return x - F.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)


def _usual_detail(x: Tensor) -> float:
    return float(fine_detail(x).abs().flatten(1).median(1).values.mean()) + 1 / 255


def _without_edges(x: Tensor) -> Tensor:
    """A grain lies everywhere, and so is still there once the strongest detail, a scratch or a stroke, is left out."""
    detail = fine_detail(x)
    strength = F.avg_pool2d(detail.square().mean(1, keepdim=True), 3, stride=1, padding=1, count_include_pad=False)
    limit = strength.flatten(1).kthvalue(max(1, int(_PLAIN_TEXTURE * strength[0].numel()))).values
    return detail * (strength <= per_image(limit))


def _in_8_bits(x: Tensor) -> Tensor:
    return to_levels(x.clamp(0, 1))
