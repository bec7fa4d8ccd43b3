"""RobOT's loop: test, select, retrain, until the model is robust enough."""

from dataclasses import replace
from typing import NamedTuple

from faultlens.core.base import option, share
from faultlens.core.base.rates import FLOAT_SLACK
from faultlens.core.engine import Classifier, Context, Generator, Samples, register
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.engine.kinds.trainer import Trained, Trainer, TrainingData
from faultlens.core.evaluation.accuracy_suite import AccuracySuite, as_rows
from faultlens.core.evaluation.cases import collect, for_training
from faultlens.core.evaluation.picking import count_for, pick, scored_for
from faultlens.core.methods.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.methods.selection.strategies import BothEnds
from faultlens.core.methods.training.retrain import Retrain
from faultlens.core.results.studies import Accuracies

_USUAL_TARGET = 0.6
_MAKING_SHARE = 0.3  # of a round's progress bar


class _Stop(NamedTuple):
    reason: str  # for programs
    why: str  # for people


@register
class RobOT(Trainer):
    """Make cases, pick some by FOL, retrain, and repeat until a target is met. It says why it stopped.

    The paper keeps the epoch that scores best on stored test cases. This keeps the last, and steers by held-out
    images that are in no reported figure.
    """

    name = "robot"
    title = "RobOT's loop"
    paper = "Wang et al., RobOT, algorithm 1"
    result_title = "RobOT-trained"
    needs_validation = True
    rounds: int = option(5, low=1, help="The most rounds to run.")
    seeds: int = option(2000, low=1, title="Seed images", help="Training images to attack in each round.")
    share: float = option(0.1, low=0, high=1, help="The share of each round's cases to add to the training set.")
    generator: Generator = option(FGSMAndPGD(), help="What makes each round's cases.")
    selector: Selector = option(BothEnds(), help="What picks among them.")
    trainer: Trainer = option(Retrain(), choices=("retrain", "adversarial"), help="How each round trains.")

    def passes(self, data: TrainingData) -> float:
        making = min(self.seeds, len(data.images)) * self.generator.passes(data.images.shape)
        return self.rounds * (making + self.trainer.passes(data))

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        assert data.validation is not None and data.scratch is not None
        steering = ctx.within(None).without_progress()
        accuracy_suite = AccuracySuite.of(model, data.validation, data.threat, steering, data.scratch("validation"))
        first = accuracy_suite.measure(model, steering)
        ctx.record("rounds", *as_rows(first, round=0, cases=0))
        cases = data.cases
        done = 0
        stop = self._reason_to_stop(done, first, first, data, ctx)
        while stop is None:
            number = done + 1
            round_ctx = ctx.phase(done / self.rounds, number / self.rounds, f"Round {number}").child(number)
            picked = self._new_cases(model, data, number, round_ctx.phase(0, _MAKING_SHARE).within(None))
            if not picked:
                stop = _Stop("no_cases", "The generator found no more failures to train on.")
                break
            cases = cases + picked if cases else picked
            model = self.trainer.fit(model, replace(data, cases=cases), round_ctx.phase(_MAKING_SHARE, 1)).model
            done = number
            latest = accuracy_suite.measure(model, steering)
            ctx.record("rounds", *as_rows(latest, round=done, cases=len(cases)))
            stop = self._reason_to_stop(done, first, latest, data, ctx)
        return Trained(model, {"rounds": done, "stopped": stop._asdict(), "trained_on_cases": len(cases or ())})

    def _new_cases(self, model: Classifier, data: TrainingData, number: int, ctx: Context) -> Samples | None:
        assert data.scratch is not None
        seeds, _ = data.images.split(self.seeds, ctx.rng("seeds"))
        threat = self.generator.threat_for(seeds.shape, data.threat)
        threat = self.generator.learnt_threat(model, seeds, threat, ctx.without_progress())
        _, pool = collect(model, self.generator, seeds, threat, ctx.without_tables(), data.scratch(f"round-{number}"))
        if not pool:
            return None
        scored = scored_for([self.selector], lambda: model, pool, ctx.without_progress())
        rows = pick(self.selector, scored, count_for(self.share, len(pool)), ctx)
        return for_training(pool, rows)

    def _reason_to_stop(
        self, done: int, first: Accuracies, latest: Accuracies, data: TrainingData, ctx: Context
    ) -> _Stop | None:
        target = _USUAL_TARGET if data.target is None else data.target
        reached = share(latest[data.target_on]) or 0.0
        figures = f"{data.target_on} accuracy on held-out images is {reached:.1%}, and the target {target:.1%}"
        drop = (share(first["clean"]) or 0.0) - (share(latest["clean"]) or 0.0)
        limit = self.trainer.usual_clean_drop if data.max_clean_drop is None else data.max_clean_drop
        if reached >= target:
            return _Stop("target", f"The target was met: {figures}.")
        if drop > limit + FLOAT_SLACK:
            return _Stop(
                "clean_drop", f"Clean accuracy fell by {100 * drop:.1f} points, past the limit of {100 * limit:g}."
            )
        if done == self.rounds:
            return _Stop("rounds", f"The last of {self.rounds} rounds has run: {figures}.")
        if ctx.seconds_left is not None and ctx.seconds_left <= 0:
            return _Stop("seconds", f"The time budget is spent: {figures}.")
        return None
