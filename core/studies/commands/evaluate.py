"""`faultlens evaluate`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, option, rate, share
from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.presets import ADAPTIVE, EXHAUSTIVE, QUICK
from faultlens.core.engine import Attack, Context, register
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import success_rate
from faultlens.core.evaluation import ensemble, smallest_change
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.measures import as_row, mean_clever, measure_attack
from faultlens.core.evaluation.probes import probe
from faultlens.core.evaluation.replay import Suite, replay_suite
from faultlens.core.evaluation.worst_case import passes_per_survivor, without_caveats, worst_case
from faultlens.core.methods.attacks.apgd import APGD
from faultlens.core.methods.attacks.cw import CarliniWagner
from faultlens.core.methods.attacks.ddn import DDN
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.jsma import JSMA
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.attacks.square import Square
from faultlens.core.methods.metrics.clever import Clever
from faultlens.core.methods.metrics.lipschitz import lipschitz_log10
from faultlens.core.results.rules import Rule, target_rules
from faultlens.core.results.studies import EvaluateResult, LastFailure, ReplayResult, standing_sentence
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import GatedStudy, require_labels
from faultlens.core.studies.runner.leakage import without_training_images
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import DataSubject, SampledSubject

_COMPARED = (FGSM(), PGD(), DDN(), APGD(), JSMA(), CarliniWagner(), Square(queries=1000))  # the cheapest first
_COMPARED_IF_LARGE = (FGSM(), PGD(steps=10))
_SAMPLED = 32
_PASSES_TO_CLASSIFY = 10  # each of these is for one image
_PASSES_FOR_CLEVER = 4000
_CLASSES_FOR_DLR = 4
_NOT_SEARCHED = Caveat(Code.OUT_OF_TIME, "No image was searched to the end.", only=("robust",))
_QUICK_SEARCH = Caveat(
    Code.QUICK_SEARCH,
    "The quick preset takes only a few steps of attack, so this upper bound is looser than the default preset's.",
)
_QUICK_IS_NO_GATE = Caveat(
    Code.SEARCH_NOTE, "A gate needs the default search, so that ran in place of the quick preset."
)


class _Extras(NamedTuple):
    """What is measured beside the figure itself."""

    attacks: tuple[Attack, ...]
    compared_images: int
    clever_images: int


@register
class Evaluate(GatedStudy[SampledSubject]):
    """How many images stay correct, whatever is done to them within the budget?"""

    name = "evaluate"
    title = "Evaluate"
    takes_suite = True
    shards_images = True
    gate_option = "fail_under"

    preset: str = option(
        ADAPTIVE,
        choices=(ADAPTIVE, EXHAUSTIVE, QUICK),
        help="Passes where they matter; that and then a fixed ensemble (exhaustive); or a few steps.",
    )
    fail_under: float | None = option(None, low=0, high=1, help="Fail unless the accuracy reaches this.")
    curve: bool = option(True, title="Budget curve", help="Also measure other budgets, and the median change.")
    compare: int | None = option(
        None,
        low=0,
        title="Images to compare on",
        help="Images on which to compare the attacks. Auto suits the model's size.",
    )
    clever: int | None = option(
        None, low=0, title="CLEVER images", help="Images for CLEVER. Auto: 10 for a small model, unless quick."
    )
    held_out: bool = option(False, title="Held-out images only", help="Leave out the images that `harden` trained on.")

    def prepare(self, loader: Loader) -> SampledSubject:
        subject = DataSubject.read(loader, loader.spec())
        if self.fail_under is not None:
            require_labels(subject.data)
        if self.held_out:
            subject = without_training_images(subject)
        return subject.with_model().sampled()

    def rules(self, subject: SampledSubject) -> list[Rule]:
        return target_rules("replayed" if subject.request.suite else "robust", self.fail_under)

    def passes(self, subject: SampledSubject, ctx: Context) -> float | None:
        if subject.request.suite:
            return None
        samples = subject.samples
        few = samples.split(min(_SAMPLED, ctx.batch_size), ctx.rng("estimate"))[0]
        alive = driver.generate(subject.model, PGD(steps=5, early_stop=True), few, subject.threat, ctx).survived
        each = _PASSES_TO_CLASSIFY + (share(alive) or 0) * passes_per_survivor(
            subject.model, samples.shape, self._search
        )
        if self.curve:
            each += smallest_change.search_for(subject.model, samples.first(ctx.device)).passes(samples.shape)
        extras = self._extras(subject)
        comparing = extras.compared_images * _passes_of(extras.attacks, samples.shape) / 2
        return len(samples) * each + comparing + extras.clever_images * _PASSES_FOR_CLEVER

    def run(self, subject: SampledSubject, ctx: Context, out: RunWriter) -> EvaluateResult | ReplayResult:
        if subject.request.suite:
            suite = Suite(subject.loader.suite_folder(), subject.resources.wanted, subject.data, subject.samples)
            return replay_suite(subject.model, suite, ctx, out)
        model = subject.model
        samples = subject.samples
        threat = subject.threat
        predictions = driver.predict(model, samples, ctx.phase(0, 0.02, "Classifying"))
        right = predictions == samples.labels
        clean = rate(int(right.sum()), len(samples))
        gradients = probe(model, samples, clean, ctx, thorough=True).gradients

        def announce(left: int, is_settled: bool = False) -> None:
            words = standing_sentence(rate(left, len(samples)), threat.describe(), labelled=subject.data.labelled)
            ctx.announce(words, is_settled=is_settled)

        ctx = ctx.within(subject.request.seconds)
        with storing(
            model, threat, ctx, out.cases_folder(), data=subject.data.name, split=subject.request.split
        ) as sink:
            searching = ctx.phase(0.02, 0.8)
            result = worst_case(
                model, samples, threat, searching, sink, right, preset=self._search, on_standing=announce
            )
            announce(int((result.right & ~result.broken).sum()), is_settled=True)
            sizes = self._smallest_changes(result, subject, ctx.phase(0.8, 0.88, "Trying other budgets"), sink)
        ctx.record("stages", *result.stages)
        images = pd.DataFrame({"image": samples.ids, "label": samples.labels, "clean": right, "robust": result.alive})
        if subject.guarded:  # for each class's precision
            images["prediction"] = predictions.numpy()
        if sizes is not None:
            images["smallest_change"] = sizes.where(sizes.isfinite(), torch.nan).numpy()
            ctx.record("curve", *smallest_change.budget_curve(sizes, right, threat))
        out.table("images", images)
        out.table("by_class", _by_class(images, subject))

        untested = int(result.untested.sum())
        ctx.warn(_QUICK_SEARCH, when=self._search == QUICK and result.robust["count"] > 0)
        ctx.warn(_QUICK_IS_NO_GATE, when=self._search != self.preset)
        summary = EvaluateResult(
            clean=clean,
            robust=result.robust,
            broken=success_rate(int(result.broken.sum()), clean["count"], untested),
            untested=untested,
            cut_short=result.cut_short,
            cases=len(out.run.cases()),
            lost_to_rounding=result.lost_to_rounding,
            threat=threat.describe(),
            preset=self._search,
            masked_gradients=result.masked_gradients,
            median_change=None if sizes is None else smallest_change.median_change(sizes, right),
            passes=sum(stage["passes"] for stage in result.stages),
            last_failure=_last_failure(result),
            metrics={"lipschitz_log10": lipschitz_log10(model, samples.first(ctx.device))},
        )
        if len(model.info.classes) < _CLASSES_FOR_DLR and self.preset == EXHAUSTIVE:
            summary["notes"] = ["The DLR loss needs four classes, so APGD-T used the plain margin."]
        ctx.warn(_NOT_SEARCHED, when=0 < untested == clean["count"])
        with suppress(BudgetSpent):
            self._describe(summary, result, subject, gradients, without_caveats(ctx), out)
        return summary

    @property
    def _search(self) -> str:
        """The preset that runs."""
        return ADAPTIVE if self.preset == QUICK and self.fail_under is not None else self.preset

    def _smallest_changes(
        self, result: ensemble.EnsembleResult, subject: SampledSubject, ctx: Context, sink: driver.FailureSink
    ) -> Tensor | None:
        """Return the size of the smallest change found for each image, if that is wanted and time allows."""
        if not self.curve or result.untested.any():
            return None
        if subject.threat.eps == 0:
            return torch.where(result.right, torch.inf, 0).double()
        with suppress(BudgetSpent):
            ctx.check()
            return smallest_change.smallest_changes(subject.model, result, subject.samples, subject.threat, ctx, sink)
        return None

    def _describe(
        self,
        summary: EvaluateResult,
        result: ensemble.EnsembleResult,
        subject: SampledSubject,
        gradients: bool,
        ctx: Context,
        out: RunWriter,
    ) -> None:
        """Add what explains the figure, as far as time allows."""
        model = subject.model
        samples = subject.samples
        threat = subject.threat
        ctx.check()
        extras = self._extras(subject)
        if extras.compared_images and gradients and threat.eps:
            _compare_attacks(extras, subject, ctx.phase(0.88, 0.96), out)
        right = samples.take(result.right).split(extras.clever_images, ctx.rng("clever"))[0]
        if len(right) and gradients:
            eps = threat.pixel_bound or 0.0
            summary["metrics"] |= mean_clever(model, right, eps, Clever(), ctx.phase(0.96, 1, "CLEVER"))

    def _extras(self, subject: SampledSubject) -> _Extras:
        """Return as much as suits the model's size, unless the options say."""
        size = cost.operations(subject.model, subject.samples.first(subject.device))
        if size < cost.SMALL and self.preset != QUICK:
            usual = _Extras(_COMPARED, compared_images=50, clever_images=10)
        elif size < cost.SMALL:
            usual = _Extras(_COMPARED[:3], compared_images=50, clever_images=0)
        elif size < cost.MEDIUM:
            usual = _Extras(_COMPARED[:3], compared_images=16, clever_images=0)
        else:
            usual = _Extras(_COMPARED_IF_LARGE, compared_images=4, clever_images=0)
        compared = usual.compared_images if self.compare is None else self.compare
        return _Extras(
            attacks=_COMPARED if self.compare else usual.attacks,
            compared_images=min(len(subject.samples), compared),
            clever_images=usual.clever_images if self.clever is None else self.clever,
        )


