"""CAGFuzz's CycleGAN, at the images' own size and with three levels. Its images run from -1 to 1."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.transfers import random_on, to_device

_FILTERS = (32, 64, 128)
_SHRINKAGE = 8  # of a side, over the three levels
_MIN_SIDE = 16
_PIXELS_AT_ONCE = 1 << 15  # on a CPU, for its cache


def _down(inputs: int, outputs: int, norm: bool = True) -> nn.Sequential:
    after = nn.GroupNorm(outputs, outputs) if norm else nn.Identity()  # instance norm, in its faster form
    return nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2), after)


def _up(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2), nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(inputs, outputs, 4))


class UNet(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        small, middle, large = _FILTERS
        self.down = nn.ModuleList([_down(channels, small), _down(small, middle), _down(middle, large)])
        self.up = nn.ModuleList(
            nn.Sequential(*_up(inputs, outputs), nn.ReLU(), nn.GroupNorm(outputs, outputs))
            for inputs, outputs in ((large, middle), (2 * middle, small))
        )
        self.out = nn.Sequential(*_up(2 * small, channels), nn.Tanh())

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.down:
            x = layer(x)
            skips.append(x)
        for layer, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = torch.cat([layer(x), skip], 1)
        images: Tensor = self.out(x)
        return images


def discriminator(channels: int) -> nn.Module:
    """Return a network that scores each patch of an image."""
    layers = [_down(channels, 64, norm=False), _down(64, 128), _down(128, 256)]
    return nn.Sequential(*layers, nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(256, 1, 4))


def padded(x: Tensor) -> Tensor:
    """Return images in [0, 1] as the networks take them: from -1 to 1, with sides that are multiples of 8."""
    down, across = (max(-side % _SHRINKAGE, _MIN_SIDE - side) for side in x.shape[2:])
    return F.pad(2 * x - 1, (0, across, 0, down), mode="replicate").contiguous(memory_format=torch.channels_last)


class CycleGAN(nn.Module):
    """The two generators: `there` from one half of the training images to the other, and `back`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.there = UNet(channels)
        self.back = UNet(channels)

    @torch.no_grad()
    def round_trips(self, x: Tensor, count: int, noise: float, rng: torch.Generator) -> Tensor:
        """Return `count` mutants [N, count, C, H, W] of each image: there and back, or back and there, with noise."""
        images = padded(x)
        reverse = torch.rand(len(x) * count, generator=rng) < 0.5
        mutants = images.new_empty(len(reverse), *images.shape[1:])
        in_cache = max(1, _PIXELS_AT_ONCE // images[0, 0].numel())
        at_once = len(mutants) if backend_of(x.device).is_accelerator else in_cache
        for first, second, chosen in ((self.there, self.back, ~reverse), (self.back, self.there, reverse)):
            places = to_device(chosen.nonzero()[:, 0], x.device)
            if len(places) == 0:
                continue
            halfway = first(images)[places // count]
            noisy = halfway + noise * random_on(x.device, torch.randn, halfway.shape, rng)
            mutants[places] = torch.cat([second(part) for part in noisy.split(at_once)])
        return (mutants[..., : x.shape[2], : x.shape[3]].reshape(len(x), count, *x.shape[1:]) + 1) / 2
