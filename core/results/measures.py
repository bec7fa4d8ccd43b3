"""What can be measured and gated, each declared once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from faultlens.core.base import UserError
from faultlens.core.base.caveats import base_name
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
    by_class: Literal["never", "also", "only"] = "never"  # whether it is written NAME[CLASS]

    def __post_init__(self) -> None:
        if not base_name(self.name).replace("-", "_").isidentifier():
            raise UserError(f"A measure's name has only letters, digits, hyphens and underscores, not {self.name!r}.")
        if self.unit not in get_args(Unit):
            raise UserError(f"The unit of {self.name} must be share, count or number, not {self.unit!r}.")

    def of_class(self, name: str) -> "Measure":
        """Return this measure among the images of one class."""
        base = RECALL if self == CLEAN else self
        title = f"{base.title} of {name}" if base.by_class == "only" else f"Recall of {name} {base.paired_where}"
        if base.by_class == "also" and not base.paired_where:
            title = f"{base.title} for {name}"
        where = f"in {base.name} of {name}" if base.by_class == "only" else f"for {name} {base.paired_where}"
        return replace(base, name=class_measure(base.name, name), title=title, paired_where=where, by_class="never")

    def text(self, value: float) -> str:
        return format(value, {"share": ".1%", "count": ",.0f", "number": ".4g"}[self.unit])


CLEAN = Measure("clean", "Clean accuracy", paired_where="on clean images", by_class="also")
BALANCED = Measure("balanced", "Balanced accuracy")
RECALL = Measure("recall", "Recall", by_class="only")
PRECISION = Measure("precision", "Precision", by_class="only")
UNSURE = Measure("unsure", "Sent to a person", higher_is_better=False)
DECIDED = Measure("decided", "Accuracy on the others", by_class="also")
WORST_CLASS = Measure("worst_class", "Worst class")
WORST_SLICE = Measure("worst_slice", "Worst slice", by_class="also")
NAMED_SLICE = Measure("slice", "Accuracy on the slice", by_class="only")  # its name stands in place of a class
SHORTCUT = Measure("shortcut", "Shortcut", higher_is_better=False)
LEAKED = Measure("leaked", "Leaked test images", higher_is_better=False)
CORRUPTED = Measure("corrupted", "Accuracy under corruptions", paired_where="under corruptions", by_class="also")
ROBUST = Measure("robust", "Robust accuracy", paired_where="under attack", by_class="also")
REPLAYED = Measure("replayed", "Accuracy on the suite", paired_where="on the suite", by_class="also")
CALIBRATION = Measure("calibration", "Calibration error (ECE)", higher_is_better=False)
REGRESSIONS = Measure("regressed", "Regressed images", "count", higher_is_better=False, by_class="also")

# In the order of the scorecard.
BUILT_IN = {
    measure.name: measure
    for measure in (
        *(CLEAN, BALANCED, RECALL, PRECISION, UNSURE, DECIDED, WORST_CLASS, WORST_SLICE, NAMED_SLICE),
        *(SHORTCUT, LEAKED, CORRUPTED, ROBUST, REPLAYED, CALIBRATION, REGRESSIONS),
    )
}
PAIRED_MEASURES = tuple(name for name, measure in BUILT_IN.items() if measure.paired_where)
REGRESSED = REGRESSIONS.name


def of_corruption(name: str) -> Measure:
    """Return the accuracy under one corruption."""
    title = method_title(name)
    return Measure(name, title, paired_where=f"under {title}", part_of=CORRUPTED.name, by_class="also")


def paired_measure(name: str) -> Measure:
    """Return a measure of a comparison, which has only built-in measures and corruptions, or those of a class."""
    base = BUILT_IN.get(base_name(name)) or of_corruption(base_name(name))
    return base.of_class(of_class) if (of_class := class_in(name)) is not None else base


def is_main(measure: str) -> bool:
    """Say whether a measure of a comparison is no single corruption."""
    return base_name(measure) in BUILT_IN


def class_measure(measure: str, name: str) -> str:
    """Return the name of a measure among the images of one class. That of the clean accuracy is the class's recall."""
    return f"{RECALL.name if measure == CLEAN.name else measure}[{name}]"


def class_in(measure: str) -> str | None:
    return measure.partition("[")[2][:-1] if "[" in measure else None


def class_keys(classes: Sequence[str]) -> list[str]:
    """Return each class as a measure names it: by its index, if another class has the same name."""
    uses = Counter(classes)
    return [name if uses[name] == 1 else str(index) for index, name in enumerate(classes)]


def known_measures(methods: Iterable[MethodSchema]) -> list[Measure]:
    """Return every measure that a rule can name, with those of the installed plug-ins."""
    found = list(BUILT_IN.values())
    for method in methods:
        found += [Measure(**fields) for fields in method["traits"].get("measures", ())]
        if method["kind"] == "corruption":
            found.append(of_corruption(method["name"]))
    return found
