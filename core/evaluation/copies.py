"""The table `duplicates`: images that have a copy in their own split, or among the training images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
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
        pairs = _same_key(images.groups.tolist(), train.groups.tolist(), Likeness.GROUP, math.nan)
        table = _joined(table, _named(pairs, images, train, "train"))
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
    first, second, similarity = near_copies(own.small, others.small, min(images.shape[1:]), ctx)
    near = _pairs(first.numpy(), second.numpy(), Likeness.NEAR, similarity.double().numpy())
    is_leak = near["second"] >= len(images)
    near_leaks = near[is_leak].assign(second=near["second"][is_leak] - len(images))
    leaks = pd.concat([_same_key(own.digests, others.digests, Likeness.EXACT, 1.0), near_leaks])
    near = near[~is_leak]
    if images.groups is not None:  # the images of one item are known to be alike
        groups = images.groups.numpy()
        near = near[groups[near["first"]] != groups[near["second"]]]
    equal = _same_key(own.digests, own.digests, Likeness.EXACT, 1.0)
    within = pd.concat([equal[equal["first"] != equal["second"]], near], ignore_index=True)
    turned = within.rename(columns={"first": "second", "second": "first"})
    both_ways = pd.concat([within, turned]).sort_index(kind="stable").drop_duplicates(["first", "second"])
    return _joined(_named(leaks, images, train, "train"), _named(both_ways, images, images, split))


def _pairs(first: ArrayLike, second: ArrayLike, likeness: Likeness, similarity: ArrayLike) -> pd.DataFrame:
    """Pairs are kept as columns of places: a set with many copies has several pairs for each image."""
    places = {"first": np.asarray(first, dtype=np.int64), "second": np.asarray(second, dtype=np.int64)}
    return pd.DataFrame({**places, "kind": likeness.value, "similarity": similarity})


def _same_key(keys: Sequence[object], others: Sequence[object], likeness: Likeness, similarity: float) -> pd.DataFrame:
    """Pair each with the first of `others` that equals it."""
    first = {key: place for place, key in reversed(list(enumerate(others)))}
    places = [place for place, key in enumerate(keys) if key in first]
    return _pairs(places, [first[keys[place]] for place in places], likeness, similarity)


def _named(pairs: pd.DataFrame, images: Samples, others: Samples, split: str) -> pd.DataFrame:
    first, second = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    table = pairs.assign(
        image=np.array(images.ids, dtype=object)[first],
        other=np.array(others.ids, dtype=object)[second],
        other_split=split,
        label=images.labels.numpy()[first],
        other_label=others.labels.numpy()[second],
    )
    return table[list(COLUMNS)].astype(COLUMNS)


def _joined(*tables: pd.DataFrame) -> pd.DataFrame:
    """A pair that is found twice keeps its first row, so an exact copy is not listed as a near one too."""
    return pd.concat(tables).drop_duplicates(["image", "other", "other_split"], ignore_index=True)
