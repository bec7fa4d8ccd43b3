"""The result of an audit, as it is stored."""

from enum import StrEnum
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from faultlens.core.base import Rate
from faultlens.core.base.caveats import CaveatRecord
from faultlens.core.base.norms import ThreatRecord
from faultlens.core.results.comparison import Comparison
from faultlens.core.results.findings import FindingRecord
from faultlens.core.results.shortcuts import CarriedCue

if TYPE_CHECKING:
    import pandas as pd


MIN_TESTED = 5  # images of a slice; a smaller one would only weaken the tests of the others
MIN_SCORED = 10  # images of one that counts for `worst_slice` without being weak


# The columns that the table `images` has of its own.
OWN_COLUMNS = (
    *("image", "digest", "label", "prediction", "confidence", "label_probability", "positive_probability"),
    *("clean", "robust", "unsure"),
)
VARIANT_PROBABILITIES = "variant_probabilities"  # as the table `variants`, with the watched class's probability
THRESHOLD_IMAGES = "threshold_images"  # the table and the pictures of some images that a threshold may move
FINDING_IMAGES = "finding_images"  # the table of the images that findings name: `subset` and `image`


class SliceKind(StrEnum):
    """The plainest to act on first."""

    COLUMN = "column"
    CLASS = "class"
    QUALITY = "quality"
    CLUSTER = "cluster"


class Slice(TypedDict):
    name: str
    kind: str
    number: int  # its row in the table `slices`
    clean: Rate
    others: Rate  # of the images outside it
    p_value: float  # after Holm's correction
    explained_by: str | None  # another weak slice, without whose images this one is not weak
    within: NotRequired[str]  # the class among whose images it is taken


class Calibration(TypedDict):
    error: float  # the expected calibration error
    by_chance: float  # which a calibrated model stays under 19 times in 20, on as many images
    confidence: float  # the mean


class SuggestedThreshold(TypedDict):
    value: float
    target_recall: float
    chosen_on: int  # images of the positive class
    # On the other images:
    recall: Rate
    precision: Rate


class LabelLayout(TypedDict):
    """How the rows of the table `label_file` were written."""

    name: str
    delimiter: str
    header: list[str]
    file_column: int
    label_column: int


class AuditResult(TypedDict):
    measures: dict[str, dict[str, Any]]  # the fields of each `Measure`, so that a run opens without its plug-ins
    # A measure is in `scores` or in `not_measured`, with the reason.
    scores: dict[str, Any]  # a `Rate`, or for any other number a dict with its `value`
    not_measured: dict[str, str]
    findings: list[FindingRecord]  # the most severe first
    check_tables: dict[str, str]  # the title of each table that a check returned, by its stored name
    sampled: dict[str, int]  # the number of images behind each score that is not of all of them
    sample_clean: dict[str, Rate]  # the clean accuracy on the images behind `corrupted` and `robust`
    images: int
    classes: tuple[str, ...]
    wrongly_wired: bool
    weak_slices: list[Slice]
    slices_tested: int
    worst: dict[str, str]  # the names behind `worst_class` and `worst_slice`
    calibration: Calibration | None
    suspects: int  # the likely ones
    threat: ThreatRecord
    untested: int  # of the attacked sample; they count as not robust
    cases: int
    notes: list[str]
    shortcuts: list[CarriedCue]
    shown_regions: list[CarriedCue]  # that carry a class, and show no sign of being a shortcut
    training_images: int
    label_file: NotRequired[LabelLayout]
    watched: NotRequired[int]  # the class of the column `positive_probability`
    suggested_threshold: NotRequired[SuggestedThreshold]
    comparison: NotRequired[Comparison]  # with the baseline
    without_leaks: NotRequired[dict[str, Rate]]  # the scores without the test images that are training images too
    # The runner adds these.
    decision: NotRequired[dict[str, Any]]  # `positive`, `threshold` and `unsure`, if any was given
    guarded: NotRequired[list[str]]  # the positive class, and the rare ones
    doubts: NotRequired[dict[str, list[str]]]  # why a gate must not rely on a score
    caveats: NotRequired[list[CaveatRecord]]


STILL_FAILING = "still_failing"  # the pictures of a suite's first cases that fail
EXAMPLES = 8


def written_labels(classes: "pd.DataFrame") -> list[str]:
    """Return each class as the data writes it, or would: by its index if the others are, and else by its name."""
    written = classes["label_in_data"]
    known = classes[written != ""]
    are_indices = (known["label_in_data"] == known["index"].astype(str)).all()
    return written.where(written != "", classes["index"].astype(str) if are_indices else classes["name"]).tolist()
