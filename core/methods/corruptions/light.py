"""What weather and light do."""

import torch
from torch import Tensor

from faultlens.core.engine import Context, Corruption, register
from faultlens.core.engine.kinds.corruption import constant
from faultlens.core.methods.corruptions.filters import precise

_TINY = 1e-12


@register
class Fog(Corruption):
    """Patchy fog between the camera and the scene."""

    name = "fog"
    title = "Fog"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        density, decay = constant(
            x,
            severity,
            small=((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)),
            large=((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)),
        )
        height, width = x.shape[2:]
        side = 1 << (max(height, width, 2) - 1).bit_length()
        cloud = plasma(2 * ctx.noise(torch.rand, (len(x), side, side)) - 1, decay)[:, None, :height, :width]
        brightest = x.amax((1, 2, 3), keepdim=True)
        return (x + density * cloud).mul_(brightest / (brightest + density))


@register
class Brightness(Corruption):
    """Glare, or too long an exposure."""

    name = "brightness"
    title = "Brightness"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        added = constant(x, severity, small=(0.05, 0.1, 0.15, 0.2, 0.3), large=(0.1, 0.2, 0.3, 0.4, 0.5))
        # HSV's value is the largest channel. Hue and saturation stay if every channel keeps its share of it.
        value = x.amax(1, keepdim=True)
        raised = (value + added).clamp_max_(1)
        return (x - value).mul_(raised / value.clamp_min(_TINY)).add_(raised)


@register
class Darkness(Corruption):
    """Dim light, or too short an exposure."""

    name = "darkness"
    title = "Darkness"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        return x * (0.8, 0.6, 0.45, 0.3, 0.2)[severity - 1]


@register
class Contrast(Corruption):
    """Haze or flat light, which draws every colour towards the mean."""

    name = "contrast"
    title = "Low contrast"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        factor = constant(x, severity, small=(0.75, 0.5, 0.4, 0.3, 0.15), large=(0.4, 0.3, 0.2, 0.1, 0.05))
        mean = precise(x).mean((2, 3), keepdim=True).to(x.dtype)  # torchvision's takes one grey for all channels
        return (x * factor).add_(mean * (1 - factor))


def plasma(jitter: Tensor, decay: float) -> Tensor:
    """Return clouds [N, S, S] from 0 to 1 by the diamond-square method, on a grid that wraps round.

    Each point is the mean of four coarser ones plus its own `jitter` [N, S, S], from -1 to 1. As in ImageNet-C, the
    jitter shrinks by the square of `decay` from one scale to the next. S is a power of two.
    """
    heights = torch.zeros_like(jitter)
    step = jitter.shape[1]
    roughness = 1.0
    while step > 1:
        on, between = slice(0, None, step), slice(step // 2, None, step)
        corners = heights[:, on, on]
        left_and_right = corners + corners.roll(-1, 2)
        above_and_below = corners + corners.roll(-1, 1)
        centres = (left_and_right + left_and_right.roll(-1, 1)) / 4 + roughness * jitter[:, between, between]
        heights[:, between, between] = centres
        heights[:, on, between] = (left_and_right + centres + centres.roll(1, 1)) / 4
        heights[:, between, on] = (above_and_below + centres + centres.roll(1, 2)) / 4
        heights[:, on, between] += roughness * jitter[:, on, between]
        heights[:, between, on] += roughness * jitter[:, between, on]
        step //= 2
        roughness /= decay**2
    heights -= heights.amin((1, 2), keepdim=True)
    return heights.div_(heights.amax((1, 2), keepdim=True).clamp_min(_TINY))
