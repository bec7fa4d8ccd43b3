"""`faultlens harden`."""

from dataclasses import replace
from typing import cast

from faultlens.core.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.base.rates import clearly_above
from faultlens.core.base.results import Accuracies
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.methods.kinds import Trained, Trainer
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation.accuracy_suite import AccuracySuite, as_rows, without_seeds_of
from faultlens.core.evaluation.cases import collect, for_training
from faultlens.core.evaluation.probes import probe, warn_of_overlap
from faultlens.core.metrics.defence import defence_metrics
from faultlens.core.reports.views.studies.harden import HardenResult
from faultlens.core.runner.gate import NO_GRADIENTS, GatedStudy
from faultlens.core.runner.loader import Loader
from faultlens.core.runner.subject import ModelSubject, TrainingSubject
from faultlens.core.runner.training_once import trained_model
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.writer import RunWriter
from faultlens.core.training.adversarial import Adversarial

_VALIDATE_ONE_IN = 5
_VALIDATION_IMAGES = 500
_PASSES_TO_MEASURE = 45  # of each test image, before and after
_POOL_MAKER = FGSMAndPGD()


@register
class Harden(GatedStudy[TrainingSubject]):
    """Can training make the model harder to fool, and at what cost in clean accuracy?"""

    name = "harden"
    title = "Harden"
    trains_given_model = True
    makes_model = True
    gate_option = "target"

    method: Trainer = option(Adversarial(), choices=("adversarial", "retrain", "robot"), help="How to harden.")
    target: float | None = option(None, low=0, high=1, help="The accuracy to reach. RobOT's loop aims at 0.6 if auto.")
    target_on: str = option(
        "fresh", choices=("fresh", "replayed"), help="The accuracy that the target is for. Only fresh is robustness."
    )

    def prepare(self, loader: Loader) -> TrainingSubject:
        return ModelSubject.load(loader).split_for_training()

    def passes(self, subject: TrainingSubject, ctx: Context) -> float:
        passes = _PASSES_TO_MEASURE * len(subject.test) + self.method.passes(subject.training_data())
        if self.method.needs_cases and subject.cases is None:
            passes += _POOL_MAKER.passes(subject.data.shape) * len(subject.train)
        return passes

    def run(self, subject: TrainingSubject, ctx: Context, out: RunWriter) -> HardenResult:
        original = subject.model
        threat = subject.threat
        test, validation = self._test_and_validation(subject, ctx)
        measuring = ctx.phase(0, 0.1, "Attacking the original model")
        about = {"data": subject.data.name, "split": "test"}
        accuracy_suite = AccuracySuite.of(original, test, threat, measuring.phase(0, 0.6), out.cases_folder(), **about)
        before = accuracy_suite.measure(original, measuring.phase(0.6, 1))
        ctx.record("accuracies", *as_rows(before, model="before"))
        probe(original, test, before["clean"], ctx)
        warn_of_overlap(subject.train, test, ctx)

        training = ctx.phase(0.1, 0.87, "Training").child("train")
        trained = trained_model(subject, ctx, out, lambda: self._train(subject, validation, training, out))

        after = accuracy_suite.measure(trained.model, ctx.phase(0.87, 1, "Attacking the hardened model"))
        ctx.record("accuracies", *as_rows(after, model="after"))
        defence = defence_metrics(original, trained.model, test, ctx)
        trusted = sanity.has_gradients(trained.model, test, ctx)
        ctx.warn(sanity.NO_GRADIENTS, when=not trusted)
        _warn_of_poor_results(before, after, test, ctx)
        result = HardenResult(
            before=before,
            after=after,
            weights=WEIGHTS_FILE,
            threat=threat.describe(),
            defence=defence,
            train_images=len(subject.train),
            held_out=subject.data.train is None,
        )
        result.update(cast(HardenResult, trained.summary))
        if self.target is not None:
            doubts = [] if trusted else [NO_GRADIENTS]
            result["gate"] = self.gate(self.target_on, self.target, after[self.target_on], doubts, subject, ctx)
        return result

    def _train(self, subject: TrainingSubject, validation: Samples | None, ctx: Context, out: RunWriter) -> Trained:
        cases = subject.case_samples
        if cases is None and self.method.needs_cases:
            making = ctx.phase(0, 0.5, "Making cases from training images")
            ctx = ctx.phase(0.5, 1)
            _, pool = collect(
                subject.model, _POOL_MAKER, subject.train, subject.threat, making, out.cases_folder("pool")
            )
            cases = for_training(pool)
        data = replace(
            subject.training_data(),
            cases=cases,
            validation=validation,
            target=self.target,
            target_on=self.target_on,
            scratch=out.cases_folder,
        )
        return self.method.fit(subject.model, data, ctx.within(subject.request.seconds))

    def _test_and_validation(self, subject: TrainingSubject, ctx: Context) -> tuple[Samples, Samples | None]:
        """Return the images to report on, and others to steer by.

        Both are test images: the model has trained on the rest, and would look better on them than it is.
        """
        test = without_seeds_of(subject.cases, subject.test, ctx)
        if not self.method.needs_validation:
            return test, None
        spare = subject.spare_test()
        count = min(_VALIDATION_IMAGES, (len(test) + len(spare)) // _VALIDATE_ONE_IN)
        if subject.cases is None and 0 < count <= len(spare):
            return test, spare.split(count, ctx.rng("validation"))[0]
        if len(test) < _VALIDATE_ONE_IN:
            raise UserError(f"{self.method.title} holds out a fifth of the test images, and needs at least 5.")
        validation, test = test.split(min(count, len(test) // _VALIDATE_ONE_IN), ctx.rng("validation"))
        return test, validation


def _warn_of_poor_results(before: Accuracies, after: Accuracies, test: Samples, ctx: Context) -> None:
    if sanity.near_chance(after["clean"], test):
        ctx.warn("The hardened model is near chance on clean images. Try a smaller budget, rate, or more epochs.")
    elif not clearly_above(after["fresh"], before["fresh"]):
        ctx.warn("Accuracy under a fresh attack did not clearly rise, so this model is not shown to be more robust.")
