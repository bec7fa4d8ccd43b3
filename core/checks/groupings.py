"""Ways of dividing the images into slices. None looks at which images are wrong, or the tests would not hold."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Caveat
from faultlens.core.checks.clean_pass import QUALITIES, CleanPass
from faultlens.core.results.audit import MIN_SCORED, SliceKind

BINS = 5
_MAX_CLUSTERS = 12
_IMAGES_PER_CLUSTER = 50
_MAX_FITTED = 5000


@dataclass(frozen=True)
class Grouping:
    kind: SliceKind
    source: str  # such as the column's name
    codes: NDArray[np.int64]  # for each image, its place in `names`
    names: list[str]
    note: str = ""  # what was done to make it fit
    caveat: Caveat | None = None
    fewest_scored: int = MIN_SCORED  # images with which a slice counts for `worst_slice` without being weak


def by_class(labels: NDArray[np.int64], classes: Sequence[str]) -> Grouping:
    return Grouping(SliceKind.CLASS, "class", labels, [f"class {name}" for name in classes])


def by_qualities(seen: CleanPass) -> Iterator[Grouping]:
    for name, values in zip(QUALITIES, seen.qualities.T, strict=True):
        # Rounded, so that images which are alike are not parted by the last bits of a sum.
        rounded = pd.Series(values, dtype=np.float64).round(5)
        codes, ranges = binned(rounded, rounded.map("{:.3g}".format))
        names = [f"{name} {words}" for words in ranges]
        if len(names) > 1:
            names[0] += " (lowest)"
            names[-1] += " (highest)"
        yield Grouping(SliceKind.QUALITY, name, codes, names)


def by_features(features: NDArray[np.float32], seed: int) -> Iterator[Grouping]:
    from scipy.cluster.vq import kmeans2, vq

    rng = np.random.default_rng(seed)
    fitted = features[rng.permutation(len(features))[:_MAX_FITTED]].astype(np.float64)
    distinct = len(np.unique(fitted.round(4), axis=0))
    count = min(_MAX_CLUSTERS, len(features) // _IMAGES_PER_CLUSTER, distinct)
    if count < 2:
        return
    with warnings.catch_warnings(action="ignore"):  # of a cluster that ends up empty, and so is no slice
        centres, _ = kmeans2(fitted, count, minit="++", seed=rng)
    codes = vq(features, centres.astype(np.float32))[0].astype(np.int64)
    yield Grouping(SliceKind.CLUSTER, "features", codes, [f"feature cluster {number + 1}" for number in range(count)])


def binned(values: "pd.Series[float]", texts: "pd.Series[str]") -> tuple[NDArray[np.int64], list[str]]:
    """Return each image's range, and the ranges in words. Equal values share one, so there may be fewer."""
    given = values.dropna()
    bins = (given.rank() - 1) * BINS // len(given)
    codes = np.zeros(len(values), dtype=np.int64)
    ranges: list[str] = []
    for _, members in given.groupby(bins):
        codes[members.index] = len(ranges)
        low, high = texts[members.sort_values(kind="stable").index[[0, -1]]]
        ranges.append(f"= {low}" if low == high else f"{low} to {high}")
    if len(given) < len(values):
        codes[values.isna()] = len(ranges)
        ranges.append("not given or not readable")
    return codes, ranges
