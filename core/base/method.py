"""A method is a named, frozen set of options. Attacks, selectors, trainers and studies are all methods."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NewType, TypedDict, TypeVar

from faultlens.core.base.norms import ThreatRecord
from faultlens.core.base.presets import PaperSettings

T = TypeVar("T")
STUDY_KIND = "study"
GENERATOR_KINDS = ("attack", "fuzzer")

# The type of an option that takes what `--model` does. It may be a path, so a shared dashboard guards it.
ModelName = NewType("ModelName", str)
UNCHANGED = "clean"  # the `method` of a case that is a mistake on an untouched image


class Traits(TypedDict, total=False):
    """What a method declares of itself for the front ends, which cannot import it. Each kind explains its own."""

    # Attacks and fuzzers
    own_bound: ThreatRecord | None
    takes_budget: bool  # trainers too
    caveat: str
    variant_titles: dict[str, str]
    helper_model: str
    presets: list[PaperSettings]
    # Checks of the audit
    measures: list[dict[str, Any]]  # the fields of each `Measure`
    # Criteria
    is_count: bool
    # Trainers
    needs_cases: bool
    takes_audit: bool
    takes_new_images: bool
    trains_for_proofs: bool
    result_title: str
    # Studies
    takes_suite: bool
    trains_given_model: bool
    takes_paper_preset: bool
    gate_option: str


@dataclass(frozen=True, kw_only=True)
class Method:
    """Holds options only. Whatever changes while it runs lives in locals or a returned object.

    The first paragraph of a method's docstring is shown to users. `name` is what they type, `title` what they read,
    and `paper` where it comes from.
    """

    kind: ClassVar[str]
    name: ClassVar[str]
    title: ClassVar[str]
    paper: ClassVar[str] = ""

    @classmethod
    def traits(cls) -> Traits:
        """Return what else a front end should know of it, so that none has to test for its name."""
        return {}

    @classmethod
    def require_well_declared(cls) -> None:
        """Raise UserError if a plug-in's class attributes do not fit its kind."""


def option(
    default: T,
    *,
    help: str,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] | None = None,
    title: str | None = None,
) -> T:
    """Declare an option: it becomes a widget, a `--set` key and a line of `faultlens methods`.

    Its annotation may be bool, int, float, str, a tuple of one of these, or a kind of Method; with `| None`,
    None stands for "auto". `low` and `high` bound a number, and `choices` a text. `title` is the widget's label, where
    the option's name would not do. A tuple of methods whose default is empty takes every method of that kind.
    """
    about: dict[str, Any] = {"help": help, "low": low, "high": high, "choices": choices, "title": title}
    return field(default=default, metadata=about)
