"""What became of the rules, as words."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, cast

from faultlens.core.base import Rate
from faultlens.core.base.caveats import base_name
from faultlens.core.base.phrases import counts, interval, percent, plural
from faultlens.core.base.rates import Value, is_rate
from faultlens.core.results.measures import REGRESSED, SHORTCUT
from faultlens.core.results.migrations import requirements_of
from faultlens.core.results.monitoring import DRIFT
from faultlens.core.results.requirements import Requirement

_MAX_DECIMALS = 8
_TWO_FIGURES = 100  # a larger guess is rounded up to two figures
_WHOSE = {"worst_class": " of that class", "worst_slice": " of that slice"}


class RuleOutcome(NamedTuple):
    rule: str
    passed: bool
    why: str


def gate_headline(outcomes: Sequence[RuleOutcome]) -> str:
    failed = sum(not outcome.passed for outcome in outcomes)
    if len(outcomes) == 1:
        return "The gate fails: its rule does not pass." if failed else "The gate passes: its rule is met."
    if failed == len(outcomes):
        return f"The gate fails: none of its {failed} rules passes."
    if failed:
        return f"The gate fails: {failed} of its {len(outcomes)} rules {'does' if failed == 1 else 'do'} not pass."
    return f"The gate passes: {'both' if len(outcomes) == 2 else f'all {len(outcomes)}'} of its rules are met."


def rule_outcomes(result: Mapping[str, Any]) -> list[RuleOutcome]:
    worst = result.get("worst", {})  # the names behind `worst_class` and `worst_slice`
    first_with: dict[tuple[str, ...], str] = {}  # the rule whose outcome spells these doubts out
    outcomes = []
    for one in requirements_of(result):
        sentences = _standing(one, worst.get(one["measure"]))
        if one["met"] and one["doubts"]:
            first = first_with.setdefault(tuple(one["doubts"]), one["rule"])
            sentences += _doubts(one) if first == one["rule"] else [f"But it cannot be relied on, as for {first}."]
        if one["passed"] and (accepted := one.get("accepted")):
            sentences.append(f"It passes only with {_accept_flags(accepted)}.")
        outcomes.append(RuleOutcome(one["rule"], one["passed"], " ".join(sentences)))
    return outcomes


def warning_texts(result: Mapping[str, Any]) -> list[str]:
    """Return a result's warnings. One that was accepted says so."""
    accepted = {one["text"]: one["code"] for one in result.get("caveats", ()) if one["accepted"]}
    return [
        f"{text} This was accepted, with --accept {accepted[text]}." if text in accepted else text
        for text in result["warnings"]
    ]


def _standing(requirement: Requirement, name: str | None) -> list[str]:
    value = requirement["value"]
    if value is None:
        return [f"Not measured. {requirement['not_measured']}"]
    if not is_rate(value):
        return _standing_of_number(requirement, cast(Value, value))
    if base_name(requirement["measure"]) == REGRESSED:
        allowed = "allows" if not requirement["is_floor"] else "asks for"
        sentences = [f"{counts(value)} images regressed, and the rule {allowed} {requirement['limit']:,.0f}."]
    else:
        limit = requirement["limit"]
        missed = "is below" if requirement["is_floor"] else "is above"
        whose = f" for {name}" if name else ""
        stands = "meets" if requirement["met"] else missed
        sentences = [f"{_beside(value, limit)} ({counts(value)}){whose} {stands} {100 * limit:.10g}%."]
    if others := cast(Rate | None, requirement.get("without_leaks")):
        shown = (
            counts(others)
            if base_name(requirement["measure"]) == REGRESSED
            else f"{percent(others)} ({counts(others)})"
        )
        sentences.append(f"Without the leaked images it is {shown}.")
    if requirement["straddles"]:
        sentences.append(_unsettled(requirement, value))
    return sentences


def _standing_of_number(requirement: Requirement, value: Value) -> list[str]:
    missed = "is below" if requirement["is_floor"] else "is above"
    stands = "meets" if requirement["met"] else missed
    if requirement["measure"] == DRIFT.name:
        return [f"{plural(int(value['value']), 'signal')} drifted, which {stands} {requirement['limit']:g}."]
    sentences = [f"It is {value['value']:.6g}, which {stands} {requirement['limit']:g}."]
    if requirement["measure"] == SHORTCUT.name:
        found = f"A shortcut carries {value['value']:.1%} of the images" if value["value"] else "No shortcut was found"
        sentences = [f"{found}, which {stands} {100 * requirement['limit']:.10g}%."]
    if others := cast(Value | None, requirement.get("without_leaks")):
        sentences.append(f"Without the leaked images it is {others['value']:.6g}.")
    if requirement["straddles"]:
        sentences.append(f"Too close to call: the 95% interval is {value['low']:.3g} to {value['high']:.3g}.")
    return sentences


def _doubts(requirement: Requirement) -> list[str]:
    sentences = ["But it cannot be relied on.", *requirement["doubts"]]
    if codes := requirement.get("stopped_by"):
        sentences.append(f"If you know better, give {_accept_flags(codes)}.")
    return sentences


def _accept_flags(codes: Sequence[str]) -> str:
    return " ".join(f"--accept {code}" for code in codes)


def _beside(value: Rate, limit: float) -> str:
    """Write a share with enough decimals to show on which side of the limit it is: 89.96% is not 90.0%."""
    share = 100 * Fraction(value["count"], value["total"])
    bound = 100 * Fraction(str(limit))
    for decimals in range(1, _MAX_DECIMALS):
        shown = round(share, decimals)
        if (shown < bound, shown > bound) == (share < bound, share > bound):
            break
    return percent(value) if decimals == 1 else f"{float(shown):.{decimals}f}%"


def _unsettled(requirement: Requirement, value: Rate) -> str:
    start = f"Too close to call: the 95% interval is {interval(value)}"
    more = requirement["more_images"]
    if more is None:
        return f"{start}, and at just this share no number of images would settle it."
    if more > _TWO_FIGURES:
        step = 10 ** (len(str(more)) - 2)
        more = -(-more // step) * step
    whose = " of that class" if "[" in requirement["measure"] else _WHOSE.get(requirement["measure"], "")
    things = plural(more, "more case" if requirement["measure"] == "replayed" else "more image")
    return f"{start}, and about {things}{whose} would settle it."
