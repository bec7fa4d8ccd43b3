"""Pasting square patches on images, and the threats that allow it. A place is a patch's top row and left column."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from faultlens.core.engine.pixels import to_bytes, to_levels
from faultlens.core.engine.threat import ParametricThreat

_MILD_AREA = 0.15  # a larger patch may hide what the image shows


def paste(x: Tensor, content: Tensor, places: Tensor) -> Tensor:
    """Return images [N, C, H, W] with `content` [N or 1, C, S, S] at `places` [N, 2], where it must fit."""
    covered = _covered(x, places, content.shape[-1])
    return x.flatten(2).scatter(2, covered, content.flatten(2).expand_as(covered)).view(x.shape)


def cut(x: Tensor, places: Tensor, side: int) -> Tensor:
    """Return the squares [N, C, S, S] of images [N, C, H, W] at `places` [N, 2]."""
    return x.flatten(2).gather(2, _covered(x, places, side)).view(len(x), -1, side, side)


def _covered(x: Tensor, places: Tensor, side: int) -> Tensor:
    """Return the positions [N, C, S × S] of each patch's pixels in its flattened image."""
    top, left = places.long().view(-1, 2, 1, 1).unbind(1)
    steps = torch.arange(side, device=x.device)
    positions = (top + steps[:, None]) * x.shape[3] + left + steps
    return positions.flatten(1)[:, None].expand(-1, x.shape[1], -1)


@dataclass(frozen=True)
class PatchThreat(ParametricThreat):
    """One square that lies wholly inside the image. The parameters start with its place."""

    side: int
    shape: tuple[int, ...]  # of the images

    @property
    def area(self) -> float:
        return self.side**2 / (self.shape[1] * self.shape[2])

    @property
    def is_loose(self) -> bool:
        return self.area > _MILD_AREA

    @property
    def room(self) -> tuple[int, int]:
        """How many rows and columns a patch can start at."""
        return self.shape[1] - self.side + 1, self.shape[2] - self.side + 1

    def details(self, x: Tensor) -> dict[str, list[Any]]:
        places = x[:, :2].long().tolist()
        return {
            "chain": [f"a {self.side}×{self.side} patch at row {top}, column {left}" for top, left in places],
            "patch_top": [top for top, _ in places],
            "patch_left": [left for _, left in places],
            "patch_side": [self.side] * len(places),
        }

    @property
    def _size_text(self) -> str:
        return f"{self.side}×{self.side} pixels ({100 * self.area:.3g}% of the image)"

    def _inside(self, places: Tensor) -> Tensor:
        top, left = places.round().unbind(1)
        rows, columns = self.room
        return torch.stack([top.clamp(0, rows - 1), left.clamp(0, columns - 1)], 1)


class AnyPatch(PatchThreat):
    """Any content at any place. The parameters are the place, and then the flattened content."""

    @property
    def words(self) -> str:
        return f"any square of {self._size_text}"

    def enforce(self, x: Tensor, around: Tensor) -> Tensor:
        return torch.cat([self._inside(x[:, :2]), to_levels(x[:, 2:].clamp(0, 1))], 1)

    def render(self, x: Tensor, around: Tensor) -> Tensor:
        return paste(around, x[:, 2:].unflatten(1, (self.shape[0], self.side, self.side)), x[:, :2])


@dataclass(frozen=True)
class FixedPatch(PatchThreat):
    """The same content for all images. The parameters are the place alone, so no image can get a patch of its own."""

    pixels: Tensor = field(repr=False, compare=False)  # [C, S, S] in 8-bit levels, on the device
    sha256: str  # of the pixels, so that a checkpoint of another patch is not taken for this one's
    tries: int  # random places on each image

    @classmethod
    def of(cls, content: Tensor, shape: tuple[int, ...], tries: int) -> "FixedPatch":
        pixels = to_levels(content.clamp(0, 1))
        digest = hashlib.sha256(to_bytes(pixels).cpu().numpy().tobytes())
        return cls(pixels.shape[-1], shape, pixels, digest.hexdigest(), tries)

    @property
    def words(self) -> str:
        where = "a random place" if self.tries == 1 else f"the worst of {self.tries} random places"
        return f"one fixed square of {self._size_text} at {where}"

    @property
    def patch(self) -> Tensor:
        return self.pixels

    def enforce(self, x: Tensor, around: Tensor) -> Tensor:
        return self._inside(x)

    def render(self, x: Tensor, around: Tensor) -> Tensor:
        return paste(around, self.pixels[None], x)
