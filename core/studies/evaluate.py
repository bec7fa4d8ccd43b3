"""`faultlens evaluate`."""

from contextlib import suppress

import pandas as pd
import torch

from faultlens.core.attacks.apgd import APGD
from faultlens.core.attacks.cw import CarliniWagner
from faultlens.core.attacks.ddn import DDN
from faultlens.core.attacks.fgsm import FGSM
from faultlens.core.attacks.jsma import JSMA
from faultlens.core.attacks.pgd import PGD
from faultlens.core.attacks.square import Square
from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.method import option
from faultlens.core.base.rates import rate, share
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import success_rate
from faultlens.core.engine.methods.kinds import Attack
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation import ensemble
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.measures import as_row, mean_clever, measure_attack
from faultlens.core.evaluation.probes import probe
from faultlens.core.metrics.clever import Clever
from faultlens.core.metrics.lipschitz import lipschitz_log10
from faultlens.core.runner.gate import NO_GRADIENTS, WRONGLY_WIRED, GatedStudy, require_labels
from faultlens.core.runner.inputs import Inputs
from faultlens.core.runner.leakage import leave_out_training_images
from faultlens.core.runner.study import Summary
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.replay import replay_suite

_COMPARED = (FGSM(), PGD(), DDN(), APGD(), JSMA(), CarliniWagner(), Square(queries=1000))  # the cheapest first
_SAMPLED = 32
_NOT_SEARCHED = "No image was searched to the end."
QUICK_NOTE = "This is the quick preset, for exploring. It can overstate robustness: report the full one."


