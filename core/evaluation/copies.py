"""The table `duplicates`: images that have a copy in their own split, or among the training images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.engine import Context, Samples
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.samples import InMemory, few_enough
from faultlens.core.evaluation.leaks import MAX_VALUES_DECODED
from faultlens.core.methods.copies.search import near_copies
from faultlens.core.methods.copies.views import SIDE, thumbnails
from faultlens.core.results.copies import COLUMNS, Likeness

_READ_AT_ONCE = 512
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Copies:
    table: pd.DataFrame
    searched: int  # training images


@dataclass(frozen=True)
class _Read:
    samples: Samples
    small: Tensor
    digests: list[bytes]


def find_copies(images: Samples, split: str, train: Samples | None, ctx: Context, *, in_full: bool) -> Copies:
    """Of a large training set only a sample is read, unless that holds a copy or the search is to be made `in_full`."""
    own = _read(images, ctx.phase(0, 0.1))
    if train is None:
        return Copies(_table(own, split, _read(images.take(torch.arange(0)), ctx), ctx.phase(0.1, 1)), 0)
    count = len(train) if in_full else MAX_VALUES_DECODED // math.prod(train.shape)
    sample, rest = train.split(count, ctx.rng("overlap"))
    others = _read(sample, ctx.phase(0.1, 0.5))
    table = _table(own, split, others, ctx.phase(0.5, 1))
    if len(rest) and (table["other_split"] == "train").any():
        others = _read(train, ctx.phase(0.1, 0.5))
        table = _table(own, split, others, ctx.phase(0.5, 1))
    if train.groups is not None and images.groups is not None:
        pairs = _same_key(images.groups.tolist(), train.groups.tolist())
        rows = [_row(images, row, train, other, "train", Likeness.GROUP, math.nan) for row, other in pairs]
        table = _as_table([*table.to_dict("records"), *rows])
    return Copies(table, len(others.samples))


def redundant(table: pd.DataFrame) -> list[str]:
    """Return the test images to leave out, so that none has a copy. Of copies with one label, the first stays."""
    is_first = (table["other_split"] == "test") & (table["image"] < table["other"])
    return table.loc[~is_first | (table["label"] != table["other_label"]), "image"].tolist()


def _read(samples: Samples, ctx: Context) -> _Read:
    small = torch.empty(len(samples), SIDE, SIDE, dtype=torch.uint8)
    digests: list[bytes] = []
    for batch in samples.batches(few_enough(_READ_AT_ONCE, samples.shape), _CPU):
        ctx.check()
        small[batch.places] = thumbnails(batch.x)
        digests += Samples.of(InMemory(to_bytes(batch.x)), batch.y, "").digests()
        ctx.progress(len(digests), len(samples))
    return _Read(samples, small, digests)


def _table(own: _Read, split: str, others: _Read, ctx: Context) -> pd.DataFrame:
    images, train = own.samples, others.samples
    equal = _same_key(own.digests, others.digests)
    rows = [_row(images, row, train, other, "train", Likeness.EXACT, 1) for row, other in equal]
    within = [(row, other, Likeness.EXACT, 1.0) for row, other in _same_key(own.digests, own.digests) if row != other]
    near = near_copies(own.small, others.small, min(images.shape[1:]), ctx)
    for row, other, similarity in zip(*(one.tolist() for one in near), strict=True):
        if other >= len(images):
            rows.append(_row(images, row, train, other - len(images), "train", Likeness.NEAR, similarity))
        elif images.groups is None or images.groups[row] != images.groups[other]:  # those are known to be alike
            within.append((row, other, Likeness.NEAR, similarity))
    for row, other, likeness, similarity in within:
        rows += [_row(images, a, images, b, split, likeness, similarity) for a, b in ((row, other), (other, row))]
    return _as_table(rows)


def _same_key(keys: Sequence[object], others: Sequence[object]) -> Iterator[tuple[int, int]]:
    """Pair each with the first of `others` that equals it."""
    first = {key: place for place, key in reversed(list(enumerate(others)))}
    return ((place, first[key]) for place, key in enumerate(keys) if key in first)


def _row(
    images: Samples, row: int, others: Samples, other: int, split: str, likeness: Likeness, similarity: float
) -> dict[Any, Any]:
    labels = int(images.labels[row]), int(others.labels[other])
    return dict(
        zip(COLUMNS, (images.ids[row], others.ids[other], split, similarity, likeness.value, *labels), strict=True)
    )


def _as_table(rows: list[dict[Any, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    return table.drop_duplicates(["image", "other", "other_split"], ignore_index=True)
