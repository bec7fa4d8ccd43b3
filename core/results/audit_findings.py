"""The findings of the built-in checks, worded from their figures.

They stand apart from the checks because an audit of format 1 stored only the figures, and must open without torch.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Any

from faultlens.core.base import Rate, share
from faultlens.core.base.caveats import base_name
from faultlens.core.base.norms import ThreatRecord, threat_text
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.base.titles import method_title
from faultlens.core.results.audit import MIN_SCORED, Calibration, Slice, SliceKind
from faultlens.core.results.findings import Finding, Severity, repair_of
from faultlens.core.results.measures import class_in, class_measure

MAX_FINDINGS = 5  # of the built-in checks
SUITE = "suite"  # in place of a subset: the suite's cases that still fail
NO_ACCURACY = Finding(
    "No accuracy was measured, since these images have no labels. `faultlens monitor` is the command for such images.",
    "It compares them with labelled ones: has anything drifted, how bad is it, and which should be labelled?",
    severity="high",
)
MISMATCH = Finding(
    "The preprocessing or the label map does not seem to match the model, so no figure here is that of the model as "
    "it is used.",
    "Correct the set-up as the warning says, and audit again.",
    severity="high",
    subset="mistakes",
)
_MAX_SLICES = 2
_MAX_CLASSES = 2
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


def of_guarded_classes(scores: Mapping[str, Any], guarded: Sequence[int], keys: Sequence[str]) -> Iterator[Finding]:
    """Lead with the misses of the classes that matter most, the lowest recall first."""
    recalls = {label: scores.get(class_measure("recall", keys[label])) for label in guarded}
    missed = {label: value for label, value in recalls.items() if value and value["count"] < value["total"]}
    for label in sorted(missed, key=lambda label: _share(missed[label]))[:_MAX_CLASSES]:
        recall = missed[label]
        sentence = (
            f"The model misses {recall['total'] - recall['count']:,} of the {plural(recall['total'], 'image')} of "
            f"{keys[label]}: its recall is {percent(recall)}"
        )
        precision = scores[class_measure("precision", keys[label])]
        sentence += f", at a precision of {percent(precision)}." if precision["total"] else "."
        advice = "Look at what it misses. A lower --threshold finds more, at the cost of more false alarms."
        yield Finding(sentence, advice, severity="high", subset=f"class_{label}", hardening=repair_of("slices"))


def of_corruptions_by_class(
    scores: Mapping[str, Rate], on_clean: Mapping[str, Rate], names: Sequence[str], guarded: Sequence[str]
) -> Iterator[Finding]:
    """Name the corruption that costs a guarded class most, and then any other that is worse by balanced accuracy."""
    ranked = by_balanced_accuracy(scores, names)
    advice = "If your images can look like this, harden the model by training on its worst corruptions."
    present = [class_in(name) or "" for name in on_clean if name != "clean"]

    def loss(pair: tuple[str, str]) -> float:
        """Return the fall of a class's recall under a corruption, or 0 if that may be chance."""
        before, after = on_clean[class_measure("clean", pair[1])], scores[class_measure(*pair)]
        return _share(before) - _share(after) if (after["high"] or 1) < _share(before) else 0

    for_guarded = max(product(ranked, [key for key in guarded if key in present]), key=loss, default=None)
    overall = max(product(ranked[:1], present), key=loss)
    for name, key in dict.fromkeys(filter(None, (for_guarded, overall))):
        if loss((name, key)) >= _MIN_DROP:
            before, after = on_clean[class_measure("clean", key)], scores[class_measure(name, key)]
            is_first = (name, key) == for_guarded
            rank = f"the worst corruption for {key}" if is_first else "the worst corruption by balanced accuracy"
            sentence = (
                f"{method_title(name)} is {rank}: it takes the recall of {key} from {percent(before)} to "
                f"{percent(after)}, on {plural(before['total'], 'image')}."
            )
            worst = ",".join(dict.fromkeys([name, *ranked[:_CORRUPTIONS_TO_TRAIN_ON]]))
            hardening = {"method": "augment", "corruptions": worst}
            severity: Severity = "high" if is_first else "medium"
            yield Finding(sentence, advice, severity=severity, subset=f"change_{name}", hardening=hardening)


def by_balanced_accuracy(scores: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """Rank corruptions by the mean of the classes' recalls under each, the worst first."""
    recalls: dict[str, list[float]] = {name: [] for name in names}
    for measure, value in scores.items():
        if class_in(measure) is not None and base_name(measure) in recalls:
            recalls[base_name(measure)].append(_share(value))
    return sorted(names, key=lambda name: fmean(recalls[name] or [_share(scores[name])]))


def worst_corruption(scores: Mapping[str, Any], names: Sequence[str], guarded: Sequence[str]) -> str:
    """Return the one that leaves the lowest recall of the first guarded class, or else the lowest accuracy."""
    if guarded and class_measure(names[0], guarded[0]) in scores:
        ranked = by_balanced_accuracy(scores, names)
        return min(ranked, key=lambda name: _share(scores[class_measure(name, guarded[0])]))
    return worst_first({name: scores[name] for name in names})[0]


def with_recall(finding: Finding, scores: Mapping[str, Rate], measure: str, guarded: Sequence[str]) -> Finding:
    """Add what becomes of the first guarded class."""
    value = scores.get(class_measure(measure, guarded[0])) if guarded else None
    if value is None:
        return finding
    return replace(finding, sentence=f"{finding.sentence} Of {guarded[0]}, {counts(value)} images stay correct.")


def of_slices(weak_slices: Sequence[Slice]) -> Iterator[Finding]:
    """Where there are many, the user's own columns come before what the audit found by itself."""
    distinct = [weak for weak in weak_slices if not weak["explained_by"]]
    by_use = sorted(distinct, key=lambda weak: (weak["kind"] != SliceKind.COLUMN, weak["kind"] == SliceKind.CLUSTER))
    shown = [weak for weak in distinct if weak in by_use[:_MAX_SLICES]]
    for weak in shown:
        sentence = (
            f"The model is weak on {weak['name']}: {percent(weak['clean'])} correct ({counts(weak['clean'])}), "
            f"against {percent(weak['others'])} on the other images{' of that class' if 'within' in weak else ''}."
        )
        if weak is shown[-1] and (more := len(distinct) - len(shown)):
            sentence += f" {plural(more, 'more slice')} {'is' if more == 1 else 'are'} weak."
        advice, subset = _SLICE_ADVICE[weak["kind"]], f"slice_{weak['number']}"
        yield Finding(sentence, advice, severity="high", subset=subset, hardening=repair_of("slices"))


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
        yield Finding(sentence, advice, severity="high", subset="suspects", hardening=repair_of("labels"))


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
