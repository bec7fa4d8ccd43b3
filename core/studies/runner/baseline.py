"""Holds a run against the baseline of `--baseline`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.norms import threat_text
from faultlens.core.base.presets import ADAPTIVE
from faultlens.core.engine import Context, Samples
from faultlens.core.evaluation.replay import lost_threshold
from faultlens.core.results import comparing, pairing
from faultlens.core.results.comparison import Comparison
from faultlens.core.results.measures import REGRESSED
from faultlens.core.results.per_image import Conditions, PerImageResults, per_image_results
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import require_labels
from faultlens.core.studies.runner.notes import about_the_model
from faultlens.core.studies.runner.regressions import images_of, store_changes, store_contents, warn_of_gaps
from faultlens.core.studies.runner.subject import SampledSubject

_NAMES = ("the baseline", "this run")


def require_comparable(
    baseline: PerImageResults, subject: SampledSubject, variants: Sequence[str], *, attacks: bool
) -> None:
    """Refuse, before any work, a baseline that could not be paired afterwards."""
    require_labels(subject.data, "--baseline")
    if not baseline.is_labelled:
        raise UserError("The baseline's images have no labels. To see how two models agree, use `faultlens compare`.")
    if baseline.conditions.images is None:
        raise UserError("The baseline is the replay of a suite. Give a run of audit, check, corrupt or evaluate.")
    request = subject.request
    planned = Conditions(
        classes=list(subject.model.info.classes),
        shape=list(subject.model.info.shape),
        images=images_of(subject.samples),
        seed=request.seed,
        variants=list(variants),
        budget=threat_text(request.norm, request.budget) if attacks else None,
        attacks=ADAPTIVE,
    )
    pairing.require_comparable(baseline.conditions, planned, _NAMES)


def compare_with(
    baseline: PerImageResults,
    result: Mapping[str, Any],
    subject: SampledSubject,
    suite: Samples | None,
    named_classes: Sequence[str],
    ctx: Context,
    out: RunWriter,
) -> Comparison:
    """Return the result's `comparison`. The study's tables must be stored by now."""
    samples = subject.samples
    store_contents(samples, out)
    own = per_image_results(out.run, {**result, **about_the_model(subject)})
    comparison, changes = comparing.compare(baseline, own, _NAMES, named_classes)
    if lost := lost_threshold(baseline.decision, subject.model.rule, "The baseline's model"):
        ctx.warn(lost.narrowed_to((REGRESSED,)))
    store_changes(comparison, changes, lambda measure: suite if suite and measure == "replayed" else samples, out)
    # What puts this run in doubt as well is among its own caveats already.
    shared = ctx.journal.warnings
    doubts = {measure: [one for one in listed if one not in shared] for measure, listed in baseline.doubts.items()}
    stopping = [*doubts.get(REGRESSED, ()), *doubts.get("clean", ())]
    for caveat in _caveats_of_regressed(stopping, comparison, len(samples)):
        ctx.warn(caveat)
    others = {measure: [one for one in listed if one not in stopping] for measure, listed in doubts.items()}
    warn_of_gaps(comparison, replace(baseline, doubts=others), own, ctx)
    return comparison


def _caveats_of_regressed(doubts: list[str], comparison: Comparison, images: int) -> Iterator[Caveat]:
    for doubt in doubts:
        yield Caveat(Code.BASELINE, f"Of the baseline: {doubt}")
    change = comparison["measures"].get("clean")
    if change and change["total"] < images:
        yield Caveat(Code.BASELINE, f"The baseline tested only {change['total']:,} of these images.")
