"""What a lens or a moving camera loses."""

import math

import torch
from torch import Tensor

from faultlens.core.engine import Context, Corruption, register
from faultlens.core.engine.kinds.corruption import constant
from faultlens.core.methods.corruptions.filters import bell, correlate, precise

_SIGMAS_KEPT = 4
_WIDEST_NARROW_DISC = 8  # a radius; ImageNet-C gives a wider disc a soft rim of 2 pixels, not 1
_STEEPEST = math.radians(45)


@register
class GaussianBlur(Corruption):
    """The softness of a smeared or cheap lens."""

    name = "gaussian-blur"
    title = "Gaussian blur"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        sigma = constant(x, severity, small=(0.4, 0.6, 0.7, 0.8, 1), large=(1, 2, 3, 4, 6))
        reach = round(_SIGMAS_KEPT * sigma)
        # Not torchvision's, which mirrors the edges and is far slower with a wide kernel.
        return correlate(x, bell(reach, sigma)[None], (reach, reach), "replicate")


@register
class DefocusBlur(Corruption):
    """A lens that is out of focus."""

    name = "defocus-blur"
    title = "Defocus blur"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        radius, softness = constant(
            x,
            severity,
            small=((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
            large=((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)),
        )
        rim = 1 if radius <= _WIDEST_NARROW_DISC else 2
        reach = math.floor(radius) + rim
        offsets = torch.arange(-reach - rim, reach + rim + 1)
        disc = offsets[:, None] ** 2 + offsets**2 <= radius**2
        neighbourhoods = disc.unfold(0, 2 * rim + 1, 1).unfold(1, 2 * rim + 1, 1)
        kernel = (neighbourhoods * bell(rim, softness)).sum((2, 3))
        return correlate(x, kernel[None] / kernel.sum(), (reach, reach), "reflect")


@register
class MotionBlur(Corruption):
    """The streak of a camera that moved, in a random direction."""

    name = "motion-blur"
    title = "Motion blur"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        radius, sigma = constant(
            x,
            severity,
            small=((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
            large=((10, 3), (15, 5), (15, 8), (15, 12), (20, 15)),
        )
        length = min(2 * radius, math.ceil(_SIGMAS_KEPT * sigma))
        angle = (2 * precise(ctx.noise(torch.rand, (len(x), 1))) - 1) * _STEEPEST
        distances = torch.arange(length + 1).to(angle)
        weights = torch.softmax(-(distances**2) / (2 * sigma**2), 0)

        rise = math.ceil(length * math.sin(_STEEPEST))
        rows = (distances * angle.sin()).round().long() + rise
        columns = (distances * angle.cos()).round().long()
        kernels = weights.new_zeros(len(x), 2 * rise + 1, length + 1)
        kernels.flatten(1).scatter_add_(1, rows * (length + 1) + columns, weights.expand(len(x), -1))
        return correlate(x, kernels, (rise, 0), "replicate")
