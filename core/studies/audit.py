"""`faultlens audit`."""

import math
from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.auditing import accuracy, worst_case
from faultlens.core.auditing.clean_pass import classify
from faultlens.core.auditing.groupings import Grouping, by_columns
from faultlens.core.auditing.label_file import label_rows, other_columns
from faultlens.core.auditing.sampling import sample_places
from faultlens.core.auditing.scorecard import Scorecard
from faultlens.core.auditing.tables import class_table, image_table
from faultlens.core.base.method import option
from faultlens.core.base.rates import rate
from faultlens.core.corruptions.sets import BUILT_IN
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.engine.judge.unchanged import judge_unchanged
from faultlens.core.engine.judge.variants import judge_variants
from faultlens.core.engine.losses import met_nan_gradients
from faultlens.core.engine.methods.corruption import SEVERITIES, Corruption
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation import everyday
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.probes import probe, warn_of_overlap
from faultlens.core.reports.export.labels import written_labels
from faultlens.core.reports.text.corruptions import variant_column
from faultlens.core.reports.views.audit_records import AuditResult
from faultlens.core.runner.gate import WRONGLY_WIRED
from faultlens.core.runner.loader import Loader
from faultlens.core.runner.rules_gate import RuledStudy, Terms
from faultlens.core.runner.subject import ModelSubject, SampledSubject
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.replay import replay_suite, with_suite

# The usual samples go by the images' size and never by the model's, so that any two models get the same images.
_CORRUPTED_THUMBNAILS = 300
_CORRUPTED_PHOTOGRAPHS = 32
_ATTACKED_THUMBNAILS = 200
_ATTACKED_PHOTOGRAPHS = 50
_MOST_VALUES_STORED = 1 << 27  # of clean mistakes: 891 photographs, or 43,690 of CIFAR-10's
# Of the time that is left when each begins. The attacks come last, and have the rest.
_TIME_FOR_MISTAKES = 0.2
_TIME_FOR_CORRUPTIONS = 0.6
_PASSES_TO_CLASSIFY = 0.5  # each of these is for one image
_PASSES_PER_VARIANT = 0.6
_PASSES_TO_ATTACK = 10

_NO_LABELS = "The images have no labels."
_OWN_ANSWERS = "The images have no labels, so this counts kept answers, not right ones."
_OUT_OF_TIME = "Time ran out before every image of the sample was tested."
_MASKED = "Gradients look masked, so the figure may be too high."
_NAN_GRADIENTS = "The search met gradients that were NaN, so what it left unbroken is not shown to be robust."


@dataclass(frozen=True, kw_only=True)
class AuditSubject(SampledSubject):
    columns: list[Grouping]  # of the label file
    suite: SampledSubject | None
    terms: Terms


