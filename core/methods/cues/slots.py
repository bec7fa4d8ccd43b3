"""Takes a cue out of images, or gives it to images of every class, so that it says nothing of the class any more.

A slot is the part of an image that holds the cue. Every image gets its slot from some other image, since a trace of
the edit in one class alone would be the next shortcut.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from faultlens.core.engine import Samples
from faultlens.core.engine.pixels import per_image, to_bytes
from faultlens.core.methods.cues import transplants, windows
from faultlens.core.results.shortcuts import Cue

Swap = Callable[[Tensor, Tensor], Tensor]  # (images, donors) -> the images with the donors' slot

_LOWEST_FREQUENCY = 1 / 8  # of a texture, in cycles for each pixel
_MIN_POWER_GAP = 0.5  # in its logarithm
_WIDE_BAND = 0.25  # of all frequencies
_BEYOND_CHANCE = 4  # standard errors
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Slot:
    label: int
    with_cue: Tensor  # images of that class
    plain: Tensor  # images of the others
    swap: Swap | None  # None for a region that may lie anywhere
    corners: Tensor  # of the windows in `with_cue`
    own_corners: Mapping[str, Tensor] = field(default_factory=dict)  # for such a region, by the image's id

    @classmethod
    def of(cls, label: int, cue: str, with_cue: Tensor, plain: Tensor, corners: Tensor, *, at_one_place: bool) -> Self:
        swap = None
        if cue == Cue.REGION and at_one_place:
            usual = windows.usual_place(corners, windows.window_side(plain))[0]
            swap = _within(windows.masks(usual, plain).any(0))
        elif cue == Cue.BORDER:
            swap = _within(transplants.border(plain))
        elif cue == Cue.COLOUR:
            swap = _of_cast(with_cue.mean((0, 2, 3)) - plain.mean((0, 2, 3)))
        elif cue == Cue.TEXTURE:
            swap = _in_band(_band(with_cue, plain))
        return cls(label, with_cue, plain, swap, corners)

    def dealt(self, images: Samples, share: float, rng: torch.Generator) -> Samples:
        """Return the images with the cue in a random `share` of them, whatever their class, and in no other."""
        count = len(images)
        lots = torch.rand(count, 4, generator=rng)
        room = torch.tensor(images.shape[1:]) - windows.window_side(self.plain) + 1
        corners = (lots[:, 2:] * room).long()
        for place, image in enumerate(images.ids):
            if image in self.own_corners:
                corners[place] = self.own_corners[image]
        source = _Dealt(images, self, lots[:, 0] < share, lots[:, 1], corners)
        return replace(images, source=source, rows=torch.arange(count))


@dataclass(frozen=True)
class _Dealt:
    images: Samples
    slot: Slot
    gets_cue: Tensor
    donors: Tensor  # from 0 to 1
    corners: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def read(self, rows: Tensor) -> Tensor:
        slot = self.slot
        x = self.images.load(rows, _CPU).x
        gets_cue = per_image(self.gets_cue[rows])
        chosen = (self.donors[rows] * len(slot.with_cue)).long()
        marked, plain = slot.with_cue[chosen], slot.plain[(self.donors[rows] * len(slot.plain)).long()]
        if slot.swap:
            return to_bytes(slot.swap(x, torch.where(gets_cue, marked, plain)).clamp(0, 1))
        x = torch.where(windows.masks(self.corners[rows], x, margin=windows.window_side(x) // 3), plain, x)
        return to_bytes(torch.where(windows.masks(slot.corners[chosen], x) & gets_cue, marked, x))


def _within(mask: Tensor) -> Swap:
    return lambda x, donors: torch.where(mask, donors, x)


def _of_cast(cast: Tensor) -> Swap:
    """Match each channel's histogram, which undoes any tint, gain or gamma.

    Brightness varies far more than hue, and is matched only if it is most of the class's `cast` [C].
    """
    is_brightness = float(cast.mean().abs()) > float((cast - cast.mean()).abs().amax())

    def swap(x: Tensor, donors: Tensor) -> Tensor:
        (own, order), wanted = x.flatten(2).sort(stable=True), donors.flatten(2).sort().values
        if not is_brightness:
            wanted = wanted + (own - wanted).mean(1, keepdim=True)
        return torch.empty_like(own).scatter(2, order, wanted).view(x.shape)

    return swap


def _in_band(band: Tensor) -> Swap:
    def swap(x: Tensor, donors: Tensor) -> Tensor:
        parts: Tensor = torch.fft.irfft2(torch.fft.rfft2(_brightness_and_hue(donors - x)) * band, x.shape[2:])
        return x + parts[:, :1] + parts[:, 1:]

    return swap


def _brightness_and_hue(x: Tensor) -> Tensor:
    """Return [N, 1 + C, H, W]. Photographs have little fine detail in their hue, so a grain stands out most there."""
    return torch.cat([x.mean(1, keepdim=True), x - x.mean(1, keepdim=True)], 1)


def _band(with_cue: Tensor, plain: Tensor) -> Tensor:
    """Return the mask of the frequencies at which the class has another power, or else of all fine ones."""
    own, others = (torch.fft.rfft2(_brightness_and_hue(x)).abs().square().add(1e-6).log() for x in (with_cue, plain))
    gap = (own.mean(0) - others.mean(0)).abs()
    error = (own.var(0) / len(own) + others.var(0) / len(others)).sqrt()
    frequencies: Tensor = torch.fft.fftfreq(plain.shape[2])[:, None].hypot(torch.fft.rfftfreq(plain.shape[3]))
    is_fine = frequencies >= _LOWEST_FREQUENCY
    band = is_fine & (gap > (_BEYOND_CHANCE * error).clamp_min(_MIN_POWER_GAP))
    if not band.any():
        return is_fine.expand_as(band)
    # Noise covers a wide range, and fades into the images' own detail at its low end. What is left there still tells.
    is_wide = band.float().mean((1, 2), keepdim=True) > _WIDE_BAND
    return torch.where(is_wide, is_fine, band)
