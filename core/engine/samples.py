"""Labelled images at the model's size, read a batch at a time."""

import hashlib
import math
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from faultlens.core.base.rates import Rate, grouped_rate
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.transfers import to_device

DIGEST_BYTES = 8
_VALUES_AT_ONCE = 1 << 25
_THUMBNAIL_PIXELS = 64 * 64
_IMAGES_TO_TRY_ON = 4
_HASHED_AT_ONCE = 64


def is_small(shape: tuple[int, ...]) -> bool:
    """Say whether images [C, H, W] are thumbnails, like CIFAR-10's, and not photographs."""
    return shape[1] * shape[2] <= _THUMBNAIL_PIXELS


def by_image_size(limits: tuple[int, int], shape: tuple[int, ...]) -> int:
    """Return the first limit for thumbnails, and the second for photographs."""
    return limits[0] if is_small(shape) else limits[1]


def few_enough(count: int, shape: tuple[int, ...]) -> int:
    """Return `count`, or fewer if that many images [C, H, W] would be too much to hold at once."""
    return max(1, min(count, _VALUES_AT_ONCE // math.prod(shape)))


class Source(Protocol):
    """One that is slow and may be read from another thread, as files may, says so by `reads_ahead = True`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels, height and width."""

    def read(self, rows: Tensor) -> Tensor:
        """Return these images [N, C, H, W] on the CPU: uint8, or float in [0, 1]."""


@dataclass(frozen=True)
class InMemory:
    pixels: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[1:])

    def read(self, rows: Tensor) -> Tensor:
        return self.pixels.index_select(0, rows)


class Batch(NamedTuple):
    x: Tensor  # float [N, C, H, W] in [0, 1], on the device
    y: Tensor  # [N], on the device
    places: Tensor  # [N], positions in the Samples, on the CPU
    ids: list[str]

    def take(self, rows: Tensor) -> "Batch":
        rows_on_cpu = rows.cpu()
        ids = [self.ids[row] for row in rows_on_cpu.tolist()]
        return Batch(self.x[rows], self.y[rows], self.places[rows_on_cpu], ids)


@dataclass(frozen=True)
class Samples:
    """A read-only choice of rows from a source."""

    source: Source
    rows: Tensor
    labels: Tensor
    ids: tuple[str, ...]
    groups: Tensor | None = None  # [N]: images with one number show one item, and are not independent

    @classmethod
    def of(cls, source: Source, labels: Tensor, prefix: str) -> Self:
        """Take all of `source`, naming each image by its position."""
        count = len(labels)
        return cls(source, torch.arange(count), labels, tuple(f"{prefix}/{row}" for row in range(count)))

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Samples") -> "Samples":
        labels = torch.cat([self.labels, other.labels])
        return Samples(_Joined(self, other), torch.arange(len(labels)), labels, self.ids + other.ids)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def take(self, places: Tensor) -> Self:
        """Return the images at these positions, or those under a mask."""
        if places.dtype == torch.bool:
            places = places.nonzero()[:, 0]
        ids = tuple(self.ids[place] for place in places.tolist())
        groups = None if self.groups is None else self.groups[places]
        return replace(self, rows=self.rows[places], labels=self.labels[places], ids=ids, groups=groups)

    def without(self, ids: Container[str]) -> Self:
        return self.take(torch.tensor([image not in ids for image in self.ids], dtype=torch.bool))

    def split(self, count: int, rng: torch.Generator) -> tuple[Self, Self]:
        """Return a random `count` images in which every class has its share, and the rest, both in order."""
        shuffled = torch.randperm(len(self), generator=rng)
        grouped = shuffled[self.labels[shuffled].argsort(stable=True)]
        # Evenly spaced picks from the images sorted by class, from a random offset: each image is equally likely.
        offset = int(torch.randint(max(len(self), 1), (), generator=rng))
        count = min(count, len(self))
        picks = (torch.arange(count) * len(self) + offset) // max(count, 1)
        chosen = torch.zeros(len(self), dtype=torch.bool)
        chosen[grouped[picks]] = True
        return self.take(chosen), self.take(~chosen)

    def split_groups(self, count: int, rng: torch.Generator) -> tuple[Self, Self]:
        """As `split`, but every group stays whole, so the first part has only about `count` images."""
        if self.groups is None:
            return self.split(count, rng)
        _, groups = self.groups.unique(return_inverse=True)
        total = int(groups.max()) + 1
        # A group goes by its rarest class, so that those are spread over both parts.
        rarity = self.labels.bincount()[self.labels] * (int(self.labels.max()) + 1) + self.labels
        classes = rarity.new_zeros(total).scatter_reduce(0, groups, rarity, "amin", include_self=False)
        each_group = Samples.of(self.source, classes, "group")
        chosen = each_group.split(max(1, round(count * total / len(self))), rng)[0].rows
        is_chosen = torch.isin(groups, chosen)
        return self.take(is_chosen), self.take(~is_chosen)

    @property
    def mean_group_size(self) -> float:
        """The size of the group that an image is in, on average: the design effect, if its images always agree."""
        if self.groups is None:
            return 1.0
        sizes = self.groups.unique(return_counts=True)[1]
        return float(sizes.square().sum() / sizes.sum())

    def rate(self, correct: Tensor, trials: int = 1) -> Rate:
        """Return the rate of `correct` [N] out of `trials` for each image, with an interval over any groups."""
        return grouped_rate(correct.tolist(), trials, None if self.groups is None else self.groups.tolist())

    def load(self, places: Tensor, device: torch.device) -> Batch:
        return self._as_batch(self.source.read(self.rows[places]), places, device)

    def _as_batch(self, pixels: Tensor, places: Tensor, device: torch.device) -> Batch:
        x = _as_unit(to_device(pixels, device))
        return Batch(x, to_device(self.labels[places], device), places, [self.ids[place] for place in places.tolist()])

    def in_memory(self) -> Self:
        """Return them with their pixels read, for a machine that does not share this one's disk."""
        return replace(self, source=InMemory(self.source.read(self.rows)), rows=torch.arange(len(self)))

    def first(self, device: torch.device) -> Tensor:
        """Return a few images to try a model on."""
        count = min(few_enough(_IMAGES_TO_TRY_ON, self.shape), len(self))
        return self.load(torch.arange(count), device).x

    def batches(self, size: int, device: torch.device, order: Tensor | None = None) -> Iterator[Batch]:
        order = torch.arange(len(self)) if order is None else order
        parts = [order[start : start + size] for start in range(0, len(order), size)]
        # On a CPU the model has every core already.
        if len(parts) > 1 and backend_of(device).is_accelerator and getattr(self.source, "reads_ahead", False):
            return self._read_ahead(parts, device)
        return (self.load(places, device) for places in parts)

    def _read_ahead(self, parts: list[Tensor], device: torch.device) -> Iterator[Batch]:
        """Yield these batches, and read each while the one before is worked on."""
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(self.source.read, self.rows[parts[0]])
            for places, following in zip_longest(parts, parts[1:]):
                pixels = reading.result()
                if following is not None:
                    reading = reader.submit(self.source.read, self.rows[following])
                yield self._as_batch(pixels, places, device)

    def digests(self) -> list[bytes]:
        """Return a hash of each image's 8-bit pixels, by which the same image is known in another set."""
        found: list[bytes] = []
        at_once = few_enough(_HASHED_AT_ONCE, self.shape)
        for start in range(0, len(self), at_once):
            pixels = self.source.read(self.rows[start : start + at_once])
            if pixels.dtype != torch.uint8:
                pixels = to_bytes(pixels)
            for image in pixels.numpy():
                found.append(hashlib.sha1(image.tobytes(), usedforsecurity=False).digest()[:DIGEST_BYTES])
        return found


@dataclass(frozen=True)
class _Joined:
    first: Samples
    second: Samples

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape

    def read(self, rows: Tensor) -> Tensor:
        images = torch.empty(len(rows), *self.shape)
        early = rows < len(self.first)
        for part, mask, offset in ((self.first, early, 0), (self.second, ~early, len(self.first))):
            if mask.any():
                images[mask] = _as_unit(part.source.read(part.rows[rows[mask] - offset]))
        return images


def _as_unit(pixels: Tensor) -> Tensor:
    return to_unit(pixels) if pixels.dtype == torch.uint8 else pixels
