"""A count out of a total, with its 95% Wilson interval."""

import math
from collections.abc import Sequence
from typing import NotRequired, TypedDict, TypeGuard

FLOAT_SLACK = 1e-9  # by which a difference of shares may pass a limit that it equals
_Z_95 = 1.959963984540054


class Rate(TypedDict):
    count: int
    total: int
    low: float | None
    high: float | None


class Value(TypedDict):
    """A figure that is no count of images, with its 95% interval if it has one."""

    value: float
    low: NotRequired[float | None]
    high: NotRequired[float | None]


Score = Rate | Value


def is_rate(score: Score) -> TypeGuard[Rate]:
    return "total" in score


def rate(count: int, total: int) -> Rate:
    """Return `count` of `total`. An empty total has no interval."""
    if total == 0:
        return Rate(count=0, total=0, low=None, high=None)
    low, high = _wilson(count, total)
    return Rate(count=count, total=total, low=low, high=high)


def clustered_rate(counts: Sequence[int], each: int | Sequence[int]) -> Rate:
    """Return the rate of trials that come in clusters, such as the variants of one image.

    `counts` has the successes of each cluster, and `each` its trials. The interval is Wilson's for as many independent
    trials as would vary as much (Kish's effective size). One cluster of all and one of none are counted in, or a few
    alike would look exact.
    """
    sizes = [each] * len(counts) if isinstance(each, int) else each
    count = sum(counts)
    total = sum(sizes)
    if total in (0, len(counts)):
        return rate(count, total)
    usual = total / len(sizes)
    clusters = [(0.0, usual), (usual, usual), *zip(counts, sizes, strict=True)]
    mean = (count + usual) / (total + 2 * usual)
    variance = sum(((successes - mean * size) / usual) ** 2 for successes, size in clusters) / len(clusters)
    trials = min(total, len(counts) * mean * (1 - mean) / variance)
    low, high = _wilson(count / total * trials, trials)
    return Rate(count=count, total=total, low=low, high=high)


def share(value: Rate) -> float | None:
    """Return count / total, or None where that is not defined."""
    return value["count"] / value["total"] if value["total"] else None


def clearly_above(first: Rate, second: Rate) -> bool:
    """Say whether the whole interval of `first` lies above that of `second`."""
    return first["low"] is not None and second["high"] is not None and first["low"] > second["high"]


def _wilson(count: float, total: float) -> tuple[float, float]:
    spread = _Z_95**2
    centre = (count + spread / 2) / (total + spread)
    half = _Z_95 * math.sqrt(count * (total - count) / total + spread / 4) / (total + spread)
    return 0.0 if count == 0 else centre - half, 1.0 if count == total else centre + half
