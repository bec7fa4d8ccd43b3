"""A network that is cut down to its unstable ReLUs, here called units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.methods.proofs.envelope import Envelope
from faultlens.core.methods.proofs.intervals import Interval
from faultlens.core.methods.proofs.regions import Region


class Affine(NamedTuple):
    """R functions for each of B images, of the change to the pixels and of the units' outputs."""

    pixels: Tensor  # [B, R, d]
    units: Tensor  # [B, R, U]
    offset: Tensor  # [B, R]
    rounding: Tensor  # [B, R]: the model's own value, in float32, is at most this far from the function's

    @staticmethod
    def joined(parts: list["Affine"]) -> "Affine":
        return Affine(*(torch.cat(each, 1) for each in zip(*parts, strict=True)))

    def negated(self) -> "Affine":
        return Affine(-self.pixels, -self.units, -self.offset, self.rounding)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Affine":
        return Affine(*map(change, self))

    def rows(self, index: Tensor) -> "Affine":
        """Return the rows [B, k] of each image."""
        images = torch.arange(len(index), device=index.device)[:, None]
        return self.map(lambda part: part[images, index])


@dataclass(frozen=True)
class Reduced:
    """Equals the network throughout `region`. A unit's input depends only on units of earlier stages."""

    region: Region
    inputs: Affine  # a row for each unit
    ranges: Interval  # of those [B, U]
    edges: tuple[int, ...]  # where each stage starts, and the last ends

    @property
    def stages(self) -> list[slice]:
        return [slice(start, end) for start, end in pairwise(self.edges)]

    @cached_property
    def envelope(self) -> Envelope | None:
        """Of the first stage. It holds for a box, and is of no use in an L2 ball."""
        if self.region.radius is not None or not self.stages:
            return None
        first = self.stages[0]
        ranges = Interval(self.ranges.low[:, first], self.ranges.high[:, first])
        return Envelope(self.inputs.pixels[:, first], ranges.chord(), self.region.up)

    def rough(self) -> "Reduced":
        """Return it in float32, to search in. No proof rests on that."""
        ranges = Interval(self.ranges.low.float(), self.ranges.high.float())
        return Reduced(self.region.rough(), self.inputs.map(Tensor.float), ranges, self.edges)

    def take(self, images: slice) -> "Reduced":
        ranges = Interval(self.ranges.low[images], self.ranges.high[images])
        return Reduced(self.region.take(images), self.inputs.map(lambda part: part[images]), ranges, self.edges)
