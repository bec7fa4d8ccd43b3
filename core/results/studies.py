"""The result of each study, as it is stored. The audit's and the experiments' have modules of their own."""

from typing import Any, NotRequired, TypedDict

from faultlens.core.base import Rate, share
from faultlens.core.base.norms import ThreatRecord, threat_text
from faultlens.core.base.phrases import counts

Accuracies = dict[str, Rate]  # clean, replayed and fresh; after training on corruptions also corrupted, seen, unseen
Metrics = dict[str, float | Rate | None]


class Blend(TypedDict):
    """What `max_clean_drop` chose."""

    share: float  # of the trained weights; at 0 the model is the original
    drop: float  # of clean accuracy, on the images that it was chosen by
    limit: float
    images: int


class Gain(TypedDict):
    """Accuracy after minus before, on the same images, with its 95% interval."""

    mean: float
    low: float | None
    high: float | None


class CorruptionChange(TypedDict):
    name: str
    seen: bool  # in training
    before: Rate
    after: Rate
    gain: Gain


class InputRange(TypedDict):
    shape: tuple[int, ...]
    low: float
    high: float


class CheckResult(TypedDict):
    clean: Rate
    classes: tuple[str, ...]
    skipped: tuple[str, ...]
    output: str
    gradients: bool
    input: InputRange
    preprocessing: dict[str, Any]  # the fields of `Preprocessing`


class LearntOn(TypedDict):
    images: int  # named in the table `learning_images`, and in no figure
    split: str
    taken_from_sample: int  # of them, since the data had too few others


class GenerateResult(TypedDict):
    clean: Rate
    broken: Rate  # of those that were right at first
    cases: int
    confusion_pairs: int
    lost_to_rounding: int
    untested: int
    threat: ThreatRecord
    metrics: Metrics
    reached: NotRequired[Rate]  # if it aimed at a class
    fuzzing: NotRequired[dict[str, Any]]  # a fuzzer's mutants, coverage and duplicates
    not_found: NotRequired[int]  # for an attack that seeks the smallest change
    patch: NotRequired[str]  # the PNG of one patch for all images
    learnt_on: NotRequired[LearntOn]


class LastFailure(TypedDict):
    attack: str  # the stage that found it
    passes: int  # up to the end of that stage


class EvaluateResult(TypedDict):
    clean: Rate
    robust: Rate
    broken: Rate  # of those that were right at first
    untested: int
    cut_short: NotRequired[bool]  # time ran out, so the robust images have not had the whole search
    cases: int
    lost_to_rounding: int
    threat: ThreatRecord
    preset: str
    masked_gradients: bool
    median_change: NotRequired[float | None]  # the least budget found to break half of the correctly classified images
    passes: NotRequired[int]  # of the search, with each attack counted to its end
    last_failure: NotRequired[LastFailure | None]
    metrics: Metrics
    notes: NotRequired[list[str]]


class ReplayResult(TypedDict):
    replayed: Rate
    still_failing: list[str]


class CertifyResult(TypedDict):
    clean: Rate
    proved: Rate  # the lower bound on robust accuracy
    robust: Rate  # the upper: proved or open
    broken: Rate  # of those that were right at first
    open: int
    out_of_time: bool
    band_cut_short: NotRequired[bool]  # time ran out at the other budgets
    branches: int
    cases: int
    threat: ThreatRecord


class CorruptResult(TypedDict):
    clean: Rate
    corrupted: Rate  # over every image, corruption and severity; its interval is over the images
    by_corruption: dict[str, list[Rate]]  # five each; 0 of 0 for a severity that was not tried
    severities: list[int]
    cases: int
    untested: int  # images that time did not reach, and that are in no figure


class LayerRecord(TypedDict):
    name: str
    kind: str
    size: int


class SurpriseRecord(TypedDict):
    range: list[float]
    out_of_range: int
    unscored: int
    dropped_neurons: int


