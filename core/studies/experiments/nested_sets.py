"""`faultlens study nested-sets`."""

from functools import partial

import torch

from faultlens.core.base import option
from faultlens.core.engine import Context, register
from faultlens.core.engine.judge import driver
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.coverage.ranges import KMNC, NBC, SNAC
from faultlens.core.methods.coverage.top import TKNC, TKNP
from faultlens.core.results.experiments import SET_ACCURACY, SET_COVERAGE, SET_METRICS
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.pool import ImageSet
from faultlens.core.studies.experiments.framework.task import EPOCH_PASSES, Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.experiments.fuzzers import mutated_once
from faultlens.core.studies.runner.subject import TrainingSubject

_CRITERIA = (NC(), KMNC(), NBC(), SNAC(), TKNC(), TKNP())
_GUIDES = ("nc", "kmnc", "nbc", "tknc")
_METRICS = ("acac", "actc", "ald_l2", "ass", "psd", "nte", "rgb", "ric")
_IS_GUIDED = {"By coverage": True, "random": False}  # by chain
_MUTANTS_PER_PLACE = 4
_CHAIN_PASSES = 3  # for each training image
_PASSES_PER_TEST_IMAGE = 20


@register
class NestedSets(Experiment):
    """Does a training set with more coverage give a better model?"""

    name = "nested-sets"
    title = "Nested training sets"
    paper = "CovTesting, figures 2 and 3"
    sets: int | None = option(None, low=1, help="How many times the set grows.")
    added: int = option(250, low=1, help="Mutants added each time.")
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")

    @property
    def _epochs(self) -> int:
        return self.size(self.epochs, quick=1, full=30)

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        sets = self.size(self.sets, quick=6, full=10)
        passes = EPOCH_PASSES * self._epochs * len(testbed.train) + _PASSES_PER_TEST_IMAGE * len(testbed.test)
        tasks = []
        for place, chain in enumerate(_IS_GUIDED):
            key = f"chain-{place}"
            tasks.append(Task(key, partial(self._chain, chain, sets), _CHAIN_PASSES * len(testbed.train)))
            for number in range(sets + 1):
                tasks.append(Task(f"{key}-{number}", partial(self._model, chain, number), passes, (key,)))
        return tasks

    def _chain(self, chain: str, sets: int, testbed: Testbed, ctx: Context) -> TaskResult:
        """Return mutants in the order in which they join, and the original model's coverage of each set."""
        seeds, _ = testbed.train.split(_MUTANTS_PER_PLACE * sets * self.added, ctx.rng("seeds"))
        mutants = mutated_once(seeds, ctx)
        meter = Meter(testbed.model, _CRITERIA, seeds.first(ctx.device), ctx)
        trackers = meter.trackers()
        first = meter.cover(testbed.train, ctx, trackers)
        batches = [hits for _, _, hits in meter.stream(mutants, ctx)]
        hits = {name: torch.cat([batch[name] for batch in batches]) for name in trackers}
        rest = torch.randperm(len(mutants), generator=ctx.rng("fill")).tolist()
        promising = torch.arange(len(mutants) if _IS_GUIDED[chain] else 0, device=ctx.device)
        order: list[int] = []
        rows = []
        for number in range(sets + 1):
            while len(order) < min(number * self.added, len(mutants)):
                gains = torch.stack([trackers[name].gain(hits[name][promising]) for name in _GUIDES]).sum(0)
                adds_something = gains > 0
                promising = promising[adds_something]  # a gain never comes back
                gains = gains[adds_something]
                chosen = int(promising[gains.argmax()]) if len(promising) else rest[0]
                order.append(chosen)
                rest.remove(chosen)
                for name, tracker in trackers.items():
                    tracker.add(hits[name][[chosen]])
            now = {name: tracker.value() for name, tracker in trackers.items()}
            for row in points(SET_COVERAGE, chain, now, number):
                at_first = first[row["measure"]]
                rows.append(row | {"relative": row["value"] / at_first if at_first else None})
        joined = ImageSet(mutants.source.read(torch.tensor(order)), mutants.labels[order])
        return TaskResult({"results": rows}, joined.tensors())

    def _model(self, chain: str, number: int, testbed: Testbed, ctx: Context, mutants: Tensors) -> TaskResult:
        added = ImageSet.from_tensors(mutants).take(slice(number * self.added))
        model = testbed.retrain(testbed.model, added.samples(), self._epochs, ctx)
        fixed = mutated_once(testbed.test, ctx)
        values = {**testbed.accuracies(model, ctx), "DeepHunter images": driver.accuracy(model, fixed, ctx)}
        _, metrics = testbed.attack(model, PGD(steps=10), testbed.test, ctx)
        rows = points(SET_ACCURACY, chain, values, number)
        rows += points(SET_METRICS, chain, {name: metrics.get(name) for name in _METRICS}, number)
        return TaskResult({"results": rows})
