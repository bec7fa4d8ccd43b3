"""`faultlens study cross-robustness`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from faultlens.core.base import option
from faultlens.core.base.titles import method_title
from faultlens.core.engine import Classifier, Context, register
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.methods.selection.strategies import BothEnds, DeepGini, HighestDSA, HighestLSA, Random, Sections
from faultlens.core.methods.training.adversarial import Adversarial
from faultlens.core.results.experiments import TESTED_ANOTHER_WAY, TESTED_ON_FUZZERS
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.pool import Pool
from faultlens.core.studies.experiments.framework.pool_tasks import pool_task
from faultlens.core.studies.experiments.framework.task import EPOCH_PASSES, Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.experiments.fuzzers import mutated_once
from faultlens.core.studies.runner.subject import TrainingSubject

_TESTERS = ("deepxplore", "dlfuzz", "adapt")
_ARMS = ("deephunter", "pgd", "deepxplore", "lsa", "dsa")
_SURPRISE = (HighestLSA(), HighestDSA())
_ORIGINAL = "original"
_PICKED_SHARE = 0.1


@dataclass(frozen=True)
class _Arm:
    """One way to harden the model."""

    harden: Callable[..., Classifier]  # (testbed, context, the tensors of each task in `needs`)
    passes: float
    needs: tuple[Task, ...] = ()


@register
class CrossRobustness(Experiment):
    """Does training on one kind of case protect against another?"""

    name = "cross-robustness"
    title = "Cross-robustness"
    paper = "RobOT, table IV; CovTesting, table 3"
    figures: tuple[str, ...] = option(
        ("r2b", "c3"), choices=("r2b", "c3"), help="Attack cases against fuzzers; DeepHunter against PGD."
    )
    arms: tuple[str, ...] = option(_ARMS, choices=_ARMS, help="What to harden on, in the second.")
    epochs: int | None = option(None, low=1, help="Epochs of each training.")

    @property
    def _epochs(self) -> int:
        return self.size(self.epochs, quick=2, full=10)

    @property
    def _fuzzed_seeds(self) -> int:
        return self.size(None, quick=200, full=1000)

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        retraining = EPOCH_PASSES * self._epochs * len(testbed.train)
        pool = pool_task("fgsm+pgd", self.size(None, quick=4000, full=len(testbed.train)), testbed, _SURPRISE)
        tasks = []
        if "r2b" in self.figures:
            tasks += self._selection_tasks(testbed, pool, retraining)
        if "c3" in self.figures:
            tasks += self._hardening_tasks(testbed, pool, retraining)
        return list({task.key: task for task in tasks}.values())  # several need the same pool

    def _selection_tasks(self, testbed: Testbed, pool: Task, retraining: float) -> list[Task]:
        tasks = [pool, *(pool_task(name, self._fuzzed_seeds, testbed, split="test") for name in _TESTERS)]
        needs = tuple(task.key for task in tasks)
        for selector in (BothEnds(), Sections(), DeepGini(), Random()):
            tasks.append(Task(selector.name, partial(_against_fuzzers, selector, self._epochs), retraining, needs))
        return tasks

    def _hardening_tasks(self, testbed: Testbed, pool: Task, retraining: float) -> list[Task]:
        passes = 2 * retraining
        adversarial = Adversarial(epochs=self.epochs)
        fuzzed = pool_task("deepxplore", self._fuzzed_seeds, testbed)
        arms = {
            _ORIGINAL: _Arm(_unchanged, passes),
            "deephunter": _Arm(partial(_trained_on_mutants, self._epochs), passes),
            "pgd": _Arm(partial(_trained_adversarially, adversarial), adversarial.passes(testbed.training())),
            "deepxplore": _Arm(partial(_trained_on_pool, self._epochs), passes, (fuzzed,)),
        }
        for selector in _SURPRISE:
            arms[selector.name] = _Arm(partial(_trained_on_picks, selector, self._epochs), passes, (pool,))
        tasks: list[Task] = []
        for name in (_ORIGINAL, *self.arms):
            arm = arms[name]
            needs = tuple(task.key for task in arm.needs)
            tasks += arm.needs
            tasks.append(Task(f"harden-{name}", partial(_hardened, name, arm.harden), arm.passes, needs))
        return tasks


def _unchanged(testbed: Testbed, ctx: Context) -> Classifier:
    return testbed.model


def _trained_adversarially(trainer: Adversarial, testbed: Testbed, ctx: Context) -> Classifier:
    return trainer.fit(testbed.model, testbed.training(), ctx.child("train")).model


def _trained_on_mutants(epochs: int, testbed: Testbed, ctx: Context) -> Classifier:
    return testbed.retrain(testbed.model, mutated_once(testbed.train, ctx), epochs, ctx)


def _trained_on_pool(epochs: int, testbed: Testbed, ctx: Context, pool: Tensors) -> Classifier:
    return testbed.retrain(testbed.model, Pool.from_tensors(pool).samples(), epochs, ctx)


def _trained_on_picks(selector: Selector, epochs: int, testbed: Testbed, ctx: Context, pool: Tensors) -> Classifier:
    cases = Pool.from_tensors(pool).picked(selector, _PICKED_SHARE, ctx)
    return testbed.retrain(testbed.model, cases, epochs, ctx)


def _hardened(
    arm: str, harden: Callable[..., Classifier], testbed: Testbed, ctx: Context, *needs: Tensors
) -> TaskResult:
    model = harden(testbed, ctx, *needs)
    mutants = mutated_once(testbed.test, ctx)
    accuracies = testbed.accuracies(model, ctx)
    values = {
        "clean": accuracies["clean"],
        "DeepHunter images": driver.accuracy(model, mutants, ctx),
        "fresh": accuracies["fresh"],
    }
    group = "Original" if arm == _ORIGINAL else f"Trained on {method_title(arm)}"
    return TaskResult({"results": points(TESTED_ANOTHER_WAY, group, values)})


def _against_fuzzers(
    selector: Selector, epochs: int, testbed: Testbed, ctx: Context, pool: Tensors, *findings: Tensors
) -> TaskResult:
    model = _trained_on_picks(selector, epochs, testbed, ctx, pool)
    values = {}
    for name, cases in zip(_TESTERS, findings, strict=True):
        values[f"{method_title(name)} cases"] = driver.accuracy(model, Pool.from_tensors(cases).samples(), ctx)
    values["fresh"] = testbed.accuracies(model, ctx)["fresh"]
    return TaskResult({"results": points(TESTED_ON_FUZZERS, selector.name, values)})
