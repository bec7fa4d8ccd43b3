"""`faultlens study fuzzers`: fuzzers against each other, and against attacks."""

import math
from functools import partial

import torch

from faultlens.core.base import option, rate
from faultlens.core.engine import Attack, Context, Generator, Samples, register
from faultlens.core.engine.judge import driver
from faultlens.core.methods.attacks.noise import Noise
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.fuzzers.adapt import Adapt
from faultlens.core.methods.fuzzers.fol_fuzz import FOLFuzz
from faultlens.core.methods.fuzzers.fuzzer import Fuzzer
from faultlens.core.results.experiments import (
    DEEPHUNTER_AND_PGD,
    ERRORS_AT_EQUAL_DISTORTION,
    ERRORS_PER_SEED,
    FINDINGS_BY_TIME,
    RETRAINED_ON_FINDINGS,
)
from faultlens.core.studies.experiments.framework.four_methods import ONE_SHOT, ONE_STEP, FourMethods, one_case_each
from faultlens.core.studies.experiments.framework.pool import Pool
from faultlens.core.studies.experiments.framework.pool_tasks import replay_task
from faultlens.core.studies.experiments.framework.task import Row, Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.experiments.framework.transforms import mapped, wakes_more_neurons
from faultlens.core.studies.runner.subject import TrainingSubject

_CONTROL = Noise()
_SHOWN = 8
_MAX_SIDE_BY_SIDE = 1000  # seeds
_SIDE_BY_SIDE_PASSES = 50  # for each seed
_PASSES_PER_SECOND = 12_000
_RETRAINING_PASSES = 3  # for each training image and epoch, with the findings
_USUAL_DISTORTIONS = (1 / 8, 1 / 4, 1 / 2)  # as shares of the longest change within the budget


def mutated_once(images: Samples, ctx: Context) -> Samples:
    """Return CovTesting's DeepHunter set: one random mutant of every image."""
    return mapped(images, lambda x, _, own: ONE_SHOT.mutated(x, own), ctx)


