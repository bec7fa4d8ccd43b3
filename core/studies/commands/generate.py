"""`faultlens generate`."""

import hashlib
from dataclasses import dataclass, replace

import pandas as pd

from faultlens.core.base import Caveat, Code, UserError, option, rate
from faultlens.core.base.pictures import png
from faultlens.core.base.presets import PRESETS
from faultlens.core.engine import Context, Generator, Threat, register
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.evaluation.measures import measure_attack
from faultlens.core.evaluation.probes import probe, probe_mismatch
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.results.studies import GenerateResult, LearntOn
from faultlens.core.store.run import PATCH_FILE
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.learning_images import LearningImages, set_aside
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import QueryingStudy
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

_PASSES_TO_JUDGE = 4  # for each image, with the scoring of its cases
_FEW_LOST_ONE_IN = 10
_MAX_TIME_TO_LEARN = 0.7  # of a time budget
_PROBED_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class GenerateSubject(SampledSubject):
    allowed: Threat  # the user's budget, or else what the method allows itself
    learning: LearningImages | None  # none of which is in `samples`


@register
class Generate(QueryingStudy[GenerateSubject]):
    """Which small changes to an image make the model wrong?"""

    name = "generate"
    title = "Generate"
    takes_paper_preset = True

    method: Generator = option(PGD(), help="The attack or fuzzer that makes the cases.")
    preset: str | None = option(None, choices=PRESETS, help="A paper's budget and options, in place of the defaults.")

    def prepare(self, loader: Loader) -> GenerateSubject:
        subject = ModelSubject.load(loader).sampled()
        allowed: Threat = subject.threat
        if subject.request.eps is None:
            allowed = self.method.threat_for(subject.samples.shape, subject.threat)
        learning = None
        if self.method.images_to_learn_on:
            learning, scored = set_aside(subject, self.method.images_to_learn_on)
            subject = replace(subject, samples=scored)
        if not self.method.fit_seeds(subject.samples.labels, len(subject.model.info.classes)).any():
            raise UserError("The target is the true class of every image. Give another target.")
        ctx = Context(device=subject.device, batch_size=subject.request.batch_size or _PROBED_AT_ONCE)
        self.method.require_fit_model(subject.model, subject.samples, ctx)
        return GenerateSubject(**vars(subject), allowed=allowed, learning=learning)

    def passes(self, subject: GenerateSubject, ctx: Context) -> float:
        shape = subject.data.shape
        for_each_image = self.method.passes(shape) + _PASSES_TO_JUDGE
        return self.method.learning_passes(shape) + len(subject.samples) * for_each_image

    def run(self, subject: GenerateSubject, ctx: Context, out: RunWriter) -> GenerateResult:
        model = subject.model
        samples = subject.samples
        request = subject.request
        threat = subject.allowed
        work = ctx.phase(0, 1, f"Running {self.method.title}").within(request.seconds)
        about = {"data": subject.data.name, "split": request.split}
        if subject.learning:
            share = self.method.learning_passes(subject.data.shape) / self.passes(subject, ctx)
            seconds = request.seconds and request.seconds * min(share, _MAX_TIME_TO_LEARN)
            learning = ctx.phase(0, share, f"Learning on {len(subject.learning.images):,} other images")
            threat = self.method.learnt_threat(model, subject.learning.images, threat, learning.within(seconds))
            work = work.phase(share, 1).within(request.seconds and request.seconds - (seconds or 0))
            out.table("learning_images", pd.DataFrame({"image": subject.learning.images.ids}))
        if threat.patch is not None:
            patch = png(to_bytes(threat.patch).cpu().numpy())
            out.patch(patch)
            about["patch_sha256"] = hashlib.sha256(patch).hexdigest()  # cases of another patch are not this work's
        outcome, cases, metrics = measure_attack(model, self.method, samples, threat, work, out.cases_folder(), **about)
        if self.method.takes_budget:
            probe(model, samples, outcome.clean, ctx)
        else:  # such a method has no use for gradients, or has refused a model without them
            probe_mismatch(model, samples, outcome.clean, ctx)
        self._warn(outcome, threat, ctx)
        result = GenerateResult(
            clean=outcome.clean,
            broken=outcome.success,
            cases=len(cases),
            confusion_pairs=len(outcome.pairs),
            lost_to_rounding=outcome.lost_to_rounding,
            untested=outcome.untested,
            threat=threat.describe(),
            metrics=metrics,
        )
        if outcome.aimed:
            result["reached"] = rate(int(outcome.reached.sum()), outcome.success["total"])
        if self.method.runs_campaign:
            result["fuzzing"] = {**outcome.fuzzer_stats, "duplicates": outcome.duplicates}
        elif self.method.own_threat:
            result["not_found"] = int(outcome.survivors.sum())
        if threat.patch is not None:
            result["patch"] = PATCH_FILE
        if learnt := subject.learning:
            result["learnt_on"] = LearntOn(
                images=len(learnt.images), split=learnt.split, taken_from_sample=learnt.taken_from_sample
            )
        return result

    def _warn(self, outcome: Outcome, threat: Threat, ctx: Context) -> None:
        if outcome.untested:
            ctx.warn(
                Caveat(
                    Code.OUT_OF_TIME,
                    f"This result is partial: {outcome.untested:,} images were left untested, and are not robust.",
                    only=("broken",),
                )
            )
        if outcome.unfit.any():
            ctx.warn(
                Caveat(
                    Code.RUN_NOTE,
                    f"{int(outcome.unfit.sum()):,} images were skipped, because the target is their true class.",
                )
            )
        if outcome.lost_to_rounding > outcome.stored / _FEW_LOST_ONE_IN:
            ctx.warn(
                Caveat(
                    Code.RUN_NOTE,
                    f"{outcome.lost_to_rounding:,} failures did not survive rounding to 8 bits. They count as broken, "
                    "but are not stored. A stored pixel changes in steps of 1/255, so a budget that small leaves "
                    "little room.",
                )
            )
        if threat.is_loose and outcome.stored:
            ctx.warn(
                Caveat(
                    Code.RUN_NOTE,
                    "These cases have no tight bound, so some may no longer show their class. Review them before use.",
                )
            )
