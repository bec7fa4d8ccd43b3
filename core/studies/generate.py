"""`faultlens generate`."""

from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.base.presets import PRESETS
from faultlens.core.base.rates import rate
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.methods.kinds import Generator
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.measures import measure_attack
from faultlens.core.evaluation.probes import probe
from faultlens.core.reports.views.studies.generate import GenerateResult
from faultlens.core.runner.loader import Loader
from faultlens.core.runner.study import Study
from faultlens.core.runner.subject import ModelSubject, SampledSubject
from faultlens.core.store.writer import RunWriter

_PASSES_TO_JUDGE = 4  # for each image, with the scoring of its cases
_FEW_LOST_ONE_IN = 10


@register
class Generate(Study[SampledSubject]):
    """Which small changes to an image make the model wrong?"""

    name = "generate"
    title = "Generate"
    takes_paper_preset = True

    method: Generator = option(PGD(), help="The attack or fuzzer that makes the cases.")
    preset: str | None = option(None, choices=PRESETS, help="A paper's budget and options, in place of the defaults.")

    def prepare(self, loader: Loader) -> SampledSubject:
        subject = ModelSubject.load(loader).sampled()
        if not self.method.fit_seeds(subject.samples.labels, len(subject.model.info.classes)).any():
            raise UserError("The target is the true class of every image. Give another target.")
        return subject

    def passes(self, subject: SampledSubject, ctx: Context) -> float:
        return len(subject.samples) * (self.method.passes(subject.data.shape) + _PASSES_TO_JUDGE)

    def run(self, subject: SampledSubject, ctx: Context, out: RunWriter) -> GenerateResult:
        model = subject.model
        samples = subject.samples
        request = subject.request
        threat = subject.threat
        if request.eps is None and self.method.own_threat:
            threat = self.method.own_threat
        work = ctx.phase(0, 1, f"Running {self.method.title}").within(request.seconds)
        about = {"data": subject.data.name, "split": request.split}
        outcome, cases, metrics = measure_attack(model, self.method, samples, threat, work, out.cases_folder(), **about)
        probe(model, samples, outcome.clean, ctx)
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
        return result

    def _warn(self, outcome: Outcome, threat: LpBall, ctx: Context) -> None:
        if outcome.untested:
            ctx.warn(f"This result is partial: {outcome.untested:,} images were left untested, and are not robust.")
        if outcome.unfit.any():
            ctx.warn(f"{int(outcome.unfit.sum()):,} images were skipped, because the target is their true class.")
        if outcome.lost_to_rounding > outcome.stored / _FEW_LOST_ONE_IN:
            ctx.warn(
                f"{outcome.lost_to_rounding:,} failures did not survive rounding to 8 bits. They count as broken, but "
                "are not stored. A stored pixel changes in steps of 1/255, so a budget that small leaves little room."
            )
        if threat.is_loose and outcome.stored:
            ctx.warn("These cases have no tight bound, so some may no longer show their class. Review them before use.")
