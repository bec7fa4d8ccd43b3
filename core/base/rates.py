"""A count out of a total, with its 95% Wilson interval."""

import math
from typing import TypedDict

_Z_95 = 1.959963984540054


class Rate(TypedDict):
    count: int
    total: int
    low: float | None
    high: float | None


def rate(count: int, total: int) -> Rate:
    """Return `count` of `total`. An empty total has no interval."""
    if total == 0:
        return Rate(count=0, total=0, low=None, high=None)
    spread = _Z_95**2
    centre = (count + spread / 2) / (total + spread)
    half = _Z_95 * math.sqrt(count * (total - count) / total + spread / 4) / (total + spread)
    low = 0.0 if count == 0 else centre - half
    high = 1.0 if count == total else centre + half
    return Rate(count=count, total=total, low=low, high=high)


def share(value: Rate) -> float | None:
    """Return count / total, or None where that is not defined."""
    return value["count"] / value["total"] if value["total"] else None


def clearly_above(first: Rate, second: Rate) -> bool:
    """Say whether the whole interval of `first` lies above that of `second`."""
    return first["low"] is not None and second["high"] is not None and first["low"] > second["high"]
