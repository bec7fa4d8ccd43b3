"""A count out of a total, with its 95% Wilson interval."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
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


def grouped_rate(counts: Sequence[int], each: int, groups: Iterable[Hashable] | None) -> Rate:
    """Return the rate of `counts` out of `each` for every image. Images of one group count as one cluster."""
    if groups is None:
        return clustered_rate(list(map(int, counts)), each)
    successes = Counter[Hashable]()
    trials = Counter[Hashable]()
    for group, count in zip(groups, counts, strict=True):
        successes[group] += int(count)
        trials[group] += each
    return clustered_rate(list(successes.values()), list(trials.values()))


def effective_trials(value: Rate) -> float:
    """Return the number of independent trials that would give the interval of a rate which is not 0 of 0."""
    fraction = value["count"] / value["total"]
    far_end = value["low"] if fraction > 0.5 else value["high"]
    assert far_end is not None
    return trials_to_exclude(far_end, fraction)


def trials_to_exclude(bound: float, fraction: float) -> float:
    """Return the number of trials at which Wilson's interval around `fraction` ends at `bound`."""
    return _Z_95**2 * bound * (1 - bound) / (fraction - bound) ** 2


def widened(value: Rate, design_effect: float) -> Rate:
    """Return the rate with the interval of so many times fewer trials."""
    if value["low"] is None:
        return value
    trials = effective_trials(value) / design_effect
    low, high = _wilson(value["count"] / value["total"] * trials, trials)
    return Rate(count=value["count"], total=value["total"], low=low, high=high)


def mean_of_rates(rates: Sequence[Rate]) -> Value:
    """Return the mean of independent rates. Its interval combines theirs (Zou and Donner's MOVER)."""
    shares = [one["count"] / one["total"] for one in rates]
    mean = sum(shares) / len(rates)
    below = math.hypot(*(share - (one["low"] or 0) for share, one in zip(shares, rates, strict=True)))
    above = math.hypot(*((one["high"] or 0) - share for share, one in zip(shares, rates, strict=True)))
    return Value(value=mean, low=mean - below / len(rates), high=mean + above / len(rates))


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
