"""The few findings that open an audit. What fails on untouched images comes first, then changes, then attacks."""

from collections.abc import Iterator
from dataclasses import dataclass

from faultlens.core.base.norms import threat_text
from faultlens.core.base.rates import Rate, share
from faultlens.core.reports.text.sentences import counts, percent, plural
from faultlens.core.reports.text.titles import method_title
from faultlens.core.reports.views.audit_records import FEWEST_SCORED, AuditResult, Slice, SliceKind

MOST_FINDINGS = 5
SUITE = "suite"
_MOST_SLICES = 2
_CHANGES_TO_TRAIN_ON = 3
_LEAST_DROP = 0.05  # of accuracy, for a change or an attack to be a finding
_LEAST_MISCALIBRATION = 0.05
_OWN_MEASURES = ("clean", "worst_class", "worst_slice", "corrupted", "robust", "replayed")
_SLICE_ADVICE: dict[str, str] = {
    SliceKind.COLUMN: "Find what sets these images apart. Mend their source, or train on more of them.",
    SliceKind.CLASS: "See what the class is taken for. Check its labels, or train on more of it.",
    SliceKind.QUALITY: "Train on more such images, or harden the model with the method augment.",
    SliceKind.CLUSTER: "These look alike to the model. See what they share, and train on more of it.",
}


@dataclass(frozen=True)
class AuditFinding:
    subset: str  # the key of its images, as `audit_subsets` takes it; or `SUITE`
    sentence: str
    advice: str
    hardening: dict[str, str] | None = None  # the options of `harden` that train against it


def audit_findings(result: AuditResult) -> list[AuditFinding]:
    every = [
        *_wiring(result),
        *_suite(result),
        *_slices(result),
        *_suspects(result),
        *_mistakes(result),
        *_change(result),
        *_attacks(result),
        *_calibration(result),
    ]
    return every[:MOST_FINDINGS]


def worst_change(result: AuditResult) -> str | None:
    return next(iter(_changes_worst_first(result)), None)


def _changes_worst_first(result: AuditResult) -> list[str]:
    scores = result["scores"]
    return sorted((name for name in scores if name not in _OWN_MEASURES), key=lambda name: _share(scores[name]))


def _wiring(result: AuditResult) -> Iterator[AuditFinding]:
    if result["wrongly_wired"]:
        sentence = "The model looks wrongly wired, so no figure here is that of the model as it is used."
        yield AuditFinding("mistakes", sentence, "Mend the set-up as the warning says, and audit again.")


def _suite(result: AuditResult) -> Iterator[AuditFinding]:
    replayed = result["scores"].get("replayed")
    if replayed and (failing := replayed["total"] - replayed["count"]):
        sentence = f"The model still fails {failing:,} of the suite's {plural(replayed['total'], 'case')}."
        yield AuditFinding(SUITE, sentence, "Mend these known failures. The table replay names their files.")


def _slices(result: AuditResult) -> Iterator[AuditFinding]:
    """Where there are many, the user's own columns come before what the audit found by itself."""
    distinct = [weak for weak in result["weak_slices"] if not weak["explained_by"]]
    by_use = sorted(distinct, key=lambda weak: (weak["kind"] != SliceKind.COLUMN, weak["kind"] == SliceKind.CLUSTER))
    shown = [weak for weak in distinct if weak in by_use[:_MOST_SLICES]]
    for weak in shown:
        sentence = _slice_sentence(weak)
        if weak is shown[-1] and len(distinct) > len(shown):
            more = len(distinct) - len(shown)
            sentence += f" {plural(more, 'more slice')} {'is' if more == 1 else 'are'} weak."
        yield AuditFinding(f"slice_{weak['number']}", sentence, _SLICE_ADVICE[weak["kind"]])


def _slice_sentence(weak: Slice) -> str:
    return (
        f"The model is weak on {weak['name']}: {percent(weak['clean'])} right ({counts(weak['clean'])}), against "
        f"{percent(weak['others'])} on the other images."
    )


def _suspects(result: AuditResult) -> Iterator[AuditFinding]:
    if result["suspects"] and not result["wrongly_wired"]:  # a wrongly wired model suspects every label
        images = plural(result["suspects"], "image")
        sentence = f"Some labels may be wrong: the model all but rules out the label of {images}."
        advice = "A person must judge. Relabel the wrong ones in Review, and download the corrected label file."
        yield AuditFinding("suspects", sentence, advice)


def _mistakes(result: AuditResult) -> Iterator[AuditFinding]:
    clean = result["scores"].get("clean")
    if clean is None or result["weak_slices"] or result["wrongly_wired"] or clean["count"] == clean["total"]:
        return
    wrong = clean["total"] - clean["count"]
    sentence = f"The model gets {wrong:,} of {plural(clean['total'], 'untouched image')} wrong"
    if result["slices_tested"]:
        sentence += ", and no slice is shown to be weak"
    yield AuditFinding("mistakes", f"{sentence}.", "Look through the mistakes, and export the real ones as a suite.")


def _change(result: AuditResult) -> Iterator[AuditFinding]:
    name = worst_change(result)
    if name is None:
        return
    changed = result["scores"][name]
    before = result["sample_clean"]["corrupted"]
    is_clear = before["total"] >= FEWEST_SCORED and (changed["high"] or 1) < _share(before)
    if not is_clear or _share(before) - _share(changed) < _LEAST_DROP:
        return
    sentence = (
        f"{method_title(name)} is the worst everyday change: it takes {_what(result)} from {percent(before)} to "
        f"{percent(changed)} on {_images(result, name)}."
    )
    advice = "If your images can look like this, harden the model by training on its worst changes."
    worst = ",".join(_changes_worst_first(result)[:_CHANGES_TO_TRAIN_ON])
    yield AuditFinding(f"change_{name}", sentence, advice, {"method": "augment", "corruptions": worst})


def _attacks(result: AuditResult) -> Iterator[AuditFinding]:
    robust = result["scores"].get("robust")
    if robust is None:
        return
    right = result["sample_clean"]["robust"]["count"]
    broken = right - robust["count"] - result["untested"]
    if broken and broken >= _LEAST_DROP * robust["total"]:
        sentence = (
            f"Attacks within {threat_text(**result['threat'])} break {broken:,} of the {plural(right, 'image')} "
            "that they were tried on."
        )
        advice = "This matters if someone may tamper with the images. Adversarial training hardens against it."
        yield AuditFinding("attacks", sentence, advice, {"method": "adversarial"})


def _calibration(result: AuditResult) -> Iterator[AuditFinding]:
    calibration = result["calibration"]
    if calibration is None or calibration["error"] <= max(_LEAST_MISCALIBRATION, calibration["by_chance"]):
        return
    sentence = (
        f"The model's confidence is off by {100 * calibration['error']:.1f} points. On average it is "
        f"{calibration['confidence']:.1%} sure, and {percent(result['scores']['clean'])} right."
    )
    yield AuditFinding("sure", sentence, "Calibrate it, as by temperature scaling, before a threshold relies on it.")


def _what(result: AuditResult) -> str:
    return "accuracy" if "clean" in result["scores"] else "the share of kept answers"


def _images(result: AuditResult, measure: str) -> str:
    if measure in result["sampled"]:
        return f"a sample of {plural(result['sampled'][measure], 'image')}"
    return plural(result["images"], "image")


def _share(value: Rate) -> float:
    return share(value) or 0.0
