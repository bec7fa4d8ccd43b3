"""Pixels as bytes, and as floats from 0 to 1; and values that hold for whole images."""

import torch
from torch import Tensor

LEVELS = 255


def to_bytes(x: Tensor) -> Tensor:
    return (x * LEVELS).round().to(torch.uint8)


def thumbnails_of(x: Tensor, side: int) -> Tensor:
    """Return images [N, C, H, W] as bytes, made smaller if their longer side is over `side`."""
    if (longest := max(x.shape[2:])) > side:
        x = torch.nn.functional.interpolate(x, [max(1, own * side // longest) for own in x.shape[2:]], mode="area")
    return to_bytes(x)


def to_unit(pixels: Tensor) -> Tensor:
    return pixels.float() / LEVELS


def to_levels(x: Tensor) -> Tensor:
    """Round pixels to what 8 bits can hold, but keep them as floats."""
    return (x * LEVELS).round() / LEVELS


def per_image(values: Tensor) -> Tensor:
    """Reshape [N] so that it scales or masks images [N, C, H, W]."""
    return values.view(-1, 1, 1, 1)


def keep_where(chosen: Tensor, kept: Tensor, new: Tensor) -> None:
    """Overwrite the `chosen` [N] images of `kept` with those of `new`, which must be finite. Faster than `where`."""
    kept.lerp_(new, per_image(chosen).to(new.dtype))