@register
class Evaluate(GatedStudy):
    """How many images stay right, whatever is done to them within the budget?"""

    name, title = "evaluate", "Evaluate"
    preset: str = option("full", choices=("full", "quick"), help="The whole ensemble, or a few steps for exploring.")
    fail_under: float | None = option(None, low=0, high=1, help="Fail unless the accuracy reaches this.")
    curve: bool = option(True, title="Budget curve", help="Also measure accuracy at other budgets.")
    compare: int | None = option(
        None,
        low=0,
        title="Images to compare on",
        help="Images on which to compare the attacks. Auto suits the model's size.",
    )
    clever: int | None = option(
        None, low=0, title="CLEVER images", help="Images for CLEVER. Auto: 10 for a small model in the full preset."
    )
    held_out: bool = option(False, title="Held-out images only", help="Leave out the images that `harden` trained on.")

    def prepare(self, inputs: Inputs) -> None:
        if self.fail_under is not None:
            require_labels(inputs)
        if self.held_out:
            leave_out_training_images(inputs)
        super().prepare(inputs)

    @property
    def stages(self) -> ensemble.Stages:
        return ensemble.QUICK if self.preset == "quick" else ensemble.FULL

    def passes(self, inputs: Inputs, ctx: Context) -> float | None:
        if inputs.request.suite:
            return None
        samples = inputs.samples
        few = samples.split(min(_SAMPLED, ctx.batch_size), ctx.rng("estimate"))[0]
        alive = driver.generate(inputs.model, PGD(steps=5, early_stop=True), few, inputs.threat, ctx).survived
        each = 10 + 40 * self.curve + (share(alive) or 0) * sum(a.passes(samples.shape) for a in self.stages.values())
        attacks, compared, clevered = self._extras(inputs)
        return len(samples) * each + compared * sum(a.passes(samples.shape) for a in attacks) / 2 + clevered * 4000

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        if inputs.request.suite:
            return self._replay(inputs, ctx, out)
        model, samples, threat = inputs.model, inputs.samples, inputs.threat
        right = driver.predict(model, samples, ctx.phase(0, 0.02, "Classifying")) == samples.labels
        clean, result = rate(int(right.sum()), len(samples)), ensemble.EnsembleResult.of(right)
        wrongly_wired, gradients = probe(model, samples, clean, ctx, thorough=self.fail_under is not None)
        ctx = ctx.within(inputs.request.seconds)
        with storing(model, threat, ctx, out.cases_folder(), data=inputs.data.name, split=inputs.request.split) as sink:
            masked = self._attack(result, inputs, gradients, ctx, sink)
        ctx.record("stages", *result.stages)
        images = pd.DataFrame({"image": samples.ids, "label": samples.labels, "clean": right, "robust": result.alive})
        out.table("images", images)
        out.table("by_class", _by_class(images, model.info.classes))

        untested = int(result.untested.sum())
        ctx.warn(
            f"This result is partial: {untested:,} images were left untested, and do not count as robust.", untested > 0
        )
        ctx.warn(QUICK_NOTE, self.preset == "quick" and result.robust["count"] > 0)
        summary: Summary = {
            "clean": clean,
            "robust": result.robust,
            "broken": success_rate(int(result.broken.sum()), clean["count"], untested),
            "untested": untested,
            "cases": len(out.run.cases()),
            "lost_to_rounding": result.lost_to_rounding,
            "threat": threat.describe(),
            "preset": self.preset,
            "masked_gradients": masked,
            "metrics": {"lipschitz_log10": lipschitz_log10(model, samples.first(ctx.device))},
        }
        if len(model.info.classes) < 4 and self.preset == "full":
            summary["notes"] = ["The DLR loss needs four classes, so APGD-T used the plain margin."]
        if self.fail_under is not None:
            doubts = {
                WRONGLY_WIRED: wrongly_wired,
                NO_GRADIENTS: not gradients,
                _NOT_SEARCHED: 0 < untested == clean["count"],
            }
            held = [doubt for doubt, holds in doubts.items() if holds]
            summary["gate"] = self.gate("robust", self.fail_under, result.robust, held, inputs, ctx)
        with suppress(BudgetSpent):
            self._describe(summary, result, inputs, gradients, ctx, out)
        return summary

    def _replay(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        summary, doubts = replay_suite(inputs, ctx, out, thorough=self.fail_under is not None)
        if self.fail_under is not None:
            summary["gate"] = self.gate("replayed", self.fail_under, summary["replayed"], doubts, inputs, ctx)
        return summary

    def _attack(
        self, result: ensemble.EnsembleResult, inputs: Inputs, gradients: bool, ctx: Context, sink: driver.FailureSink
    ) -> bool:
        """Run the ensemble, and the gradient-free searches if gradients look masked. Say whether they do."""
        model, samples, threat = inputs.model, inputs.samples, inputs.threat
        stages = self.stages if threat.eps else {}
        first = stages if gradients else {name: attack for name, attack in stages.items() if not attack.needs_gradients}
        if not gradients and stages:  # the exact search first: it leaves Square less to do
            first = ensemble.gradient_free(first, self.preset == "quick") | first
        result.attack(model, first, samples, threat, ctx.phase(0.02, 0.75, "Attacking"), sink)
        signs = (
            list(ensemble.signs_of_masking(model, result, samples, threat, ctx.quiet().within(None)))
            if gradients
            else []
        )
        if signs:
            ctx.warn(
                f"Gradients look masked: {'; '.join(signs)}. Gradient-free search was added, but the true robust "
                "accuracy may be lower still."
            )
            fallback = ensemble.gradient_free(stages, self.preset == "quick")
            result.attack(model, fallback, samples, threat, ctx.phase(0.75, 0.8, "Attacking"), sink)
        ctx.warn(
            "Gradients are masked, so this figure comes from gradient-free search alone and may be too high. "
            "A --fail-under gate fails for that reason.",
            when=not gradients,
        )
        return bool(signs) or not gradients

    def _describe(
        self,
        summary: Summary,
        result: ensemble.EnsembleResult,
        inputs: Inputs,
        gradients: bool,
        ctx: Context,
        out: RunWriter,
    ) -> None:
        """Add what explains the figure, as far as time allows."""
        model, samples, threat = inputs.model, inputs.samples, inputs.threat
        ctx.check()
        if self.curve:
            sweep = ctx.phase(0.8, 0.88, "Trying other budgets")
            points = ensemble.budget_curve(model, result, samples, threat, sweep, gradients)
            ctx.check()
            ctx.record("curve", *points)
        attacks, compared, clevered = self._extras(inputs)
        few = samples.split(compared, ctx.rng("compare"))[0]
        for number, attack in enumerate(attacks if compared and gradients and threat.eps else ()):
            own = ctx.phase(0.88, 0.96).phase(
                number / len(attacks), (number + 1) / len(attacks), f"Comparing: {attack.title}"
            )
            bound = attack.own_threat or threat
            outcome, _, metrics = measure_attack(model, attack, few, bound, own, out.cases_folder(attack.name))
            ctx.check()
            ctx.record("attacks", {"attack": attack.name, "norm": bound.norm.value, **as_row(outcome, metrics)})
        right = samples.take(result.right).split(clevered, ctx.rng("clever"))[0]
        if len(right) and gradients:
            eps = threat.pixel_bound or 0.0
            summary["metrics"] |= mean_clever(model, right, eps, Clever(), ctx.phase(0.96, 1, "CLEVER"))

    def _extras(self, inputs: Inputs) -> tuple[tuple[Attack, ...], int, int]:
        """Return the attacks to compare, on how many images, and the number of images for CLEVER."""
        size, full = cost.operations(inputs.model, inputs.samples.first(inputs.device)), self.preset == "full"
        count, images = (7 if full else 3, 50) if size < cost.SMALL else (3, 16) if size < cost.MEDIUM else (2, 4)
        attacks = _COMPARED if self.compare else _COMPARED[:count]
        clever = 10 * (size < cost.SMALL and full) if self.clever is None else self.clever
        return attacks, min(len(inputs.samples), images if self.compare is None else self.compare), clever


def _by_class(images: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    sums = images.groupby("label").agg(clean=("clean", "sum"), robust=("robust", "sum"), total=("clean", "size"))
    rows = [
        {"label": label, "name": names[label], "measure": measure, **rate(int(row[measure]), int(row["total"]))}
        for label, row in zip(torch.tensor(sums.index).tolist(), sums.to_dict("records"), strict=True)
        for measure in ("clean", "robust")
    ]
    return pd.DataFrame(rows)