@register
class Fuzzers(FourMethods):
    """Which way of making cases finds the most errors, and the most useful ones?"""

    name = "fuzzers"
    title = "Fuzzers compared"
    paper = "RobOT, table V; CovTesting, table 2; CAGFuzz, table 5"
    figures: tuple[str, ...] = option(
        ("r3", "c2", "g2"), choices=("r3", "c2", "g2"), help="Equal time; DeepHunter and PGD; errors found."
    )
    times: tuple[float, ...] | None = option(
        None, low=0.1, title="Seconds each", help="Seconds that FOL-Fuzz and ADAPT each get."
    )
    epochs: int | None = option(None, low=1, help="Epochs of retraining on the findings.")
    seeds: int | None = option(
        None, low=1, title="Seed images", help="Test images from which each method makes one case."
    )
    filter_fgsm: bool = option(False, help="Count only the FGSM cases that wake more neurons, as the paper does.")
    distortions: tuple[float, ...] | None = option(
        None, low=0.001, help="L2 lengths to scale every method's change to. Auto: up to half the budget's longest."
    )

    @property
    def _epochs(self) -> int:
        return self.size(self.epochs, quick=1, full=10)

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        seeds = min(len(testbed.test), self.size(self.seeds, quick=300, full=2000))
        tasks = []
        if "r3" in self.figures:
            tasks += self._timed_tasks(testbed)
        if "c2" in self.figures:
            work = partial(_side_by_side, min(seeds, _MAX_SIDE_BY_SIDE))
            tasks.append(Task("deephunter-pgd", work, _SIDE_BY_SIDE_PASSES * seeds))
        if "g2" in self.figures:
            for generator in (*self.generators(subject), _CONTROL):
                passes = seeds * generator.passes(testbed.data.shape)
                tasks.append(Task(f"one-each-{generator.name}", partial(self._errors, generator, seeds), passes))
        return tasks

    def _timed_tasks(self, testbed: Testbed) -> list[Task]:
        replay = replay_task(testbed)
        tasks = [replay]
        for seconds in (0, *self.size(self.times, quick=(4, 8), full=(300, 600, 1200))):
            passes = _PASSES_PER_SECOND * seconds + _RETRAINING_PASSES * self._epochs * len(testbed.train)
            for fuzzer in (FOLFuzz(), Adapt()):
                work = partial(self._timed, fuzzer, seconds)
                tasks.append(Task(f"{fuzzer.name}-{seconds:g}s", work, passes, (replay.key,)))
        return tasks

    def _timed(self, fuzzer: Generator, seconds: float, testbed: Testbed, ctx: Context, replay: Tensors) -> TaskResult:
        model = testbed.model
        metrics = {"cases": 0, "count": 0}
        if seconds:
            pool, metrics = testbed.attack(model, fuzzer, testbed.train, ctx.within(seconds))
            model = testbed.retrain(model, pool.samples(), self._epochs, ctx)
        counts = {"Failures": metrics["cases"], "Seeds broken": metrics["count"]}
        accuracies = testbed.accuracies(model, ctx, Pool.from_tensors(replay))
        rows = points(FINDINGS_BY_TIME, fuzzer.name, counts, seconds)
        rows += points(RETRAINED_ON_FINDINGS, fuzzer.name, accuracies, seconds)
        return TaskResult({"results": rows})

    def _errors(self, generator: Attack | Fuzzer, count: int, testbed: Testbed, ctx: Context) -> TaskResult:
        seeds, _ = testbed.correct_test_images(testbed.model, ctx).split(count, ctx.rng("seeds"))
        cases = one_case_each(generator, seeds, testbed, ctx)
        if self.filter_fgsm and generator == ONE_STEP:
            cases = cases.take(wakes_more_neurons(testbed.model, cases.images, cases.seeds, ctx))
        wrong = driver.predict(testbed.model, cases.samples(), ctx) != cases.labels
        distortion = float(cases.take(wrong).lengths().mean()) if wrong.any() else None
        values = {"Errors": rate(int(wrong.sum()), len(seeds)), "Mean L2 of the errors": distortion}
        group = _CONTROL.title if generator == _CONTROL else generator.name  # no catalog has its title
        rows = points(ERRORS_PER_SEED, group, values)
        for length in self._distortions(testbed):
            right = driver.accuracy(testbed.model, cases.scaled_to(length, ctx), ctx)
            errors = rate(right["total"] - right["count"], right["total"])
            rows += points(ERRORS_AT_EQUAL_DISTORTION, group, {"Errors": errors}, length)
        return TaskResult({"results": rows})

    def _distortions(self, testbed: Testbed) -> tuple[float, ...]:
        longest = testbed.threat.eps
        if testbed.threat.pixel_bound is not None:
            longest *= math.sqrt(math.prod(testbed.data.shape))
        return self.distortions or tuple(float(f"{share * longest:.2g}") for share in _USUAL_DISTORTIONS)


def _side_by_side(count: int, testbed: Testbed, ctx: Context) -> TaskResult:
    seeds, _ = testbed.test.split(count, ctx.rng("seeds"))
    results = []
    attacks = []
    for generator in (ONE_SHOT, PGD()):
        _, metrics = testbed.attack(testbed.model, generator, seeds, ctx)
        wrong = rate(round(metrics["mr"] * len(seeds)), len(seeds))
        distance = 255 * (metrics.get("ald_linf") or 0)
        results += points(DEEPHUNTER_AND_PGD, generator.name, {"mr": wrong, "Mean L∞ (0–255)": distance})
        attacks.append({"attack": generator.name, **metrics})
    return TaskResult({"results": results, "attacks": attacks, "gallery": _gallery(seeds, testbed, ctx)})


def _gallery(seeds: Samples, testbed: Testbed, ctx: Context) -> list[Row]:
    few, _ = seeds.split(_SHOWN, ctx.rng("shown"))
    changes = {
        "Original": lambda x, y, own: x,
        "DeepHunter": lambda x, y, own: ONE_SHOT.mutated(x, own),
        "PGD": lambda x, y, own: PGD().perturb(testbed.model, x, y, testbed.threat, own),
    }
    rows = []
    for name, change in changes.items():
        for image in mapped(few, change, ctx).source.read(torch.arange(len(few))):
            rows.append({"source": name, "shape": list(image.shape), "pixels": image.flatten().tolist()})
    return rows
