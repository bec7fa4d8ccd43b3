"""What became of each rule."""

import math
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist
from typing import TypedDict

from faultlens.core.base.rates import Rate
from faultlens.core.shipping.changes import Comparison
from faultlens.core.shipping.rules import REGRESSED, Rule

_Z_SQUARED = NormalDist().inv_cdf(0.975) ** 2


class Requirement(TypedDict):
    rule: str
    measure: str
    passed: bool  # it was measured, the count meets the limit, and there is no doubt
    limit: float
    is_floor: bool
    value: Rate | None  # for `regressed`, the images that regressed out of those compared
    met: bool
    not_measured: str | None  # why there is no value
    doubts: list[str]
    straddles: bool  # the limit lies inside the value's 95% interval
    more_images: int | None  # that would settle it, if the share held; None where no number would


class RulesGate(TypedDict):
    passed: bool
    doubts: list[str]


class SignOff(TypedDict, total=False):
    """What rules and a baseline add to a result."""

    requirements: list[Requirement]
    gate: RulesGate
    comparison: Comparison


def judge(rule: Rule, value: Rate, images: int, doubts: Sequence[str]) -> Requirement:
    """Judge on the count, whatever the interval. `images` is how many the value was measured on."""
    is_count = rule.measure == REGRESSED
    met = rule.holds_for(value["count"] if is_count else Fraction(value["count"], value["total"]))
    straddles = not is_count and _straddles(rule, value)
    return Requirement(
        rule=rule.text,
        measure=rule.measure,
        passed=met and not doubts,
        limit=float(rule.limit),
        is_floor=rule.is_floor,
        value=value,
        met=met,
        not_measured=None,
        doubts=list(doubts),
        straddles=straddles,
        more_images=images_to_settle(value, rule.limit, images) if straddles else None,
    )


def unmeasured(rule: Rule, reason: str) -> Requirement:
    return Requirement(
        rule=rule.text,
        measure=rule.measure,
        passed=False,
        limit=float(rule.limit),
        is_floor=rule.is_floor,
        value=None,
        met=False,
        not_measured=reason,
        doubts=[],
        straddles=False,
        more_images=None,
    )


def images_to_settle(value: Rate, limit: Fraction, images: int) -> int | None:
    """Return how many more images would take the limit out of the interval, if the share stayed as it is."""
    share = Fraction(value["count"], value["total"])
    if float(share) == float(limit):
        return None
    # An image with many variants is worth more than one trial, and fewer than all. The interval says how many.
    far_end = value["low"] if share > 0.5 else value["high"]
    assert far_end is not None
    trials_now = _trials_to_exclude(far_end, float(share))
    needed = images * _trials_to_exclude(float(limit), float(share)) / trials_now
    return max(1, math.ceil(needed) - images)


def _trials_to_exclude(bound: float, share: float) -> float:
    """Return the number of trials at which Wilson's interval around `share` ends at `bound`."""
    return _Z_SQUARED * bound * (1 - bound) / (share - bound) ** 2


def _straddles(rule: Rule, value: Rate) -> bool:
    """Say whether the rule holds at one end of the interval, and not at the other."""
    ends = {rule.holds_for(Fraction(end)) for end in (value["low"], value["high"]) if end is not None}
    return len(ends) > 1
