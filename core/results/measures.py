"""What can be measured and gated, each declared once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from faultlens.core.base import UserError
from faultlens.core.base.schema import MethodSchema
from faultlens.core.base.titles import method_title

Unit = Literal["share", "count", "number"]


@dataclass(frozen=True)
class Measure:
    """A figure that a check reports, and that a rule can name.

    Args:
        name: What a rule calls it: letters, digits, hyphens and underscores.
        title: What the scorecard calls it.
        unit: "share" from 0 to 1, "count" of things, or any other "number". It decides how the value is written, and
            which limits a rule may have.
        higher_is_better: A rule whose sign points the other way gets a warning.
    """

    name: str
    title: str
    unit: Unit = "share"
    higher_is_better: bool = True
    paired_where: str = ""  # set if two runs can be compared image by image, to end "the model is worse ..."
    part_of: str = ""  # the measure that pools it with others

    def __post_init__(self) -> None:
        if not self.name.replace("-", "_").isidentifier():
            raise UserError(f"A measure's name has only letters, digits, hyphens and underscores, not {self.name!r}.")
        if self.unit not in get_args(Unit):
            raise UserError(f"The unit of {self.name} must be share, count or number, not {self.unit!r}.")

    def text(self, value: float) -> str:
        return format(value, {"share": ".1%", "count": ",.0f", "number": ".4g"}[self.unit])


CLEAN = Measure("clean", "Clean accuracy", paired_where="on clean images")
WORST_CLASS = Measure("worst_class", "Worst class")
WORST_SLICE = Measure("worst_slice", "Worst slice")
CORRUPTED = Measure("corrupted", "Accuracy under corruptions", paired_where="under corruptions")
ROBUST = Measure("robust", "Robust accuracy", paired_where="under attack")
REPLAYED = Measure("replayed", "Accuracy on the suite", paired_where="on the suite")
CALIBRATION = Measure("calibration", "Calibration error (ECE)", higher_is_better=False)
REGRESSIONS = Measure("regressed", "Regressed images", "count", higher_is_better=False)

# In the order of the scorecard.
BUILT_IN = {
    measure.name: measure
    for measure in (CLEAN, WORST_CLASS, WORST_SLICE, CORRUPTED, ROBUST, REPLAYED, CALIBRATION, REGRESSIONS)
}
PAIRED_MEASURES = tuple(name for name, measure in BUILT_IN.items() if measure.paired_where)
REGRESSED = REGRESSIONS.name


def of_corruption(name: str) -> Measure:
    """Return the accuracy under one corruption."""
    title = method_title(name)
    return Measure(name, title, paired_where=f"under {title}", part_of=CORRUPTED.name)


def paired_measure(name: str) -> Measure:
    """Return a measure of a comparison, which has only built-in measures and single corruptions."""
    return BUILT_IN.get(name) or of_corruption(name)


def known_measures(methods: Iterable[MethodSchema]) -> list[Measure]:
    """Return every measure that a rule can name, with those of the installed plug-ins."""
    found = list(BUILT_IN.values())
    for method in methods:
        found += [Measure(**fields) for fields in method["traits"].get("measures", ())]
        if method["kind"] == "corruption":
            found.append(of_corruption(method["name"]))
    return found
