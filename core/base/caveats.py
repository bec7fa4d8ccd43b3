"""One record for whatever a result warns of. A caveat stops the gate of every measure that it bears on."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self, TypedDict

Measures = tuple[str, ...]

EVERY_MEASURE: Measures = ("*",)
NO_MEASURE: Measures = ()  # the figures are right as they stand, or can only be too low
ATTACK_MEASURES: Measures = ("robust", "fresh")  # those that count the images that no attack broke
CLEAN_MEASURES: Measures = (
    "clean",
    "balanced",
    "recall",
    "precision",
    "decided",
    "worst_class",
    "worst_slice",
    "slice",
)


class Code(Enum):
    """The kinds of caveat: the word that `--accept` takes, and the measures that it can flatter."""

    # How the data was read
    NO_LABELS = "no-labels", EVERY_MEASURE
    DATA_NOTE = "data-note", NO_MEASURE
    GUESSED_CLASSES = "guessed-classes", EVERY_MEASURE
    GUESSED_SPLIT = "guessed-split", EVERY_MEASURE
    GUESSED_WHITE = "guessed-white", EVERY_MEASURE
    OTHER_LABELS = "other-labels", EVERY_MEASURE
    PACKED_CLASS = "packed-class", EVERY_MEASURE
    COLLATE_FN = "collate-fn", EVERY_MEASURE
    UNREAD_COLUMN = "unread-column", ("worst_slice",)

    # How the model was loaded, and how it behaves
    MODEL_NOTE = "model-note", NO_MEASURE
    GUESSED_WEIGHTS = "guessed-weights", EVERY_MEASURE
    GUESSED_PREPROCESSING = "guessed-preprocessing", EVERY_MEASURE
    GUESSED_OUTPUT = "guessed-output", EVERY_MEASURE
    SATURATED_OUTPUTS = "saturated-outputs", ATTACK_MEASURES
    RANDOM_MODEL = "random-model", ATTACK_MEASURES
    NO_GRADIENTS = "no-gradients", ATTACK_MEASURES

    # Attacks and proofs
    NAN_GRADIENTS = "nan-gradients", ATTACK_MEASURES
    MASKED_GRADIENTS = "masked-gradients", ATTACK_MEASURES
    QUICK_SEARCH = "quick-search", ATTACK_MEASURES
    CASES_FROM_TEST_IMAGES = "cases-from-test-images", EVERY_MEASURE
    SEARCH_NOTE = "search-note", NO_MEASURE

    # Time budgets
    OUT_OF_TIME = "out-of-time", EVERY_MEASURE

    # The run as a whole
    SKIPPED_IMAGES = "skipped-images", EVERY_MEASURE
    TRAINING_IMAGES = "training-images", EVERY_MEASURE
    LEAKED_IMAGES = "leaked-images", EVERY_MEASURE  # a gate goes by the figure without them, where there is one
    CLASSES_LEFT_OUT = "classes-left-out", ("worst_class", "worst_slice", "balanced")
    RARE_CLASS = "rare-class", EVERY_MEASURE  # each is about one measure
    OTHER_DECISION = "other-decision", ("replayed", "regressed")
    SHORTCUT = "shortcut", CLEAN_MEASURES
    CLASSES_UNTESTED = "classes-untested", ("shortcut",)
    WIRING = "wiring", EVERY_MEASURE
    NEAR_CHANCE = "near-chance", ("regressed",)  # few images can regress from a baseline that has few right
    BASELINE = "baseline", ("regressed",)
    PARTIAL_SUITE = "partial-suite", ("replayed",)
    SUITE_SEEDS = "suite-seeds", ("replayed",)
    PLUG_IN = "plug-in", EVERY_MEASURE
    CHECK_FAILED = "check-failed", NO_MEASURE  # its measures have no value, so their rules fail as it is
    NAN_OUTPUTS = "nan-outputs", NO_MEASURE
    RULE_NOTE = "rule-note", NO_MEASURE
    COMPARISON_NOTE = "comparison-note", NO_MEASURE
    TRAINING_NOTE = "training-note", NO_MEASURE
    COVERAGE_NOTE = "coverage-note", NO_MEASURE
    RUN_NOTE = "run-note", NO_MEASURE

    def __init__(self, word: str, measures: Measures) -> None:
        self.word = word
        self.measures = measures


CODES = {code.word: code for code in Code}


class CaveatRecord(TypedDict):
    """A caveat in a result."""

    code: str
    text: str
    measures: list[str]  # those of the result that it bears on
    accepted: bool


@dataclass(frozen=True)
class Caveat:
    code: Code
    text: str
    only: Measures | None = None  # the measures that it bears on, where those are fewer than its code's

    @property
    def measures(self) -> Measures:
        return self.code.measures if self.only is None else self.only

    def bears_on(self, measure: str) -> bool:
        return self.measures == EVERY_MEASURE or measure in self.measures or base_name(measure) in self.measures

    def narrowed_to(self, measures: Measures) -> Self:
        return replace(self, only=tuple(filter(self.bears_on, measures)))

    def in_result(self, measures: Iterable[str], accepted: Collection[str]) -> CaveatRecord:
        borne_on = list(filter(self.bears_on, measures))
        word = self.code.word
        return CaveatRecord(code=word, text=self.text, measures=borne_on, accepted=word in accepted)

    def record(self) -> dict[str, Any]:
        """Return it as plain data, for work that a resumed run takes up."""
        return {"code": self.code.word, "text": self.text, "measures": list(self.measures)}

    @classmethod
    def of_record(cls, record: Mapping[str, Any]) -> Self:
        code = CODES[record["code"]]
        measures = tuple(record["measures"])
        return cls(code, record["text"], None if measures == code.measures else measures)


def base_name(measure: str) -> str:
    """Return `robust` for `robust[defect]`."""
    return measure.partition("[")[0]


def texts(caveats: Iterable[Caveat]) -> list[str]:
    """Return their sentences, each once."""
    return list(dict.fromkeys(caveat.text for caveat in caveats))
