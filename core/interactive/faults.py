"""Sorts many failures into a few faults: by confusion pair, and by likeness inside the model."""

import math

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.cases import as_samples, surprise_of
from faultlens.core.runner.subject import ModelSubject
from faultlens.core.store.cases import CaseSet

_GROUPS, _FOR_THE_REST, _MOST_FEATURES = 20, 5, 64


def faults(subject: ModelSubject, ctx: Context, run: str) -> pd.DataFrame:
    cases = subject.loader.workspace.find(run).cases()
    return grouped(cases.table, _features(subject, cases, ctx))


def surprise(subject: ModelSubject, ctx: Context, run: str) -> pd.DataFrame:
    return surprise_of(subject.model, subject.loader.workspace.find(run).cases(), ctx)


def grouped(table: pd.DataFrame, features: NDArray[np.float32]) -> pd.DataFrame:
    """Return each case's `group`, and its `oddness`: how far it is from the group's centre.

    The commonest pairs get groups of their own, and very large ones several. The rest are clustered together. The
    former come first, and each kind largest first.
    """
    pairs = sorted(map(np.asarray, table.groupby(["label", "prediction"]).indices.values()), key=len, reverse=True)
    usual, groups = max(20, 2 * len(table) / _GROUPS), list[NDArray[np.intp]]()
    while pairs and len(groups) < _GROUPS - min(_FOR_THE_REST, len(pairs)) + (len(pairs) <= _FOR_THE_REST) * len(pairs):
        rows = pairs.pop(0)
        groups += _clusters(rows, features, min(4, math.ceil(len(rows) / usual)))
    rest = _clusters(np.concatenate(pairs), features, min(_FOR_THE_REST, len(pairs))) if pairs else []
    group, oddness = np.zeros(len(table), dtype=int), np.zeros(len(table))
    for number, rows in enumerate(rows for kind in (groups, rest) for rows in sorted(kind, key=len, reverse=True)):
        group[rows], oddness[rows] = number, np.linalg.norm(features[rows] - features[rows].mean(0), axis=1)
    return pd.DataFrame({"group": group, "oddness": oddness})


def _clusters(rows: NDArray[np.intp], features: NDArray[np.float32], count: int) -> list[NDArray[np.intp]]:
    from sklearn.cluster import KMeans

    if (count := min(count, len(np.unique(features[rows[:200]], axis=0)))) < 2:
        return [rows]
    labels = KMeans(count, n_init=2, random_state=0).fit_predict(features[rows])
    return [rows[labels == label] for label in np.unique(labels)]


@torch.no_grad()
def _features(subject: ModelSubject, cases: CaseSet, ctx: Context) -> NDArray[np.float32]:
    """Return the last hidden layer on each case and on its seed, each of length 1."""
    recorder, sides = Recorder(subject.model, as_samples(cases).first(ctx.device)), []
    for samples in (as_samples(cases), as_samples(cases, seeds=True)):
        parts = []
        for batch in samples.batches(ctx.batch_size, ctx.device):
            trace = recorder(batch.x)
            hidden = trace.layers[trace.hidden].cpu()
            if hidden.shape[1] > _MOST_FEATURES:  # a random projection keeps distances, and the memory small
                hidden = hidden @ torch.randn(hidden.shape[1], _MOST_FEATURES, generator=ctx.rng("projection"))
            parts.append(torch.nn.functional.normalize(hidden.nan_to_num()))
        sides.append(torch.cat(parts))
    return torch.cat(sides, 1).numpy()
