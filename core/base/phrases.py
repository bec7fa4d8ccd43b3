"""Rates, times and other figures as text."""

import math
from collections.abc import Mapping
from typing import Any, cast

from faultlens.core.base.numbers import eps_text
from faultlens.core.base.rates import Rate, share

SLOW_SECONDS = 45  # a run that should take longer says so first
_MIN_SHOWN = 0.001
_MAX_SHOWN = 0.999
_SECONDS_STEP = 5
_MINUTE = 60
_HOUR = 3600


def percent(value: Rate) -> str:
    """Write a rate, which reads 0% or 100% only when it is exactly that."""
    fraction = share(value)
    if fraction is None:
        return "not defined"
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    return f"{min(max(fraction, _MIN_SHOWN), _MAX_SHOWN):.1%}"


def counts(value: Rate) -> str:
    return f"{value['count']:,} of {value['total']:,}"


def plural(count: int, thing: str) -> str:
    ending = "" if count == 1 else "es" if thing.endswith("s") else "s"
    return f"{count:,} {thing}{ending}"


def interval(value: Rate) -> str:
    return "" if value["low"] is None else f"{100 * value['low']:.1f}–{value['high']:.1%}"


def rate_text(value: Rate) -> str:
    details = f"{counts(value)}; 95% interval {interval(value)}" if value["total"] else counts(value)
    return f"{percent(value)} ({details})"


def change_text(size: float, budget: float | None) -> str:
    """Write the size of a change as the budget is written: in grey levels, if that is."""
    if budget and "/" in eps_text(budget):
        return f"{255 * size:.3g}/255"
    return f"{size:.3g}"


def coverage_text(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.1%}"


def number_text(value: Any) -> str:
    if isinstance(value, dict):
        return f"{percent(cast(Rate, value))} ({counts(cast(Rate, value))})"
    return "not available" if value is None or math.isnan(value) else f"{value:.3g}"


def duration_text(seconds: float) -> str:
    if seconds < 1.5 * _MINUTE:
        steps = round(seconds / _SECONDS_STEP) or 1
        return f"{steps * _SECONDS_STEP} s"
    if seconds < 1.5 * _HOUR:
        return f"{seconds / _MINUTE:.0f} min"
    return f"{seconds / _HOUR:,.1f} hours"


def estimate_text(estimate: Mapping[str, Any]) -> str:
    return f"about {duration_text(estimate['seconds'])} and {estimate['megabytes'] / 1024:.1f} GB of memory"
