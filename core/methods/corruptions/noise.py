"""What a sensor adds."""

from functools import lru_cache

import torch
from torch import Tensor

from faultlens.core.engine import Context, Corruption, register
from faultlens.core.engine.kinds.corruption import constant
from faultlens.core.engine.pixels import LEVELS, to_unit

_QUANTILES = 4096


@register
class GaussianNoise(Corruption):
    """The grain of a sensor in poor light."""

    name = "gaussian-noise"
    title = "Gaussian noise"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        sigma = constant(x, severity, small=(0.04, 0.06, 0.08, 0.09, 0.1), large=(0.08, 0.12, 0.18, 0.26, 0.38))
        return ctx.noise(torch.randn, x.shape).mul_(sigma).add_(x)


@register
class ShotNoise(Corruption):
    """The grain of too few photons, which is strongest where the image is bright."""

    name = "shot-noise"
    title = "Shot noise"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        photons = constant(x, severity, small=(500, 250, 100, 75, 50), large=(60, 25, 12, 5, 3))
        # Looked up from uniform draws: torch.poisson has no stream for each image.
        quantile = ctx.noise(torch.rand, x.shape).mul_(_QUANTILES).floor_()
        place = (x * LEVELS).round_().mul_(_QUANTILES).add_(quantile).int()
        return to_unit(_poisson_quantiles(photons, x.device).index_select(0, place.flatten()).view(x.shape))


@register
class ImpulseNoise(Corruption):
    """Dead and stuck pixels, or bits that flipped on the way."""

    name = "impulse-noise"
    title = "Impulse noise"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        share = constant(x, severity, small=(0.01, 0.02, 0.03, 0.05, 0.07), large=(0.03, 0.06, 0.09, 0.17, 0.27))
        draw = ctx.noise(torch.rand, x.shape)
        # -1 for the lowest draws and 1 for the highest, which clipping makes black and white; otherwise 0.
        push = draw.sub_(0.5).div_((1 - share) / 2).trunc_()
        return push.add_(x)


@lru_cache(maxsize=10)
def _poisson_quantiles(photons: int, device: torch.device) -> Tensor:
    """Return evenly spaced quantiles of the noisy grey level, for one true level after another."""
    means = torch.linspace(0, photons, LEVELS + 1, dtype=torch.float64)[:, None]
    at_most = torch.special.gammaincc(torch.arange(1, photons + 1, dtype=torch.float64), means)
    shares = (torch.arange(_QUANTILES, dtype=torch.float64) + 0.5) / _QUANTILES
    counts = torch.searchsorted(at_most, shares.repeat(LEVELS + 1, 1)).flatten()  # any more than `photons` is white
    return ((counts * LEVELS + photons // 2) // photons).byte().to(device)
