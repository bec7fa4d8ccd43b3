"""Sorts many failures into a few faults: by confusion pair, and by likeness inside the model."""

import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.engine import Context, Samples
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.evaluation.picking import surprise_of
from faultlens.core.store.cases import CaseSet
from faultlens.core.studies.runner.subject import ModelSubject

Rows = NDArray[np.intp]
Features = NDArray[np.float32]
Group = tuple[Rows, NDArray[np.floating]]  # its cases, and the oddness of each

_GROUPS = 20
_FOR_THE_REST = 5
_MAX_PER_PAIR = 4
_MIN_TO_SPLIT = 20  # cases
_EXAMINED = 200  # cases of a group that is not split, among which its typical ones are found
_MAX_CLUSTERED = 5000  # cases of the rarer pairs; past that, each pair stays whole and a sample speaks for it
_MAX_FEATURES = 64


def faults(subject: ModelSubject, ctx: Context, run: str) -> pd.DataFrame:
    cases = subject.loader.workspace.find(run).cases()
    return grouped(cases.columns("label", "prediction"), _feature_reader(subject, cases, ctx))


def surprise(subject: ModelSubject, ctx: Context, run: str) -> pd.DataFrame:
    return surprise_of(subject.model, subject.loader.workspace.find(run).cases(), ctx)


def grouped(table: pd.DataFrame, features_of: Callable[[Rows], Features]) -> pd.DataFrame:
    """Return each case's `group`, and its `oddness`: how far it is from the group's centre, if that was measured.

    The commonest pairs get groups of their own, and very large ones several. The rest are clustered together. The
    former come first, and each kind largest first. The model sees every case only where that decides its group.
    """
    pairs = sorted(map(np.asarray, table.groupby(["label", "prediction"]).indices.values()), key=len, reverse=True)
    usual_size = max(_MIN_TO_SPLIT, 2 * len(table) / _GROUPS)
    own: list[Group] = []
    while pairs and len(own) < (_GROUPS if len(pairs) <= _FOR_THE_REST else _GROUPS - _FOR_THE_REST):
        rows = pairs.pop(0)
        own += _split(rows, min(_MAX_PER_PAIR, math.ceil(len(rows) / usual_size)), features_of)
    rest = list(_rarer_pairs(pairs, features_of))
    group = np.zeros(len(table), dtype=int)
    oddness = np.zeros(len(table))
    for number, (rows, distances) in enumerate([*_largest_first(own), *_largest_first(rest)]):
        group[rows] = number
        oddness[rows] = distances
    return pd.DataFrame({"group": group, "oddness": oddness})


def _largest_first(groups: list[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: len(group[0]), reverse=True)


def _split(rows: Rows, count: int, features_of: Callable[[Rows], Features]) -> Iterator[Group]:
    if count < 2:
        examined = _sample(rows, _EXAMINED)
        yield _group(rows, examined, features_of(examined))
        return
    features = features_of(rows)
    for members in _clusters(features, count):
        yield rows[members], _from_centre(features[members])


def _rarer_pairs(pairs: list[Rows], features_of: Callable[[Rows], Features]) -> Iterator[Group]:
    if not pairs:
        return
    count = min(_FOR_THE_REST, len(pairs))
    if sum(map(len, pairs)) <= _MAX_CLUSTERED:
        yield from _split(np.concatenate(pairs), count, features_of)
        return
    samples = [_sample(rows, math.ceil(_MAX_CLUSTERED / len(pairs))) for rows in pairs]
    features = np.split(features_of(np.concatenate(samples)), np.cumsum([len(rows) for rows in samples])[:-1])
    for members in _clusters(np.stack([of_pair.mean(0) for of_pair in features]), count):
        rows, examined, found = (
            np.concatenate([each[pair] for pair in members]) for each in (pairs, samples, features)
        )
        yield _group(rows, examined, found)


def _sample(rows: Rows, count: int) -> Rows:
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _group(rows: Rows, examined: Rows, features: Features) -> Group:
    oddness = pd.Series(_from_centre(features), examined).reindex(rows, fill_value=np.inf)
    return rows, oddness.to_numpy()


def _clusters(features: Features, count: int) -> list[Rows]:
    from scipy.cluster.vq import kmeans2

    distinct = len(np.unique(features[_sample(np.arange(len(features)), _EXAMINED)], axis=0))
    with warnings.catch_warnings(action="ignore"):  # of a cluster that ends up empty, and is simply left out
        labels = kmeans2(features, min(count, distinct), minit="++", seed=0)[1]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _from_centre(features: Features) -> NDArray[np.floating]:
    distances: NDArray[np.floating] = np.linalg.norm(features - features.mean(0), axis=1)
    return distances


def _feature_reader(subject: ModelSubject, cases: CaseSet, ctx: Context) -> Callable[[Rows], Features]:
    """Return what gives the last hidden layer on some cases and on their seeds, each of length 1."""
    images = as_samples(cases)
    seeds = as_samples(cases, seeds=True)
    seed_numbers = pd.factorize(cases.columns("seed")["seed"])[0]
    recorder = Recorder(subject.model, images.first(ctx.device))

    def features_of(rows: Rows) -> Features:
        _, first, again = np.unique(seed_numbers[rows], return_index=True, return_inverse=True)
        of_seeds = _hidden(recorder, seeds, rows[first], ctx)[again]  # a fuzzer makes many cases of one
        return torch.cat([_hidden(recorder, images, rows, ctx), of_seeds], 1).numpy()

    return features_of


@torch.no_grad()
def _hidden(recorder: Recorder, samples: Samples, rows: Rows, ctx: Context) -> Tensor:
    found = []
    for batch in samples.batches(ctx.batch_size, ctx.device, torch.tensor(rows)):
        trace = recorder(batch.x)
        hidden = trace.layers[trace.hidden].cpu()
        if hidden.shape[1] > _MAX_FEATURES:  # a random projection keeps distances, and the memory small
            hidden = hidden @ torch.randn(hidden.shape[1], _MAX_FEATURES, generator=ctx.rng("projection"))
        found.append(torch.nn.functional.normalize(hidden.nan_to_num()))
    return torch.cat(found)
