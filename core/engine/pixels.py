"""Pixels as bytes, and as floats from 0 to 1."""

import torch
from torch import Tensor

LEVELS = 255


def to_bytes(x: Tensor) -> Tensor:
    return (x * LEVELS).round().to(torch.uint8)


def to_unit(pixels: Tensor) -> Tensor:
    return pixels.float() / LEVELS
