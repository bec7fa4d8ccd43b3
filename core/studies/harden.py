"""`faultlens harden`."""

from dataclasses import replace

from faultlens.core.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.base.rates import clearly_above
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.methods.kinds import Trained, Trainer
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation.accuracy_suite import Accuracies, AccuracySuite, as_rows, without_seeds_of
from faultlens.core.evaluation.cases import collect, for_training
from faultlens.core.evaluation.probes import probe, warn_of_overlap
from faultlens.core.metrics.defence import defence_metrics
from faultlens.core.runner.gate import NO_GRADIENTS, GatedStudy
from faultlens.core.runner.inputs import Inputs
from faultlens.core.runner.study import Summary
from faultlens.core.runner.training_once import trained_model
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.writer import RunWriter
from faultlens.core.training.adversarial import Adversarial

_VALIDATION_IMAGES = 500


@register
class Harden(GatedStudy):
    """Can training make the model harder to fool, and at what cost in clean accuracy?"""

    name, title = "harden", "Harden"
    method: Trainer = option(Adversarial(), choices=("adversarial", "retrain", "robot"), help="How to harden.")
    target: float | None = option(None, low=0, high=1, help="The accuracy to reach. RobOT's loop aims at 0.6 if auto.")
    target_on: str = option(
        "fresh", choices=("fresh", "replayed"), help="The accuracy that the target is for. Only fresh is robustness."
    )

    def prepare(self, inputs: Inputs) -> None:
        _ = inputs.model, inputs.train, inputs.case_samples

    def passes(self, inputs: Inputs, ctx: Context) -> float:
        making = 15 * len(inputs.train) * (self.method.needs_cases and inputs.cases is None)
        return 45 * len(inputs.test) + making + self.method.passes(inputs.training_data())

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        original, threat = inputs.model, inputs.threat
        test, validation = self._test_and_validation(inputs, ctx)
        measuring = ctx.phase(0, 0.1, "Attacking the original model")
        about = {"data": inputs.data.name, "split": "test"}
        accuracy_suite = AccuracySuite.of(original, test, threat, measuring.phase(0, 0.6), out.cases_folder(), **about)
        before = accuracy_suite.measure(original, measuring.phase(0.6, 1))
        ctx.record("accuracies", *as_rows(before, model="before"))
        probe(original, test, before["clean"], ctx)
        warn_of_overlap(inputs.train, test, ctx)

        training = ctx.phase(0.1, 0.87, "Training").child("train")
        trained = trained_model(inputs, ctx, out, lambda: self._train(inputs, validation, training, out))

        after = accuracy_suite.measure(trained.model, ctx.phase(0.87, 1, "Attacking the hardened model"))
        ctx.record("accuracies", *as_rows(after, model="after"))
        defence = defence_metrics(original, trained.model, test, ctx)
        trusted = sanity.has_gradients(trained.model, test, ctx)
        ctx.warn(sanity.NO_GRADIENTS, when=not trusted)
        _warn_of_poor_results(before, after, test, ctx)
        summary = {
            "before": before,
            "after": after,
            "weights": WEIGHTS_FILE,
            "threat": threat.describe(),
            "defence": defence,
            "train_images": len(inputs.train),
            "held_out": inputs.data.train is None,
            **trained.summary,
        }
        if self.target is not None:
            doubts = [] if trusted else [NO_GRADIENTS]
            summary["gate"] = self.gate(self.target_on, self.target, after[self.target_on], doubts, inputs, ctx)
        return summary

    def _train(self, inputs: Inputs, validation: Samples | None, ctx: Context, out: RunWriter) -> Trained:
        cases = inputs.case_samples
        if cases is None and self.method.needs_cases:
            making, ctx = ctx.phase(0, 0.5, "Making cases from training images"), ctx.phase(0.5, 1)
            _, pool = collect(inputs.model, FGSMAndPGD(), inputs.train, inputs.threat, making, out.cases_folder("pool"))
            cases = for_training(pool)
        data = replace(
            inputs.training_data(),
            cases=cases,
            validation=validation,
            target=self.target,
            target_on=self.target_on,
            scratch=out.cases_folder,
        )
        return self.method.fit(inputs.model, data, ctx.within(inputs.request.seconds))

    def _test_and_validation(self, inputs: Inputs, ctx: Context) -> tuple[Samples, Samples | None]:
        """Return the images to report on, and others to steer by.

        Both are test images: the model has trained on the rest, and would look better on them than it is.
        """
        test = without_seeds_of(inputs.cases, inputs.test, ctx)
        if not self.method.needs_validation:
            return test, None
        count = min(_VALIDATION_IMAGES, (len(test) + len(inputs.spare_test)) // 5)
        if inputs.cases is None and 0 < count <= len(inputs.spare_test):
            return test, inputs.spare_test.split(count, ctx.rng("validation"))[0]
        if len(test) < 5:
            raise UserError(f"{self.method.title} holds out a fifth of the test images, and needs at least 5.")
        validation, test = test.split(min(count, len(test) // 5), ctx.rng("validation"))
        return test, validation


def _warn_of_poor_results(before: Accuracies, after: Accuracies, test: Samples, ctx: Context) -> None:
    if sanity.near_chance(after["clean"], test):
        ctx.warn("The hardened model is near chance on clean images. Try a smaller budget, rate, or more epochs.")
    elif not clearly_above(after["fresh"], before["fresh"]):
        ctx.warn("Accuracy under a fresh attack did not clearly rise, so this model is not shown to be more robust.")