def _compare_attacks(extras: _Extras, subject: SampledSubject, ctx: Context, out: RunWriter) -> None:
    few = subject.samples.split(extras.compared_images, ctx.rng("compare"))[0]
    count = len(extras.attacks)
    for number, attack in enumerate(extras.attacks):
        own = ctx.phase(number / count, (number + 1) / count, f"Comparing: {attack.title}")
        bound = attack.own_threat or subject.threat
        outcome, _, metrics = measure_attack(subject.model, attack, few, bound, own, out.cases_folder(attack.name))
        ctx.check()
        ctx.record("attacks", {"attack": attack.name, "norm": bound.norm.value, **as_row(outcome, metrics)})


def _last_failure(result: ensemble.EnsembleResult) -> LastFailure | None:
    last = None
    passes = 0
    for stage in result.stages:
        passes += stage["passes"]
        if stage["broke"]:
            last = LastFailure(attack=stage["attack"], passes=passes)
    return last


def _passes_of(attacks: Iterable[Attack], shape: tuple[int, ...]) -> float:
    return sum(attack.passes(shape) for attack in attacks)


def _by_class(images: pd.DataFrame, subject: SampledSubject) -> pd.DataFrame:
    ledger = subject.ledger()
    outcomes = images.set_index("image")
    rates = {measure: ledger.rates_by(ledger.labels, outcomes[measure]) for measure in ("clean", "robust")}
    rows = [
        {"label": label, "name": subject.model.info.classes[label], "measure": measure, **own[label]}
        for label in rates["clean"]
        for measure, own in rates.items()
    ]
    return pd.DataFrame(rows)
