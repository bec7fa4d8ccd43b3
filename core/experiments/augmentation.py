"""`faultlens study augmentation`."""

from collections.abc import Callable
from functools import partial

import torch

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import ModelName, option
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Generator
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.testbed import Part, Pool, Result, Testbed, points, rows_of, samples_of
from faultlens.core.experiments.fuzzers import one_try_each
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

    name, title, paper = "augmentation", "Retraining on mutants", "Zhang et al., CAGFuzz, figures 7 to 9"
    seeds: int | None = option(
        None, low=1, title="Seed images", help="Training images from which each method makes one case."
    )
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")
    features: ModelName | None = option(None, help="CAGFuzz's judge of meaning. Auto: a ResNet-18.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        methods = one_try_each(self.features, self.size(None, 3, 20))
        seeds = min(len(testbed.train), self.size(self.seeds, 600, 10_000))
        found = [Part(one.name, partial(_cases, one, seeds), seeds * one.passes(testbed.data.shape)) for one in methods]
        cost, names = 2 * self.size(self.epochs, 3, 5) * len(testbed.train), tuple(one.name for one in methods)
        found += [Part(f"{name}-retrain", partial(self._all, name), cost, (name,)) for name in names]
        return found + [
            Part(f"{name}-equal", partial(self._equal, place, name), cost, names) for place, name in enumerate(names)
        ]

    def _all(self, method: str, testbed: Testbed, ctx: Context, pool: Pool) -> Result:
        train, test = _split(pool, ctx)
        mixed, rows = testbed.test + samples_of(test), []
        before = {
            "Original, clean": driver.accuracy(testbed.model, testbed.test, ctx),
            "Original, mixed": driver.accuracy(testbed.model, mixed, ctx),
        }
        model = self._retrained(
            testbed,
            train,
            ctx,
            lambda one, epoch: rows.extend(
                points(OWN_CASES_BY_EPOCH, method, {"Mixed test set": driver.accuracy(one, mixed, ctx)}, epoch)
            ),
        )
        after = {
            "Retrained, mixed": driver.accuracy(model, mixed, ctx),
            "fresh": testbed.accuracies(model, ctx)["fresh"],
        }
        return Result(
            {
                "results": [
                    row | {"cases": len(train["labels"])}
                    for row in points(BEFORE_AND_AFTER, method, before | after) + rows
                ]
            }
        )

    def _equal(self, place: int, method: str, testbed: Testbed, ctx: Context, *pools: Pool) -> Result:
        """Retrain on as many cases as the least productive method made, and test on every method's."""
        halves = [_split(pool, ctx) for pool in pools]
        count = min((len(train["labels"]) for train, _ in halves if len(train["labels"])), default=0)
        if not len(halves[place][0]["labels"]):
            raise UserError(f"{method} made no case to train on. Give more seeds.")
        mixed, rows = sum((samples_of(test) for _, test in halves), testbed.test), []
        train = rows_of(halves[place][0], torch.randperm(len(halves[place][0]["labels"]), generator=ctx.rng())[:count])
        self._retrained(
            testbed,
            train,
            ctx,
            lambda one, epoch: rows.extend(
                points(EQUAL_CASES_BY_EPOCH, method, {"Mixed test set": driver.accuracy(one, mixed, ctx)}, epoch)
            ),
        )
        return Result({"results": [row | {"cases": count} for row in rows]})

    def _retrained(
        self, testbed: Testbed, cases: Pool, ctx: Context, note: Callable[[Classifier, int], None]
    ) -> Classifier:
        def after_epoch(model: Classifier, epoch: int) -> bool:
            note(model, epoch)
            return True

        after_epoch(testbed.model, 0)
        recipe = Retrain(epochs=self.size(self.epochs, 3, 5)).recipe_for(testbed.training())
        return fit(
            testbed.model, testbed.train + samples_of(cases), recipe, ctx.child("train"), after_epoch=after_epoch
        )


def _cases(generator: Generator, count: int, testbed: Testbed, ctx: Context) -> Result:
    return Result(
        tensors=testbed.attack(testbed.model, generator, testbed.train.split(count, ctx.rng("seeds"))[0], ctx)[0]
    )


def _split(pool: Pool, ctx: Context) -> tuple[Pool, Pool]:
    """Split by seed, so that no seed's cases are on both sides."""
    seeds = len(pool["seed"].unique())
    for_training = torch.randperm(seeds, generator=ctx.rng("split"))[pool["seed"]] < _FOR_TRAINING * seeds
    return rows_of(pool, for_training), rows_of(pool, ~for_training)
