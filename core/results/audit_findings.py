"""The findings of the built-in checks, worded from their figures.

They stand apart from the checks because an audit of format 1 stored only the figures, and must open without torch.
"""

from collections.abc import Iterator, Mapping, Sequence

from faultlens.core.base import Rate, share
from faultlens.core.base.norms import ThreatRecord, threat_text
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.base.titles import method_title
from faultlens.core.results.audit import MIN_SCORED, Calibration, Finding, Slice, SliceKind

MAX_FINDINGS = 5  # of the built-in checks
SUITE = "suite"  # in place of a subset: the suite's cases that still fail
MISMATCH = Finding(
    "The preprocessing or the label map does not seem to match the model, so no figure here is that of the model as "
    "it is used.",
    "Correct the set-up as the warning says, and audit again.",
    severity="high",
    subset="mistakes",
)
_MAX_SLICES = 2
_CORRUPTIONS_TO_TRAIN_ON = 3
_MIN_DROP = 0.05  # of accuracy, for a corruption or an attack to be a finding
_MIN_CALIBRATION_ERROR = 0.05
_SLICE_ADVICE: dict[str, str] = {
    SliceKind.COLUMN: "Find what sets these images apart. Fix their source, or train on more of them.",
    SliceKind.CLASS: "See which class it is confused with. Check its labels, or train on more of it.",
    SliceKind.QUALITY: "Train on more such images, or harden the model with the method augment.",
    SliceKind.CLUSTER: "These look alike to the model. See what they share, and train on more of it.",
}


def of_suite(replayed: Rate) -> Iterator[Finding]:
    if failing := replayed["total"] - replayed["count"]:
        sentence = f"The model still fails {failing:,} of the suite's {plural(replayed['total'], 'case')}."
        advice = "Fix these known failures. The table replay names their files."
        yield Finding(sentence, advice, severity="high", subset=SUITE)


def of_slices(weak_slices: Sequence[Slice]) -> Iterator[Finding]:
    """Where there are many, the user's own columns come before what the audit found by itself."""
    distinct = [weak for weak in weak_slices if not weak["explained_by"]]
    by_use = sorted(distinct, key=lambda weak: (weak["kind"] != SliceKind.COLUMN, weak["kind"] == SliceKind.CLUSTER))
    shown = [weak for weak in distinct if weak in by_use[:_MAX_SLICES]]
    for weak in shown:
        sentence = (
            f"The model is weak on {weak['name']}: {percent(weak['clean'])} correct ({counts(weak['clean'])}), "
            f"against {percent(weak['others'])} on the other images."
        )
        if weak is shown[-1] and (more := len(distinct) - len(shown)):
            sentence += f" {plural(more, 'more slice')} {'is' if more == 1 else 'are'} weak."
        yield Finding(sentence, _SLICE_ADVICE[weak["kind"]], severity="high", subset=f"slice_{weak['number']}")


def of_mistakes(clean: Rate, slices_tested: int) -> Iterator[Finding]:
    """Point to the mistakes as a whole, for a model with no weak slice."""
    if wrong := clean["total"] - clean["count"]:
        sentence = f"The model misclassifies {wrong:,} of {plural(clean['total'], 'clean image')}"
        sentence += ", and no slice is shown to be weak." if slices_tested else "."
        yield Finding(sentence, "Look through the mistakes, and export the real ones as a suite.", subset="mistakes")


def of_label_noise(suspects: int) -> Iterator[Finding]:
    if suspects:
        sentence = f"Some labels may be wrong: the model all but rules out the label of {plural(suspects, 'image')}."
        advice = "A person must judge. Relabel the wrong ones in Review, and download the corrected label file."
        yield Finding(sentence, advice, severity="high", subset="suspects")


def of_corruptions(rates: Mapping[str, Rate], clean: Rate, images: int, *, labelled: bool) -> Iterator[Finding]:
    """`clean` is the accuracy on the images that were corrupted, which are some or all of `images`."""
    ranked = worst_first(rates)
    worst = rates[ranked[0]]
    is_clear = clean["total"] >= MIN_SCORED and (worst["high"] or 1) < _share(clean)
    if not is_clear or _share(clean) - _share(worst) < _MIN_DROP:
        return
    what = "accuracy" if labelled else "the share of unchanged predictions"
    sample = "a sample of " if clean["total"] < images else ""
    sentence = (
        f"{method_title(ranked[0])} is the worst corruption: it takes {what} from {percent(clean)} to "
        f"{percent(worst)} on {sample}{plural(clean['total'], 'image')}."
    )
    advice = "If your images can look like this, harden the model by training on its worst corruptions."
    hardening = {"method": "augment", "corruptions": ",".join(ranked[:_CORRUPTIONS_TO_TRAIN_ON])}
    yield Finding(sentence, advice, subset=f"change_{ranked[0]}", hardening=hardening)


def of_attacks(robust: Rate, clean: Rate, untested: int, threat: ThreatRecord) -> Iterator[Finding]:
    broken = clean["count"] - robust["count"] - untested
    if broken and broken >= _MIN_DROP * robust["total"]:
        sentence = (
            f"Adversarial attacks within {threat_text(**threat)} break {broken:,} of the "
            f"{plural(clean['count'], 'image')} that they were tried on."
        )
        advice = "This matters if someone may tamper with the images. Adversarial training hardens against it."
        yield Finding(sentence, advice, severity="low", subset="attacks", hardening={"method": "adversarial"})


def of_calibration(calibration: Calibration, clean: Rate) -> Iterator[Finding]:
    if calibration["error"] > max(_MIN_CALIBRATION_ERROR, calibration["by_chance"]):
        sentence = (
            f"The model is miscalibrated by {100 * calibration['error']:.1f} points (ECE). Its mean confidence is "
            f"{calibration['confidence']:.1%}, and its accuracy {percent(clean)}."
        )
        advice = "Calibrate it, as by temperature scaling, before a threshold relies on it."
        yield Finding(sentence, advice, severity="low", subset="sure")


def worst_first(rates: Mapping[str, Rate]) -> list[str]:
    return sorted(rates, key=lambda name: _share(rates[name]))


def _share(value: Rate) -> float:
    return share(value) or 0.0
