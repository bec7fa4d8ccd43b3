"""`faultlens study augmentation`."""

from functools import partial

import torch

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import ModelName, option
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.points import points
from faultlens.core.experiments.framework.pool import Pool
from faultlens.core.experiments.framework.pool_tasks import make_pool
from faultlens.core.experiments.framework.task import EPOCH_PASSES, Row, Task, TaskResult, Tensors
from faultlens.core.experiments.framework.testbed import Testbed
from faultlens.core.experiments.fuzzers import one_try_each
from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiments.augmentation import (
    BEFORE_AND_AFTER,
    EQUAL_CASES_BY_EPOCH,
    OWN_CASES_BY_EPOCH,
)
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.training.loop import fit
from faultlens.core.training.retrain import Retrain

_FOR_TRAINING = 0.65


@register
class Augmentation(Experiment):
    """Does retraining on generated cases win back the accuracy that they cost?"""

    name = "augmentation"
    title = "Retraining on mutants"
    paper = "Zhang et al., CAGFuzz, figures 7 to 9"
    seeds: int | None = option(
        None, low=1, title="Seed images", help="Training images from which each method makes one case."
    )
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")
    features: ModelName | None = option(None, help="CAGFuzz's judge of meaning. Auto: a ResNet-18.")

    @property
    def _epochs(self) -> int:
        return self.size(self.epochs, quick=3, full=5)

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        generators = one_try_each(self.features, mutants=self.size(None, quick=3, full=20))
        names = tuple(generator.name for generator in generators)
        seeds = min(len(testbed.train), self.size(self.seeds, quick=600, full=10_000))
        retraining = EPOCH_PASSES * self._epochs * len(testbed.train)
        tasks = []
        for generator in generators:
            work = partial(make_pool, generator, seeds, (), "train")
            tasks.append(Task(generator.name, work, seeds * generator.passes(testbed.data.shape)))
        for name in names:
            tasks.append(Task(f"{name}-retrain", partial(self._on_own_cases, name), retraining, (name,)))
        for place, name in enumerate(names):
            tasks.append(Task(f"{name}-equal", partial(self._on_equal_cases, place, name), retraining, names))
        return tasks

    def _on_own_cases(self, method: str, testbed: Testbed, ctx: Context, pool: Tensors) -> TaskResult:
        train, test = _split(Pool.from_tensors(pool), ctx)
        mixed = testbed.test + test.samples()
        before = {
            "Original, clean": driver.accuracy(testbed.model, testbed.test, ctx),
            "Original, mixed": driver.accuracy(testbed.model, mixed, ctx),
        }
        model, by_epoch = self._retrained(testbed, train, mixed, OWN_CASES_BY_EPOCH, method, ctx)
        after = {
            "Retrained, mixed": driver.accuracy(model, mixed, ctx),
            "fresh": testbed.accuracies(model, ctx)["fresh"],
        }
        rows = points(BEFORE_AND_AFTER, method, before | after) + by_epoch
        return TaskResult({"results": [row | {"cases": len(train)} for row in rows]})

    def _on_equal_cases(self, place: int, method: str, testbed: Testbed, ctx: Context, *pools: Tensors) -> TaskResult:
        """Retrain on as many cases as the least productive method made, and test on every method's."""
        splits = [_split(Pool.from_tensors(pool), ctx) for pool in pools]
        own, _ = splits[place]
        if not len(own):
            raise UserError(f"{method} made no case to train on. Give more seeds.")
        count = min(len(train) for train, _ in splits if len(train))
        mixed = sum((test.samples() for _, test in splits), testbed.test)
        chosen = own.take(torch.randperm(len(own), generator=ctx.rng())[:count])
        _, by_epoch = self._retrained(testbed, chosen, mixed, EQUAL_CASES_BY_EPOCH, method, ctx)
        return TaskResult({"results": [row | {"cases": count} for row in by_epoch]})

    def _retrained(
        self, testbed: Testbed, cases: Pool, mixed: Samples, figure: Figure, method: str, ctx: Context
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


def _split(pool: Pool, ctx: Context) -> tuple[Pool, Pool]:
    """Split by seed, so that no seed's cases are on both sides."""
    seeds = len(pool.seed_numbers.unique())
    ranks = torch.randperm(seeds, generator=ctx.rng("split"))
    for_training = ranks[pool.seed_numbers] < _FOR_TRAINING * seeds
    return pool.take(for_training), pool.take(~for_training)
