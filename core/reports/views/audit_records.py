"""The result of an audit, as it is stored."""

from enum import StrEnum
from typing import NotRequired, TypedDict

from faultlens.core.base.caveats import CaveatRecord
from faultlens.core.base.norms import ThreatRecord
from faultlens.core.base.rates import Rate
from faultlens.core.results.changes import Comparison

FEWEST_TESTED = 5  # images of a slice; a smaller one would only weaken the tests of the others
FEWEST_SCORED = 10  # images of one that counts for `worst_slice` without being weak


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


class Calibration(TypedDict):
    error: float  # the expected calibration error
    by_chance: float  # which a calibrated model stays under 19 times in 20, on as many images
    confidence: float  # the mean


class LabelLayout(TypedDict):
    """How the rows of the table `label_file` were written."""

    name: str
    delimiter: str
    header: list[str]
    file_column: int
    label_column: int


class AuditResult(TypedDict):
    # A measure is in `scores` or in `not_measured`, with the reason.
    scores: dict[str, Rate]
    not_measured: dict[str, str]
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
    label_file: NotRequired[LabelLayout]
    comparison: NotRequired[Comparison]  # with the baseline
    without_leaks: NotRequired[dict[str, Rate]]  # the scores without the test images that are training images too
    # The runner adds these.
    doubts: NotRequired[dict[str, list[str]]]  # why a gate must not rely on a score
    caveats: NotRequired[list[CaveatRecord]]
