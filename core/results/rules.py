"""The rules of `--require`, as people type them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from faultlens.core.base import UserError, unknown
from faultlens.core.base.class_lookup import class_index
from faultlens.core.base.options import split_at_commas
from faultlens.core.results.measures import NAMED_SLICE, Measure, class_keys, class_measure

_FORM = re.compile(r"(?P<measure>[\w-]+)\s*(\[(?P<of_class>.*)\])?\s*(?P<sign>[<>=!]+)\s*(?P<limit>.*)", re.DOTALL)
_LIMIT = re.compile(r"(?P<number>\d{1,18}(\.\d{0,18})?|\.\d{1,18})\s*(?P<percent>%)?", re.ASCII)
_EXAMPLES = "such as clean>=0.9 or regressed<=5"
_PERCENT = 100
_MAX_DENOMINATOR = 10**12


@dataclass(frozen=True)
class Rule:
    text: str  # as it was typed
    about: Measure
    is_floor: bool  # >=, and otherwise <=
    limit: Fraction  # exact, so that 9 of 10 meets 0.9
    of_class: str | None = None  # as it was typed, until `with_class_among` has found it

    @property
    def measure(self) -> str:
        return self.about.name if self.of_class is None else class_measure(self.about.name, self.of_class)

    def with_class_among(self, classes: Sequence[str], slices: Sequence[str] = ()) -> "Rule":
        if self.of_class is None:
            return self
        if self.about == NAMED_SLICE:
            named = [name for name in slices if name.casefold() == self.of_class.casefold()]
            if not named:
                raise unknown(f"named slice in {self.text}", self.of_class, slices)
            return replace(self, of_class=named[0])
        return replace(self, of_class=class_keys(classes)[class_index(self.of_class, classes, f"class in {self.text}")])

    def holds_for(self, value: Fraction | int) -> bool:
        return value >= self.limit if self.is_floor else value <= self.limit

    @property
    def favours_worse(self) -> bool:
        return self.is_floor != self.about.higher_is_better


def target_rules(measure: str, target: float | None) -> list[Rule]:
    """Return the rule that `--fail-under` or `--target` stands for, if one was given."""
    if target is None:
        return []
    limit = Fraction(target).limit_denominator(_MAX_DENOMINATOR)  # so that 5 of 6 meets the float 5 / 6
    return [Rule(f"{measure}>={target:g}", Measure(measure, measure, by_class="also"), is_floor=True, limit=limit)]


def parse_rules(texts: Iterable[str], measures: Iterable[Measure]) -> list[Rule]:
    """Of two measures with one name, the later counts."""
    known = {folded(measure.name): measure for measure in measures}
    return [_parse(text, known) for text in split_rules(texts)]


def split_rules(texts: Iterable[str]) -> list[str]:
    """Each text is a rule, or several with commas between them."""
    rules: list[str] = []
    for text in texts:
        for place, piece in enumerate(split_at_commas(text)):
            if place and not piece.strip()[:1].isalpha():  # the comma of 0,9
                rules[-1] += f",{piece}"
            else:
                rules.append(piece)
    return list(dict.fromkeys(map(str.strip, rules)))


def _parse(text: str, known: Mapping[str, Measure]) -> Rule:
    form = _FORM.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
    if form is None:
        hint = " In a shell, put it in quotes, or > starts a file." if folded(text) in known else ""
        raise UserError(f"{text!r} is not a rule. Write MEASURE>=SHARE or MEASURE<=COUNT, {_EXAMPLES}.{hint}")
    if folded(form["measure"]) not in known:
        raise unknown("measure", form["measure"], [one.name for one in known.values()])
    measure = known[folded(form["measure"])]
    if form["sign"] not in (">=", "<="):
        raise UserError(f"The rule {text!r} has {form['sign']}, but a rule takes >= or <=, {_EXAMPLES}.")
    of_class = None if form["of_class"] is None else form["of_class"].strip()
    if of_class is None and measure.by_class == "only":
        raise UserError(f"The rule {text!r} must name a class, as in {measure.name}[CLASS]>=0.9.")
    if of_class is not None and measure.by_class == "never":
        raise UserError(f"The rule {text!r} names a class, but {measure.name} is measured over all classes only.")
    read_limit = {"share": _share, "count": _count, "number": _number}[measure.unit]
    return Rule(text, measure, form["sign"] == ">=", read_limit(form["limit"], text), of_class)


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
        raise UserError(f"The rule {rule!r} must end in a whole number, as in regressed<=5.")
    return Fraction(written)


def _number(written: str, rule: str) -> Fraction:
    if not re.fullmatch(r"[-+]?(\d{1,18}\.?\d{0,18}|\.\d{1,18})(e[-+]?\d{1,2})?", written, re.ASCII | re.IGNORECASE):
        raise UserError(f"The rule {rule!r} must end in a number, such as 1.5.")
    return Fraction(written)


def folded(name: str) -> str:
    return name.lower().replace("-", "_")
