"""Rays from an image, which bend where a value reaches 0 or 1. On a model's tangent they cost no pass."""

import torch
from torch import Tensor

from faultlens.core.engine.pixels import per_image

_NEWTON_STEPS = 3
_MIN_SLOPE = 1e-30
_LONGEST = 1e4


def on_ray(x: Tensor, direction: Tensor, length: Tensor) -> Tensor:
    return x.addcmul(per_image(length), direction).clamp_(0, 1)


def slope_on_ray(x: Tensor, direction: Tensor, length: Tensor, gradient: Tensor) -> Tensor:
    """Return how fast a function with this gradient grows along the ray [N]."""
    reached = x.addcmul(per_image(length), direction)
    free = (reached >= 0) & (reached <= 1)
    return dot(gradient, direction * free).clamp_min(_MIN_SLOPE)


def length_to_gain(x: Tensor, direction: Tensor, gradient: Tensor, gain: Tensor) -> Tensor:
    """Return how far along the ray [N] a linear function with this gradient has risen by `gain`."""
    length = torch.zeros_like(gain)
    for _ in range(_NEWTON_STEPS):
        missing = gain - dot(gradient, on_ray(x, direction, length) - x)
        length = length + missing / slope_on_ray(x, direction, length, gradient)
        length = length.nan_to_num(0).clamp(0, _LONGEST)
    return length


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2, 3))