class CoverageResult(TypedDict):
    neurons: int
    coverage: dict[str, float]  # by criterion, of all images together
    by_source: dict[str, dict[str, float]]
    images: int
    untested: int
    neuron: str  # what counts as one
    classes: tuple[str, ...]
    layers: list[LayerRecord]
    settings: dict[str, dict[str, Any]]  # each criterion's options
    surprise: dict[str, SurpriseRecord]


class SelectResult(TypedDict):
    selected: int
    pool: int
    method: str


class Stopped(TypedDict):
    reason: str
    why: str


class RepairTarget(TypedDict):
    """One thing that a repair was to mend, as measured on test images."""

    fault: str
    title: str
    before: Rate
    control: Rate  # of a model that trained as long without the repair
    after: Rate
    gain: Gain  # over the control
    helped: bool  # it is clearly above the control, and above the original


class SideEffect(TypedDict):
    """What a repair did to a figure that it was not asked to mend."""

    title: str
    before: Rate
    control: Rate
    after: Rate
    gain: Gain  # over the original


NEW_IMAGES = "new"  # the accuracy on a fair sample of them, by which an adaptation is judged


class Adaptation(TypedDict):
    refitted_layers: int  # of batch norm
    refitted_on: int  # new images
    gains: dict[str, Gain]  # on `new` and on the old images, `clean`, where there were any to judge on


class HardenResult(TypedDict):
    before: Accuracies
    after: Accuracies
    weights: str
    threat: ThreatRecord
    defence: Metrics
    train_images: int
    held_out: bool  # the data has no training split, so a part of it was trained on
    trained_on_cases: NotRequired[int]
    rounds: NotRequired[int]
    stopped: NotRequired[Stopped]
    failed: NotRequired[bool]  # it lost much and gained nothing, or only the original met `max_clean_drop`
    repair: NotRequired[list[RepairTarget]]
    side_effect: NotRequired[SideEffect]
    adapt: NotRequired[Adaptation]
    control: NotRequired[Accuracies]
    helped: NotRequired[bool]
    kept_rounds: NotRequired[int]
    traded: NotRequired[list[str]]  # the guarded classes whose recall fell; the hardening has then `failed`
    blend: NotRequired[Blend]
    # After training on corruptions:
    corruptions: NotRequired[list[CorruptionChange]]
    gain: NotRequired[dict[str, Gain]]  # seen, and unseen if any is left
    corrupted_images: NotRequired[int]


class TrainResult(TypedDict):
    clean: Rate
    weights: str


class CycleGANResult(TypedDict):
    weights: str
    round_trip_ssim: float
    tested: int


class TourResult(TypedDict):
    clean: Rate
    broken: Rate
    threat: ThreatRecord
    before: Accuracies
    after: Accuracies
    weights: str
    parts: dict[str, str]  # the id of each
    tables: dict[str, str]  # the path of each of theirs


def standing_sentence(left: Rate, threat: ThreatRecord, *, labelled: bool) -> str:
    """Say how the figure stands while the run goes on."""
    return f"{stay_right(left, threat, labelled=labelled, may_fall=True)}."


def stay_right(left: Rate, threat: ThreatRecord, *, labelled: bool, may_fall: bool) -> str:
    some = f"at most {counts(left)}" if left["count"] and may_fall else counts(left)
    stay = "stay correct" if labelled else "keep their prediction"
    return f"Within {threat_text(**threat)}, {some} images {stay}"


def clean_drop(before: Accuracies, after: Accuracies) -> float:
    return (share(before["clean"]) or 0.0) - (share(after["clean"]) or 0.0)


TOO_LARGE_TO_TRAIN = (
    "This network is far larger than those that are known to train for proofs, so expect it to lose most of its "
    "accuracy. Only intervals will be tried on it."
)
FOR_PROOFS = (
    "Try a smaller budget (--eps), more epochs, or a shallower network. --method adversarial suits any network, but "
    "proves little."
)

NO_TIME = "out of time"  # for the proof of one image
TOO_LARGE = (
    "This network is too large for useful bounds. Only intervals and the quick attacks are tried, and intervals prove "
    "little of a model that was not trained for them. `faultlens evaluate` gives a closer upper bound."
)
