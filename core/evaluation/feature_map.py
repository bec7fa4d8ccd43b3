"""Lays images out on a plane by the model's features: t-SNE of some landmarks, and the rest beside their neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FEATURES = 96  # that are kept of the last layer's input
_MAX_LANDMARKS = 1500
_MIN_FOR_TSNE = 8
_PERPLEXITY = 30
_STEPS = 500
_NEIGHBOURS = 5
_REACH = 0.05  # on the plane, within which a neighbour pulls, so that no image lands between two clusters
_AT_ONCE = 2000


@dataclass(frozen=True)
class FeatureMap:
    features: Floats  # of the landmarks, at length 1
    places: Floats  # [landmarks, 2], from 0 to 1

    @classmethod
    def of(cls, features: Floats, seed: int) -> Self:
        from sklearn.manifold import TSNE

        distinct = np.unique(features, axis=0)
        landmarks = np.random.default_rng(seed).permutation(distinct)[:_MAX_LANDMARKS]
        places = landmarks[:, :2]
        if len(landmarks) >= _MIN_FOR_TSNE:
            perplexity = min(_PERPLEXITY, (len(landmarks) - 1) / 3)
            places = TSNE(perplexity=perplexity, max_iter=_STEPS, random_state=seed % 2**32).fit_transform(landmarks)
        extent = np.ptp(places, axis=0)
        scaled = np.where(extent > 0, (places - places.min(0)) / np.maximum(extent, 1e-12), 0.5)
        return cls(landmarks, scaled.astype(np.float32))

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        return cls(table.drop(columns=["x", "y"]).to_numpy(np.float32), table[["x", "y"]].to_numpy(np.float32))

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.features).rename(columns=str).assign(x=self.places[:, 0], y=self.places[:, 1])

    def place(self, features: Floats) -> Floats:
        """Return the places [N, 2] of any images."""
        return np.concatenate([self._place(features[at : at + _AT_ONCE]) for at in range(0, len(features), _AT_ONCE)])

    def _place(self, features: Floats) -> Floats:
        squares = (2 - 2 * features @ self.features.T).clip(1e-6)
        count = min(_NEIGHBOURS, len(self.features))
        nearest = np.argpartition(squares, range(count), axis=1)[:, :count]
        places = self.places[nearest]
        is_near = np.linalg.norm(places - places[:, :1], axis=2) < _REACH
        weights = is_near / np.take_along_axis(squares, nearest, 1)
        return np.asarray((weights[..., None] * places).sum(1) / weights.sum(1, keepdims=True), dtype=np.float32)
