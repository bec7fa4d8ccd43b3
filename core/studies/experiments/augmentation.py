"""`faultlens study augmentation`."""

import math
from functools import partial

import torch

from faultlens.core.base import UserError, option
from faultlens.core.engine import Attack, Classifier, Context, Samples, register
from faultlens.core.engine.judge import driver
from faultlens.core.methods.fuzzers.fuzzer import Fuzzer
from faultlens.core.methods.training.loop import fit
from faultlens.core.methods.training.retrain import Retrain
from faultlens.core.results.experiments import (
    BEFORE_AND_AFTER,
    EQUAL_CASES_BY_EPOCH,
    NOTHING_ADDED,
    OWN_CASES_BY_EPOCH,
    Figure,
)
from faultlens.core.studies.experiments.framework.four_methods import FourMethods, one_case_each
from faultlens.core.studies.experiments.framework.pool import ImageSet
from faultlens.core.studies.experiments.framework.task import EPOCH_PASSES, Row, Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_FOR_TRAINING = 0.65  # of the seeds


@register
class Augmentation(FourMethods):
    """Does retraining on generated cases win back the accuracy that they cost?

    As in the paper, every case counts, whether or not the model gets it wrong. Those to train on are made from training
    images, and those to test on from test images.
    """

    name = "augmentation"
    title = "Retraining on mutants"
    paper = "Zhang et al., CAGFuzz, figures 7 to 9"
    seeds: int | None = option(
        None, low=1, title="Seed images", help="Images from which each method makes one case; 65% are for training."
    )
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")

    @property
    def _epochs(self) -> int:
        return self.size(self.epochs, quick=3, full=5)

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        generators = self.generators(subject)
        seeds = self.size(self.seeds, quick=600, full=10_000)
        for_training = math.ceil(_FOR_TRAINING * seeds)
        counts = {"train": min(for_training, len(testbed.train)), "test": min(seeds - for_training, len(testbed.test))}
        retraining = EPOCH_PASSES * self._epochs * len(testbed.train)
        tasks = []
        for generator in generators:
            for split, count in counts.items():
                passes = count * generator.passes(testbed.data.shape)
                tasks.append(Task(f"{generator.name}-{split}", partial(_generated, generator, split, count), passes))
        sets = tuple(task.key for task in tasks)
        names = [generator.name for generator in generators]
        for name in names:
            needs = (f"{name}-train", f"{name}-test")
            tasks.append(Task(f"{name}-own", partial(self._on_own_cases, name), retraining, needs))
        for place, name in (*enumerate(names), (None, NOTHING_ADDED)):
            tasks.append(Task(f"equal-{name}", partial(self._on_equal_cases, place, name), retraining, sets))
        return tasks

    def _on_own_cases(self, method: str, testbed: Testbed, ctx: Context, *sets: Tensors) -> TaskResult:
        train, test = map(ImageSet.from_tensors, sets)
        _require_cases(method, train)
        mixed = testbed.test + test.samples()
        retrained, by_epoch = self._retrained(testbed, train, mixed, OWN_CASES_BY_EPOCH, method, ctx)
        values = {}
        for moment, model in (("Original", testbed.model), ("Retrained", retrained)):
            for name, images in (("clean", testbed.test), ("mixed", mixed), ("cases alone", test.samples())):
                values[f"{moment}, {name}"] = driver.accuracy(model, images, ctx)
        values["fresh"] = testbed.accuracies(retrained, ctx)["fresh"]
        rows = points(BEFORE_AND_AFTER, method, values) + by_epoch
        return TaskResult({"results": [row | {"cases": len(train)} for row in rows]})

    def _on_equal_cases(
        self, place: int | None, method: str, testbed: Testbed, ctx: Context, *sets: Tensors
    ) -> TaskResult:
        """Retrain on as many cases as the least productive method made, or on none, and test on every method's."""
        trains = [ImageSet.from_tensors(tensors) for tensors in sets[::2]]
        mixed = sum((ImageSet.from_tensors(tensors).samples() for tensors in sets[1::2]), testbed.test)
        if place is None:
            chosen = trains[0].take(slice(0))
        else:
            own = trains[place]
            _require_cases(method, own)
            count = min(len(train) for train in trains if len(train))
            chosen = own.take(torch.randperm(len(own), generator=ctx.rng())[:count])
        _, by_epoch = self._retrained(testbed, chosen, mixed, EQUAL_CASES_BY_EPOCH, method, ctx)
        return TaskResult({"results": [row | {"cases": len(chosen)} for row in by_epoch]})

    def _retrained(
        self, testbed: Testbed, cases: ImageSet, mixed: Samples, figure: Figure, method: str, ctx: Context
    ) -> tuple[Classifier, list[Row]]:
        """Return the model retrained with `cases`, and its accuracy on `mixed` by epoch."""
        rows: list[Row] = []

        def after_epoch(model: Classifier, epoch: int) -> bool:
            rows.extend(points(figure, method, {"Mixed test set": driver.accuracy(model, mixed, ctx)}, epoch))
            return True

        after_epoch(testbed.model, 0)
        recipe = Retrain(epochs=self._epochs).recipe_for(testbed.training())
        images = testbed.train + cases.samples()
        retrained = fit(testbed.model, images, recipe, ctx.child("train"), after_epoch=after_epoch)
        return retrained, rows


def _generated(generator: Attack | Fuzzer, split: str, count: int, testbed: Testbed, ctx: Context) -> TaskResult:
    """Make a case of each that the model gets right, among a random `count` images of the split."""
    images, _ = getattr(testbed, split).split(count, ctx.rng("seeds"))
    seeds = images.take(driver.predict(testbed.model, images, ctx) == images.labels)
    cases = one_case_each(generator, seeds, testbed, ctx)
    return TaskResult(tensors=ImageSet(cases.images, cases.labels).tensors())


def _require_cases(method: str, cases: ImageSet) -> None:
    if not len(cases):
        raise UserError(f"{method} made no case to train on. Give more seeds.")
