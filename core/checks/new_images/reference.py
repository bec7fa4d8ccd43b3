"""The labelled images that new ones are compared with, and how unlike them any image is.

The outlier score is Sun et al.'s distance to the fifth nearest training image, taken in each of the spaces that
describe an image. The last layer alone misses much: a model is trained to ignore what does not tell its classes apart.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base import Rate
from faultlens.core.base.rates import grouped_rate
from faultlens.core.checks.groupings import Grouping
from faultlens.core.checks.new_images.signals import LAST_LAYER, PROPERTIES, ImageSignals, Spaces, signals_of
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.store import references
from faultlens.core.store.references import AboutReference

OUTLIER_SHARE = 0.01  # of the reference's images that count as outliers
_NEIGHBOUR = 5
_NO_DISTANCE = 1e-3  # added before the logarithm
_MIN_SPREAD = 0.05  # of a space's log distances, so that one in which all known images agree does not drown the others
_AT_ONCE = 500
_MAPPED = 750


@dataclass(frozen=True)
class Reference:
    about: AboutReference
    distances: pd.DataFrame  # of each image: its signals, `label`, `group`, its distances, and its part of each column
    neighbours: Spaces
    mapped: NDArray[np.float32]  # the last layer's features of some of its images
    training_images: int  # among the neighbours; 0 if its own images stand in

    @classmethod
    def of(
        cls,
        about: AboutReference,
        model: Classifier,
        images: Samples,
        training: Samples | None,
        columns: Sequence[Grouping],
        ctx: Context,
    ) -> Self:
        share = len(images) / (len(images) + len(training or ()))
        own = signals_of(model, images, ctx.phase(0, share))
        groups = torch.arange(len(images)) if images.groups is None else images.groups
        if training is None:
            neighbours = own.spaces
            distances = _log_distances(own.spaces, neighbours, groups)
        else:
            neighbours = signals_of(model, training, ctx.phase(share, 1)).spaces
            distances = _log_distances(own.spaces, neighbours)
        parts = {f"part {place}": np.array(one.names)[one.codes] for place, one in enumerate(columns)}
        table = own.table.assign(label=images.labels.numpy(), group=groups.numpy(), **parts).join(distances)
        mapped = own.spaces[LAST_LAYER][torch.randperm(len(images), generator=ctx.rng("map"))[:_MAPPED].numpy()]
        return cls(about, table, neighbours, mapped, len(training or ()))

    @classmethod
    def read(cls, path: Path) -> Self:
        about, arrays = references.read(path)
        table = pd.read_parquet(io.BytesIO(arrays.pop("table").tobytes()))
        mapped, training_images = arrays.pop("mapped"), int(arrays.pop("training_images")[0])
        return cls(about, table, arrays, mapped, training_images)

    def as_bytes(self) -> bytes:
        table = np.frombuffer(self.distances.to_parquet(), dtype=np.uint8)
        own: dict[str, NDArray[Any]] = {
            "table": table,
            "mapped": self.mapped,
            "training_images": np.array([self.training_images]),
        }
        return references.as_bytes(self.about, self.neighbours | own)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Its images, with the columns that `scored` gives to new ones."""
        return self.with_scores(self.distances)

    @cached_property
    def accuracy(self) -> Rate:
        return grouped_rate((self.table["prediction"] == self.table["label"]).tolist(), 1, self.table["group"])

    def scored(self, signals: ImageSignals, groups: Tensor | None) -> pd.DataFrame:
        """Return the table of new images, with `group`, `distance` in the last layer, `outlier_score` and `outlier`."""
        table = signals.table.assign(group=np.arange(len(signals.table)) if groups is None else groups.numpy())
        return self.with_scores(table.join(_log_distances(signals.spaces, self.neighbours)))

    def part(self, name: str) -> pd.DataFrame:
        """Return its images that have this value of a column, such as `camera = B`."""
        return self.table[self.distances.filter(regex="^part ").eq(name).any(axis=1)]

    def with_scores(self, table: pd.DataFrame) -> pd.DataFrame:
        """The score is in standard deviations of the reference's own, and zero for its typical image."""
        known = self.distances.filter(regex="^to ")

        def standard(distances: pd.DataFrame) -> pd.DataFrame:
            return (distances[known.columns] - known.median()) / known.std().clip(_MIN_SPREAD)

        own, theirs = (standard(one).mean(axis=1) for one in (known, table))
        # A new image of the reference's kind passes the k-th highest of n with probability k / (n + 1).
        limit = own.nlargest(max(1, math.floor(OUTLIER_SHARE * (len(own) + 1)))).iloc[-1]
        return table.drop(columns=table.filter(regex="^(to|part) ").columns).assign(
            distance=standard(table)[f"to {LAST_LAYER}"],
            outlier_score=(theirs - own.median()) / max(own.std(), _MIN_SPREAD),
            outlier=theirs > limit + _NO_DISTANCE,
        )


def _log_distances(spaces: Spaces, neighbours: Spaces, groups: Tensor | None = None) -> pd.DataFrame:
    """With `groups`, the images are the neighbours themselves, and none counts one of its own group."""
    found = {}
    for name in sorted(neighbours):
        known, asked = torch.from_numpy(neighbours[name]), torch.from_numpy(spaces[name])
        if name != LAST_LAYER and not known.any():  # as the middle layers of an ONNX file
            continue
        if name == PROPERTIES:  # each on its own scale, and around zero, where distances round least
            centre, spread = known.mean(0), known.std(0).clamp_min(_MIN_SPREAD)
            known, asked = (known - centre) / spread, (asked - centre) / spread
        nearest = torch.empty(len(asked))
        for start in range(0, len(asked), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            distances = torch.cdist(asked[rows], known)
            if groups is not None:
                distances.masked_fill_(groups[rows, None] == groups, torch.inf)
            nearest[rows] = distances.topk(min(_NEIGHBOUR, len(known)), largest=False).values[:, -1]
        found[f"to {name}"] = (nearest + _NO_DISTANCE).log().numpy()
    return pd.DataFrame(found)
