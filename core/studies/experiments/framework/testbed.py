"""What the tasks of a study work with. It holds everything, so that it can travel to another machine."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from faultlens.core.engine import Classifier, Context, Data, Generator, LpBall, Samples
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.engine.kinds.trainer import TrainingData
from faultlens.core.evaluation.accuracy_suite import fresh_accuracy
from faultlens.core.evaluation.measures import as_row, measure_attack
from faultlens.core.evaluation.picking import scored_for
from faultlens.core.methods.training.retrain import Retrain
from faultlens.core.results.studies import Accuracies
from faultlens.core.studies.experiments.framework.pool import Pool
from faultlens.core.studies.experiments.framework.task import Row


@dataclass(frozen=True)
class Testbed:
    data: Data
    models: dict[str, Classifier]  # the first is `--model`
    threat: LpBall

    @property
    def model(self) -> Classifier:
        return next(iter(self.models.values()))

    @property
    def train(self) -> Samples:
        assert self.data.train is not None
        return self.data.train

    @property
    def test(self) -> Samples:
        return self.data.test

    def on(self, device: torch.device) -> "Testbed":
        return replace(self, models={name: clone(model).to(device) for name, model in self.models.items()})

    def packed(self) -> "Testbed":
        """Return it with every image in memory, for a machine that does not share this one's disk."""
        data = replace(self.data, train=self.train.in_memory(), test=self.test.in_memory())
        return replace(self.on(torch.device("cpu")), data=data)

    def correct_test_images(self, model: Classifier, ctx: Context) -> Samples:
        return self.test.take(driver.predict(model, self.test, ctx) == self.test.labels)

    def attack(
        self,
        model: Classifier,
        generator: Generator,
        seeds: Samples,
        ctx: Context,
        selectors: tuple[Selector, ...] = (),
        threat: LpBall | None = None,
    ) -> tuple[Pool, Row]:
        """Return the failures, with the scores that `selectors` need, and the attack's metrics."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            bound = threat or generator.threat_for(seeds.shape, self.threat)
            outcome, cases, metrics = measure_attack(model, generator, seeds, bound, ctx, Path(folder))
            table = scored_for(selectors, lambda: model, cases, ctx.within(None)) if len(cases) else cases.table
            return Pool.from_cases(cases, table), as_row(outcome, metrics) | {"cases": len(cases)}

    def training(self, cases: Samples | None = None) -> TrainingData:
        return TrainingData(images=self.train, threat=self.threat, mirror_safe=self.data.mirror_safe, cases=cases)

    def retrain(self, model: Classifier, cases: Samples, epochs: int, ctx: Context, repeat: int = 0) -> Classifier:
        """Every arm of one repeat has the same random stream."""
        return Retrain(epochs=epochs).fit(model, self.training(cases), ctx.child("train", repeat)).model

    def accuracies(self, model: Classifier, ctx: Context, replay: Pool | None = None) -> Accuracies:
        clean, fresh = fresh_accuracy(model, self.test, self.threat, ctx.child("fresh"))
        if replay is None:
            return {"clean": clean, "fresh": fresh}
        return {"clean": clean, "replayed": driver.accuracy(model, replay.samples(), ctx), "fresh": fresh}
