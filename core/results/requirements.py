"""Judges rules on a run's figures and caveats."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NotRequired, Self, TypedDict, cast

from faultlens.core.base import Caveat, Code, Rate, rate
from faultlens.core.base.caveats import base_name, texts
from faultlens.core.base.rates import Score, Value, effective_trials, is_rate, trials_to_exclude
from faultlens.core.results.measures import CLEAN, RECALL, REGRESSED
from faultlens.core.results.rules import Rule


class Requirement(TypedDict):
    rule: str
    measure: str
    passed: bool  # it was measured, the count meets the limit, and there is no doubt
    limit: float
    is_floor: bool
    value: Score | None  # for `regressed`, the images that regressed out of those compared
    met: bool
    not_measured: str | None  # why there is no value
    doubts: list[str]  # the sentences of the caveats that stop it
    straddles: bool  # the limit lies inside the value's 95% interval
    more_images: int | None  # that would settle it, if the share held; None where no number would
    # Results from before there were caveats lack these.
    stopped_by: NotRequired[list[str]]  # the codes of the caveats that stop it
    accepted: NotRequired[list[str]]  # and of those that would, had they not been accepted
    without_leaks: NotRequired[Score | None]  # its figure without the leaked images, if there are such


class Gate(TypedDict):
    passed: bool
    doubts: list[str]
    measure: NotRequired[str]  # these two for `--fail-under` and `--target`
    target: NotRequired[float]


class GateResult(TypedDict, total=False):
    """What rules add to a result."""

    requirements: list[Requirement]
    gate: Gate


@dataclass(frozen=True)
class Figure:
    """What a run has for a rule: a score, or the reason why it has none."""

    value: Score | None = None
    images: int = 0  # behind the value; fewer than its total where each has many variants
    not_measured: str | None = None

    @classmethod
    def of(cls, value: Score, images: int | None = None) -> Self:
        if not is_rate(value):
            return cls(value, images or 0)
        if value["total"] == 0:
            return cls(not_measured="There was no image to measure it on.")
        return cls(value, min(value["total"], images or value["total"]))


def figures_of(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores of any study's result, by measure. Those of a hardening are the new model's."""
    listed = result.get("scores") or result.get("after") or result
    found: dict[str, Any] = {name: one for name, one in listed.items() if _is_score(one)}
    found |= result.get("class_scores", {})
    for name, change in result.get("comparison", {}).get("measures", {}).items():
        if name == CLEAN.name or base_name(name) == RECALL.name:
            found[REGRESSED + name.removeprefix(base_name(name))] = rate(change["regressed"], change["total"])
    return found


def evaluate_gate(
    rules: Sequence[Rule],
    figures: Mapping[str, Figure],
    without_leaks: Mapping[str, Score],
    caveats: Sequence[Caveat],
    accepted: Collection[str],
) -> GateResult:
    requirements = [
        judge(rule, figures[rule.measure], without_leaks.get(rule.measure), caveats, accepted) for rule in rules
    ]
    doubts = dict.fromkeys(doubt for one in requirements for doubt in one["doubts"])
    gate = Gate(passed=all(one["passed"] for one in requirements), doubts=list(doubts))
    return GateResult(requirements=requirements, gate=gate)


def judge(
    rule: Rule,
    figure: Figure,
    without_leaks: Score | None = None,
    caveats: Sequence[Caveat] = (),
    accepted: Collection[str] = (),
) -> Requirement:
    """Judge on the count, whatever the interval. Any caveat that bears on the measure stops the rule."""
    holds_without_leaks = without_leaks is not None and meets(rule, without_leaks)
    bearing = bearing_on(rule.measure, caveats, leaks_aside=holds_without_leaks)
    stopping = [caveat for caveat in bearing if caveat.code.word not in accepted]
    value = figure.value
    met = value is not None and meets(rule, value)
    straddles = value is not None and rule.about.unit == "share" and _straddles(rule, value)
    more_images = None
    if value and straddles and is_rate(value):
        more_images = images_to_settle(value, rule.limit, figure.images)
    return Requirement(
        rule=rule.text,
        measure=rule.measure,
        passed=met and not stopping,
        limit=float(rule.limit),
        is_floor=rule.is_floor,
        value=value,
        met=met,
        not_measured=figure.not_measured,
        doubts=texts(stopping),
        straddles=straddles,
        more_images=more_images,
        stopped_by=sorted({caveat.code.word for caveat in stopping}),
        accepted=sorted({caveat.code.word for caveat in bearing if caveat not in stopping}),
        without_leaks=without_leaks,
    )


def bearing_on(measure: str, caveats: Sequence[Caveat], *, leaks_aside: bool) -> list[Caveat]:
    bearing = [caveat for caveat in caveats if caveat.bears_on(measure)]
    return [caveat for caveat in bearing if not (leaks_aside and caveat.code is Code.LEAKED_IMAGES)]


def _is_score(value: object) -> bool:
    return isinstance(value, dict) and ("total" in value or "value" in value)


def meets(rule: Rule, value: Score) -> bool:
    if not is_rate(value):
        return rule.holds_for(Fraction(str(cast(Value, value)["value"])))  # by its digits, so that 0.1 meets <=0.1
    return rule.holds_for(Fraction(value["count"], 1 if rule.about.unit == "count" else value["total"]))


def images_to_settle(value: Rate, limit: Fraction, images: int) -> int | None:
    """Return how many more images would take the limit out of the interval, if the share stayed as it is."""
    share = Fraction(value["count"], value["total"])
    if float(share) == float(limit):
        return None
    # An image with many variants is worth more than one trial, and fewer than all. The interval says how many.
    needed = images * trials_to_exclude(float(limit), float(share)) / effective_trials(value)
    return max(1, math.ceil(needed) - images)


def _straddles(rule: Rule, value: Score) -> bool:
    """Say whether the rule holds at one end of the interval, and not at the other."""
    ends = {rule.holds_for(Fraction(end)) for end in (value.get("low"), value.get("high")) if end is not None}
    return len(ends) > 1
