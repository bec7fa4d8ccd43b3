"""`faultlens study fuzzers`: fuzzers against each other, and against attacks."""

from functools import partial

import torch

from faultlens.core.attacks.fgsm import FGSM
from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.method import ModelName, option
from faultlens.core.base.rates import rate
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Generator
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.pools import replay_part
from faultlens.core.experiments.framework.testbed import (
    Part,
    Pool,
    Result,
    Testbed,
    mapped,
    points,
    samples_of,
    wakes_more_neurons,
)
from faultlens.core.fuzzers.adapt import Adapt
from faultlens.core.fuzzers.cagfuzz import CAGFuzz
from faultlens.core.fuzzers.deephunter import DeepHunter
from faultlens.core.fuzzers.deepxplore import DeepXplore
from faultlens.core.fuzzers.fol_fuzz import FOLFuzz
from faultlens.core.reports.views.experiments.fuzzers import (
    DEEPHUNTER_AND_PGD,
    ERRORS_PER_SEED,
    FINDINGS_BY_TIME,
    RETRAINED_ON_FINDINGS,
)
from faultlens.core.runner.subject import TrainingSubject

ONE_SHOT = DeepHunter(wide=True, single_shot=True)
_SHOWN = 8


def mutated_once(images: Samples, ctx: Context) -> Samples:
    """Return CovTesting's DeepHunter set: one random mutant of every image."""
    return mapped(images, lambda x, _, own: ONE_SHOT.mutated(x, own), ctx)


def one_try_each(features: ModelName | None, mutants: int) -> tuple[Generator, ...]:
    """Return CAGFuzz's four methods, each set to make one case from a seed."""
    return (
        FGSM(),
        ONE_SHOT,
        DeepXplore(iterations=1, steps=1),
        CAGFuzz(iterations=1, keep=1, mutants=mutants, features=features),
    )


@register
class Fuzzers(Experiment):
    """Which way of making cases finds the most errors, and the most useful ones?"""

    name, title, paper = "fuzzers", "Fuzzers compared", "RobOT, table V; CovTesting, table 2; CAGFuzz, table 5"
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
    features: ModelName | None = option(None, help="CAGFuzz's judge of meaning. Auto: a ResNet-18.")
    mutants: int | None = option(None, low=1, help="Mutants of which CAGFuzz tests the most similar.")
    filter_fgsm: bool = option(False, help="Count only the FGSM cases that wake more neurons, as the paper does.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        found, seeds = [], min(len(testbed.test), self.size(self.seeds, 300, 2000))
        if "r3" in self.figures:
            found.append(replay_part(testbed))
            for seconds in (0, *self.size(self.times, (4, 8), (300, 600, 1200))):
                cost = 12_000 * seconds + 3 * self.size(self.epochs, 1, 10) * len(testbed.train)
                found += [
                    Part(f"{one.name}-{seconds:g}s", partial(self._timed, one, seconds), cost, ("replay",))
                    for one in (FOLFuzz(), Adapt())
                ]
        if "c2" in self.figures:
            found.append(Part("deephunter-pgd", partial(_side_by_side, min(seeds, 1000)), 50 * seeds))
        for one in one_try_each(self.features, self.size(self.mutants, 3, 20)) if "g2" in self.figures else ():
            found.append(
                Part(f"errors-{one.name}", partial(self._errors, one, seeds), seeds * one.passes(testbed.data.shape))
            )
        return found

    def _timed(self, fuzzer: Generator, seconds: float, testbed: Testbed, ctx: Context, replay: Pool) -> Result:
        model, found = testbed.model, {"cases": 0, "count": 0}
        if seconds:
            pool, found = testbed.attack(model, fuzzer, testbed.train, ctx.within(seconds))
            model = testbed.retrain(model, samples_of(pool), self.size(self.epochs, 1, 10), ctx)
        counts = points(
            FINDINGS_BY_TIME, fuzzer.name, {"Failures": found["cases"], "Seeds broken": found["count"]}, seconds
        )
        return Result(
            {
                "results": counts
                + points(RETRAINED_ON_FINDINGS, fuzzer.name, testbed.accuracies(model, ctx, replay), seconds)
            }
        )

    def _errors(self, generator: Generator, count: int, testbed: Testbed, ctx: Context) -> Result:
        seeds = testbed.test.take(driver.predict(testbed.model, testbed.test, ctx) == testbed.test.labels).split(
            count, ctx.rng("seeds")
        )[0]
        pool, found = testbed.attack(testbed.model, generator, seeds, ctx)
        if self.filter_fgsm and generator.name == "fgsm":
            found["count"] = int(wakes_more_neurons(testbed.model, pool["images"], pool["seeds"], ctx).sum())
        values = {"Errors": rate(found["count"], found["total"]), "Mean L2 of the errors": found.get("ald_l2")}
        return Result({"results": points(ERRORS_PER_SEED, generator.name, values)})


def _side_by_side(count: int, testbed: Testbed, ctx: Context) -> Result:
    seeds = testbed.test.split(count, ctx.rng("seeds"))[0]
    tables = dict[str, list[dict[str, object]]](results=[], attacks=[])
    for generator in (ONE_SHOT, PGD()):
        found = testbed.attack(testbed.model, generator, seeds, ctx)[1]
        wrong = rate(round(found["mr"] * len(seeds)), len(seeds))
        tables["results"] += points(
            DEEPHUNTER_AND_PGD, generator.name, {"mr": wrong, "Mean L∞ (0–255)": 255 * (found.get("ald_linf") or 0)}
        )
        tables["attacks"].append({"attack": generator.name, **found})
    few = seeds.split(_SHOWN, ctx.rng("shown"))[0]
    changes = {
        "Original": lambda x, y, own: x,
        "DeepHunter": lambda x, y, own: ONE_SHOT.mutated(x, own),
        "PGD": lambda x, y, own: PGD().perturb(testbed.model, x, y, testbed.threat, own),
    }
    shown = {name: mapped(few, change, ctx).source.read(torch.arange(len(few))) for name, change in changes.items()}
    tables["gallery"] = [
        {"source": name, "shape": list(one.shape), "pixels": one.flatten().tolist()}
        for name, images in shown.items()
        for one in images
    ]
    return Result(tables)
