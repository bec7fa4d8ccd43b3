"""The result of `monitor`, as it is stored, and the measures that its rules can name."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from faultlens.core.base import Rate
from faultlens.core.base.schema import MethodSchema
from faultlens.core.results.findings import FindingRecord
from faultlens.core.results.measures import CLEAN, RECALL, Measure

DRIFT = Measure("drift", "Signals that drifted", "count", higher_is_better=False)
OUTLIERS = Measure("outliers", "Outliers", higher_is_better=False)
PREDICTED = Measure("predicted", "Share predicted", by_class="only")

MIN_IMAGES = 20  # in each set
IMAGE_COLUMNS = ("outlier_score", "outlier", "priority", "deepgini", "kind")  # that it adds to the table `images`
BY_COLUMN = "by_column"  # the table of each signal for each day, camera or other value of a column
SHARES = "predictions"  # the table of each class's share of the predictions, in both sets
DISTRIBUTIONS = "distributions"  # the table of each signal's values, for a sample of both sets
MAP_FEATURES = "map_features"  # of a sample of both sets; `image` is empty for the reference
MAP_PICTURES = "map_thumbnails"  # those of its new images, which come first
NEW_EXAMPLES = "new_examples"
REFERENCE_EXAMPLES = "reference_examples"
DRIFT_FINDING = "drift"  # the `subset` of the finding that those two show

SIGNAL_TITLES = {
    "predictions": "Predicted classes",
    "confidence": "Confidence",
    "outlier_score": "Outlier score",
    "outliers": "Share of outliers",
    "brightness": "Brightness",
    "contrast": "Contrast",
    "sharpness": "Sharpness",
    "saturation": "Saturation",
    "warmth": "Warmth of colour",
    "size": "Size in pixels",
}


class Signal(TypedDict):
    """One two-sample test of the new images against the reference."""

    name: str
    p_value: float  # after Holm's correction
    drifted: bool
    effect: float  # from 0 to 1: the Kolmogorov-Smirnov statistic, or the share of images that changed sides
    reference: float | None  # the mean, where the signal is a number
    new: float | None
    words: str  # what has changed, if it has


class Drift(TypedDict):
    detected: bool
    p_value: float
    signals: list[Signal]


class Guess(TypedDict):
    value: float
    low: float
    high: float


class AboutTheReference(TypedDict):
    name: str
    clean: Rate
    neighbours: int  # training images; 0 where the reference's own images served


class MonitorResult(TypedDict):
    measures: dict[str, dict[str, Any]]
    scores: dict[str, Any]
    not_measured: dict[str, str]
    findings: list[FindingRecord]
    check_tables: dict[str, str]
    notes: list[str]
    drift: Drift | None  # None only if its check failed
    estimated: Guess | None
    images: int
    available: int  # before `--limit`
    classes: tuple[str, ...]
    class_keys: list[str]
    reference: AboutTheReference
    stored_reference: str
    cases: int
    to_label: int  # the images of the fair sample; 0 if the data has labels
    images_folder: str | None  # from which the ids are paths
    has_class_names: bool  # the model knows them without any data
    without_leaks: NotRequired[dict[str, Rate]]


def monitor_measures(methods: Iterable[MethodSchema]) -> list[Measure]:
    """Return every measure that a rule of `monitor` can name, with those of the installed plug-ins."""
    plug_ins = [method for method in methods if not method["built_in"]]
    theirs = [Measure(**fields) for method in plug_ins for fields in method["traits"].get("measures", ())]
    return [DRIFT, OUTLIERS, PREDICTED, CLEAN, RECALL, *theirs]


def signal_title(name: str) -> str:
    return SIGNAL_TITLES.get(name) or name.replace("predicted[", "Share predicted as ", 1).removesuffix("]")
