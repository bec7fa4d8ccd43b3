"""The result of an experiment, and the figures that it fills in and its view draws."""

from dataclasses import dataclass, replace
from typing import TypedDict

from faultlens.core.base.norms import ThreatRecord
from faultlens.core.base.titles import method_title


@dataclass(frozen=True, kw_only=True)
class Figure:
    key: str  # in the column `figure` of the stored table `results`, so it never changes
    title: str
    y: str = "Accuracy"
    x: str | None = None  # bars if there is none
    x_is_share: bool = False
    short_x: str | None = None  # in a sentence, where `x` is too long
    control: str | None = None  # the group that the others are compared with; otherwise the best
    is_worded: bool = True  # among the findings, as well as drawn


@dataclass(frozen=True, kw_only=True)
class Heatmap:
    title: str
    table: str
    rows: tuple[str, ...]  # groups of columns, as in `coverage:nc`
    columns: tuple[str, ...]
    of_gains: bool = False
    is_answer: bool = False  # to the experiment's own question
    is_worded: bool = True  # among the findings, as well as drawn


class ExperimentResult(TypedDict):
    preset: str
    threat: ThreatRecord
    train_images: int
    test_images: int
    parts_done: int
    failed_parts: dict[str, str]  # the cause, by task


NOTHING_ADDED = "Nothing added"
BEFORE_AND_AFTER = Figure(key="G3", title="Before and after retraining")
OWN_CASES_BY_EPOCH = Figure(key="G3 epochs", title="By epoch, each with its own cases", x="Epoch", is_worded=False)
EQUAL_CASES_BY_EPOCH = Figure(
    key="G3 equal", title="With equally many cases, tested on every method's", x="Epoch", control=NOTHING_ADDED
)

TESTED_ON_FUZZERS = Figure(key="R2b", title="Retrained on attack cases, tested on fuzzers' findings", control="random")
TESTED_ANOTHER_WAY = Figure(key="C3", title="Hardened one way, tested another", control="Original")

THREE_MODELS = Figure(key="R1", title="The three models", control="Original")

BY_COMPUTE = Figure(
    key="Open",
    title="Hardening at equal compute",
    x="Compute, as a share of the default",
    x_is_share=True,
    short_x="compute",
    control="Plain adversarial training",
)

FINDINGS_BY_TIME = Figure(key="R3 cases", title="Findings at equal time", y="Count", x="Seconds")
RETRAINED_ON_FINDINGS = Figure(key="R3", title="After retraining on those findings", x="Seconds")
DEEPHUNTER_AND_PGD = Figure(key="C2", title="DeepHunter against PGD", y="Value")
ERRORS_PER_SEED = Figure(key="G2", title="Errors from one case per seed", y="Value")
ERRORS_AT_EQUAL_DISTORTION = Figure(
    key="G2 equal",
    title="Errors at equal distortion",
    y="Share of cases",
    x="L2 length that each change is scaled to",
    short_x="L2",
    control="Noise",
)

SUCCESS = Figure(key="C2b", title="Success of each attack", y="Share of images", control="PGD")
ADDING_NOTHING = Figure(key="C2a", title="Images that add no coverage", y="Share of images", control="clean")

SET_COVERAGE = Figure(key="C1 coverage", title="Coverage of each training set", y="Coverage", x="Set", control="random")
SET_ACCURACY = Figure(key="C1", title="The model retrained on each set", x="Set", control="random")
SET_METRICS = Figure(
    key="C1 metrics", title="PGD's metrics against each", y="Value", x="Set", control="random", is_worded=False
)

BY_SHARE = Figure(
    key="R2", title="Accuracy against share selected", x="Share selected", x_is_share=True, control="random"
)


def by_share_of(pool: str) -> Figure:
    """Return the figure for one of several pools, each named after what made its cases."""
    return replace(BY_SHARE, key=f"{BY_SHARE.key} {pool}", title=f"{BY_SHARE.title}: {method_title(pool)} cases")


BY_SOURCE = Figure(
    key="G1", title="Trained from scratch on a tiny set, plus each source", y="Clean accuracy", control="Noise"
)

APFD = Figure(key="APFD", title="How soon the mistakes are found", y="APFD (random picks: 0.5)", control="random")
FIRST_TENTH = Figure(
    key="APFD picks", title="Mistakes among the tenth that select picks", y="Share of the picks", control="random"
)
MISTAKES_FOUND = Figure(
    key="APFD curve",
    title="Mistakes found against images labelled",
    y="Share of the mistakes",
    x="Share labelled",
    x_is_share=True,
    control="random",
    is_worded=False,
)