@register
class Audit(RuledStudy[AuditSubject]):
    """Can this model ship? One scorecard, and what is most wrong."""

    name = "audit"
    title = "Audit"
    takes_suite = True

    slice_by: tuple[str, ...] | None = option(
        None, title="Columns to slice by", help="Columns of the label file, separated by commas. Auto takes them all."
    )
    corrupted_images: int | None = option(
        None,
        low=0,
        title="Images for everyday changes",
        help=f"Auto: {_CORRUPTED_THUMBNAILS} small images or {_CORRUPTED_PHOTOGRAPHS} large ones. 0 leaves this out.",
    )
    attacked_images: int | None = option(
        None,
        low=0,
        title="Images to attack",
        help=f"Auto: {_ATTACKED_THUMBNAILS} small images or {_ATTACKED_PHOTOGRAPHS} large ones. 0 leaves this out.",
    )
    corruptions: tuple[Corruption, ...] = option(BUILT_IN, help="The everyday changes to try.")

    def prepare(self, loader: Loader) -> AuditSubject:
        terms = self.terms(loader)
        subject = ModelSubject.load(loader).sampled()
        samples = subject.samples
        columns = by_columns(other_columns(subject.data, samples), samples.labels.numpy(), self.slice_by)
        suite = with_suite(subject) if loader.request.suite else None
        corrupted, attacked = self._sample_sizes(subject)
        variants = [variant_column(one.name, severity) for one in self.corruptions for severity in SEVERITIES]
        terms.require_fit(subject, variants if corrupted else [], attacks=attacked > 0)
        return AuditSubject(**vars(subject), columns=columns, suite=suite, terms=terms)

    def passes(self, subject: AuditSubject, ctx: Context) -> float:
        classified = len(subject.samples) + (len(subject.suite.samples) if subject.suite else 0)
        corrupted, attacked = self._sample_sizes(subject)
        variants = corrupted * len(self.corruptions) * len(SEVERITIES)
        return classified * _PASSES_TO_CLASSIFY + variants * _PASSES_PER_VARIANT + attacked * _PASSES_TO_ATTACK

    def run(self, subject: AuditSubject, ctx: Context, out: RunWriter) -> AuditResult:
        model = subject.model
        samples = subject.samples
        data = subject.data
        request = subject.request
        card = Scorecard(images=len(samples))

        seen = classify(model, samples, ctx.phase(0, 0.1, "Classifying"))
        images = image_table(seen, samples, data)
        classes = class_table(images, model.info.classes, data.written_labels)
        out.table("classes", classes)
        unanswered = int((images["prediction"] < 0).sum())
        ctx.warn(f"The model gave NaN for {unanswered:,} images, which count as wrong.", when=unanswered > 0)
        found = accuracy.Accuracy()
        if data.labelled:
            found = accuracy.analyse(images, seen, model.info.classes, subject.columns, card, ctx, out)
        else:
            card.leave_out(accuracy.MEASURES, _NO_LABELS)

        ctx.phase(0.1, 0.15, "Looking for wiring faults").progress(0, 1)
        clean = rate(int(images["clean"].sum()), len(images))
        wrongly_wired, gradients = probe(model, samples, clean, ctx, thorough=True)
        if data.train is not None and request.split == "test":
            warn_of_overlap(data.train, samples, ctx)
        _replay(subject, card, ctx.phase(0.15, 0.2), out)

        timed = ctx.within(request.seconds)
        with storing(model, subject.threat, ctx, out.cases_folder(), data=data.name, split=request.split) as sink:
            storing_mistakes = _share(timed, _TIME_FOR_MISTAKES).phase(0.2, 0.25, "Storing the mistakes")
            _store_mistakes(subject, found.mistakes, card, storing_mistakes, sink)
            changing = _share(timed, _TIME_FOR_CORRUPTIONS).phase(0.25, 0.8, "Trying everyday changes")
            self._corrupt(subject, images, card, changing, sink, out)
            robust, untested = self._attack(subject, images, gradients, card, timed.phase(0.8, 1, "Attacking"), sink)
        images.insert(images.columns.tolist().index("clean") + 1, "robust", robust)
        out.table("images", images)

        if wrongly_wired:
            card.doubt_all(WRONGLY_WIRED)
        if not data.labelled:
            card.doubt_all(_OWN_ANSWERS)
        result = AuditResult(
            scores=card.scores,
            not_measured=card.not_measured,
            doubts=card.doubts,
            sampled=card.sampled,
            images=card.images,
            classes=model.info.classes,
            wrongly_wired=wrongly_wired,
            weak_slices=found.weak_slices,
            slices_tested=found.slices_tested,
            worst=card.worst,
            calibration=found.calibration,
            suspects=found.suspects,
            threat=subject.threat.describe(),
            untested=untested,
            cases=len(out.run.cases()),
            notes=card.notes,
        )
        if data.labelled:
            rows, result["label_file"] = label_rows(data, samples, written_labels(classes))
            out.table("label_file", rows)
        suite = subject.suite.samples if subject.suite else None
        return {**result, **self.sign_off(subject.terms, result, subject, suite, ctx, out)}

    def _sample_sizes(self, subject: SampledSubject) -> tuple[int, int]:
        """Return how many images get the everyday changes, and how many the attacks."""
        samples = subject.samples
        corrupted, attacked = _CORRUPTED_PHOTOGRAPHS, _ATTACKED_PHOTOGRAPHS
        if is_small(samples.shape):
            corrupted, attacked = _CORRUPTED_THUMBNAILS, _ATTACKED_THUMBNAILS
        if self.corrupted_images is not None:
            corrupted = self.corrupted_images
        if self.attacked_images is not None:
            attacked = self.attacked_images
        return min(corrupted, len(samples)), min(attacked, len(samples))

    def _corrupt(
        self,
        subject: AuditSubject,
        images: pd.DataFrame,
        card: Scorecard,
        ctx: Context,
        sink: FailureSink,
        out: RunWriter,
    ) -> None:
        count, _ = self._sample_sizes(subject)
        names = [corruption.name for corruption in self.corruptions]
        untried = [corruption.name for corruption in BUILT_IN if corruption.name not in names]
        card.leave_out(untried, "It is not among the corruptions that were chosen.")
        if count == 0:
            card.leave_out(["corrupted", *names], "It was left out: corrupted_images is 0.")
            return
        few = subject.samples.take(sample_places(images["digest"].tolist(), count, ctx))
        if ctx.deadline is not None and not is_small(few.shape):  # each image has 70 variants before the clock is read
            ctx = replace(ctx, batch_size=1)
        variants = judge_variants(subject.model, few, self.corruptions, SEVERITIES, ctx, sink)
        everyday.store_tables(variants, subject.model, few, ctx.within(None), out)
        tested = int(variants.tested.sum())
        ctx.warn(
            f"Time ran out: everyday changes were tried on {tested:,} of a sample of {count:,} images.", tested < count
        )
        doubts = [_OUT_OF_TIME] if tested < count else []
        card.score("corrupted", variants.rate(), doubts, sample=tested)
        for name in names:
            card.score(name, variants.rate([name]), doubts, sample=tested)

    def _attack(
        self,
        subject: AuditSubject,
        images: pd.DataFrame,
        gradients: bool,
        card: Scorecard,
        ctx: Context,
        sink: FailureSink,
    ) -> "tuple[pd.Series[bool], int]":
        """Return the column `robust`, and how many images of the sample were left untested."""
        _, count = self._sample_sizes(subject)
        robust = pd.Series(pd.NA, index=images.index, dtype="boolean")
        if count == 0:
            card.leave_out(["robust"], "It was left out: attacked_images is 0.")
            return robust, 0
        if not gradients:
            card.leave_out(["robust"], "The model gives no usable gradients. `faultlens evaluate` searches without.")
            return robust, 0
        places = sample_places(images["digest"].tolist(), count, ctx)
        right = torch.tensor(images["clean"].to_numpy())[places]
        result, masked = worst_case.attack(
            subject.model, subject.samples.take(places), right, subject.threat, ctx, sink
        )
        tested: Tensor = ~result.untested
        robust.iloc[places[tested].numpy()] = result.alive[tested].numpy()
        untested = int(result.untested.sum())
        if 0 < untested == int(right.sum()):
            card.leave_out(["robust"], "Time ran out before any image was searched to the end.")
            return robust, untested
        ctx.warn(f"Time ran out: {untested:,} attacked images are untested, and do not count as robust.", untested > 0)
        doubts = {_OUT_OF_TIME: untested > 0, _MASKED: masked, _NAN_GRADIENTS: met_nan_gradients(ctx)}
        card.score("robust", result.robust, [doubt for doubt, holds in doubts.items() if holds], sample=count)
        return robust, untested


def _replay(subject: AuditSubject, card: Scorecard, ctx: Context, out: RunWriter) -> None:
    if subject.suite is None:
        card.leave_out(["replayed"], "No suite was given.")
        return
    for note in subject.suite.data.notes:
        ctx.warn(note)
    result, doubts = replay_suite(subject.suite, ctx, out, thorough=True)
    card.score("replayed", result["replayed"], doubts)


def _store_mistakes(
    subject: AuditSubject, mistakes: list[int], card: Scorecard, ctx: Context, sink: FailureSink
) -> None:
    most = _MOST_VALUES_STORED // math.prod(subject.samples.shape)
    chosen = subject.samples.take(torch.tensor(mistakes[:most], dtype=torch.long))
    stored = judge_unchanged(subject.model, chosen, ctx, sink)
    if stored < len(mistakes):
        card.notes.append(
            f"{stored:,} of the {len(mistakes):,} clean mistakes are stored as cases, the most suspect first. The "
            "others were left for want of time or room, or are too near a tie to fail again for sure."
        )


def _share(ctx: Context, share: float) -> Context:
    """Return a context that has this share of the time that is left."""
    left = ctx.seconds_left
    return ctx if left is None else ctx.within(share * left)
