"""The rules of `--require`, as people type them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.schema import MethodSchema

REGRESSED = "regressed"  # a count of images; every other measure is a share
_SHARES = ("clean", "worst_class", "worst_slice", "corrupted", "robust", "replayed")
_FORM = re.compile(r"(?P<measure>[\w-]+)\s*(?P<sign>[<>=!]+)\s*(?P<limit>.*)", re.DOTALL)
_LIMIT = re.compile(r"(?P<number>\d{1,18}(\.\d{0,18})?|\.\d{1,18})\s*(?P<percent>%)?", re.ASCII)
_NEXT_RULE = re.compile(r",(?=\s*[A-Za-z])")  # not the comma of 0,9
_EXAMPLES = "such as clean>=0.9 or regressed<=5"
_PERCENT = 100
_MAX_DENOMINATOR = 10**12


@dataclass(frozen=True)
class Rule:
    text: str  # as it was typed
    measure: str
    is_floor: bool  # >=, and otherwise <=
    limit: Fraction  # exact, so that 9 of 10 meets 0.9

    def holds_for(self, value: Fraction | int) -> bool:
        return value >= self.limit if self.is_floor else value <= self.limit

    @property
    def favours_worse(self) -> bool:
        return self.is_floor == (self.measure == REGRESSED)


def target_rules(measure: str, target: float | None) -> list[Rule]:
    """Return the rule that `--fail-under` or `--target` stands for, if one was given."""
    if target is None:
        return []
    limit = Fraction(target).limit_denominator(_MAX_DENOMINATOR)  # so that 5 of 6 meets the float 5 / 6
    return [Rule(f"{measure}>={target:g}", measure, is_floor=True, limit=limit)]


def measure_names(methods: Iterable[MethodSchema]) -> list[str]:
    return [*_SHARES, REGRESSED, *(method["name"] for method in methods if method["kind"] == "corruption")]


def parse_rules(texts: Iterable[str], measures: Sequence[str]) -> list[Rule]:
    return [_parse(text, measures) for text in split_rules(texts)]


def split_rules(texts: Iterable[str]) -> list[str]:
    """Each text is a rule, or several with commas between them."""
    return list(dict.fromkeys(rule.strip() for text in texts for rule in _NEXT_RULE.split(text)))


def _parse(text: str, measures: Sequence[str]) -> Rule:
    form = _FORM.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
    if form is None:
        hint = " In a shell, put it in quotes, or > starts a file." if _folded(text) in map(_folded, measures) else ""
        raise UserError(f"{text!r} is not a rule. Write MEASURE>=SHARE or MEASURE<=COUNT, {_EXAMPLES}.{hint}")
    known = {_folded(name): name for name in measures}
    if _folded(form["measure"]) not in known:
        raise unknown("measure", form["measure"], measures)
    measure = known[_folded(form["measure"])]
    if form["sign"] not in (">=", "<="):
        raise UserError(f"The rule {text!r} has {form['sign']}, but a rule takes >= or <=, {_EXAMPLES}.")
    read_limit = _count if measure == REGRESSED else _share
    return Rule(text, measure, form["sign"] == ">=", read_limit(form["limit"], text))


def _share(written: str, rule: str) -> Fraction:
    found = _LIMIT.fullmatch(written)
    if found is None:
        raise UserError(f"The rule {rule!r} must end in a share from 0 to 1, such as 0.9.")
    share = Fraction(found["number"]) / (_PERCENT if found["percent"] else 1)
    if share > 1:
        is_percent = share <= _PERCENT and not found["percent"]
        hint = f" For {float(share):g}%, give {float(share / _PERCENT):g}." if is_percent else ""
        raise UserError(f"The rule {rule!r} must end in a share from 0 to 1.{hint}")
    return share


def _count(written: str, rule: str) -> Fraction:
    if not re.fullmatch(r"\d{1,18}", written, re.ASCII):
        raise UserError(f"The rule {rule!r} must end in a whole number: {REGRESSED} counts images, as in regressed<=5.")
    return Fraction(written)


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")
