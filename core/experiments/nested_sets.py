"""`faultlens study nested-sets`."""

from functools import partial

import torch
from torch import Tensor

from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.method import option
from faultlens.core.coverage.meter import Meter
from faultlens.core.coverage.nc import NC
from faultlens.core.coverage.ranges import KMNC, NBC, SNAC
from faultlens.core.coverage.top import TKNC, TKNP
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.testbed import Part, Pool, Result, Testbed, points, rows_of, samples_of
from faultlens.core.experiments.fuzzers import mutated_once
from faultlens.core.reports.views.experiments.nested_sets import SET_ACCURACY, SET_COVERAGE, SET_METRICS
from faultlens.core.runner.subject import TrainingSubject

_CRITERIA = (NC(), KMNC(), NBC(), SNAC(), TKNC(), TKNP())
_GUIDES = ("nc", "kmnc", "nbc", "tknc")
_METRICS = ("acac", "actc", "ald_l2", "ass", "psd", "nte", "rgb", "ric")
_CHAINS = {"By coverage": True, "random": False}


@register
class NestedSets(Experiment):
    """Does a training set with more coverage give a better model?"""

    name, title, paper = "nested-sets", "Nested training sets", "CovTesting, figures 2 and 3"
    sets: int | None = option(None, low=1, help="How many times the set grows.")
    added: int = option(250, low=1, help="Mutants added each time.")
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        sets, found = self.size(self.sets, 6, 10), []
        cost = 2 * self.size(self.epochs, 1, 30) * len(testbed.train) + 20 * len(testbed.test)
        for number, chain in enumerate(_CHAINS):
            found.append(Part(f"chain-{number}", partial(self._chain, chain, sets), 3 * len(testbed.train)))
            found += [
                Part(f"chain-{number}-{i}", partial(self._model, chain, i), cost, (f"chain-{number}",))
                for i in range(sets + 1)
            ]
        return found

    def _chain(self, chain: str, sets: int, testbed: Testbed, ctx: Context) -> Result:
        """Return mutants in the order in which they join, and the original model's coverage of each set."""
        seeds = testbed.train.split(4 * sets * self.added, ctx.rng("seeds"))[0]
        mutants = mutated_once(seeds, ctx)
        meter = Meter(testbed.model, _CRITERIA, seeds.first(ctx.device), ctx)
        trackers = meter.trackers()
        first = meter.cover(testbed.train, ctx, trackers)
        marks = [hits for _, _, hits in meter.stream(mutants, ctx)]
        hits = {name: torch.cat([part[name] for part in marks]) for name in trackers}
        order, rest, rows = list[int](), torch.randperm(len(mutants), generator=ctx.rng("fill")).tolist(), []
        promising = torch.arange(len(mutants) * _CHAINS[chain], device=ctx.device)
        for number in range(sets + 1):
            while len(order) < min(number * self.added, len(mutants)):
                gains = torch.stack([trackers[name].gain(hits[name][promising]) for name in _GUIDES]).sum(0)
                promising, gains = promising[gains > 0], gains[gains > 0]  # a gain never comes back
                order.append(int(promising[gains.argmax()]) if len(promising) else rest[0])
                rest.remove(order[-1])
                for name, tracker in trackers.items():
                    tracker.add(hits[name][order[-1:]])
            now = {name: tracker.value() for name, tracker in trackers.items()}
            rows += [
                row | {"relative": row["value"] / first[row["measure"]] if first[row["measure"]] else None}
                for row in points(SET_COVERAGE, chain, now, number)
            ]
        return Result(
            {"results": rows}, {"images": mutants.source.read(torch.tensor(order)), "labels": mutants.labels[order]}
        )

    def _model(self, chain: str, number: int, testbed: Testbed, ctx: Context, mutants: dict[str, Tensor]) -> Result:
        added: Pool = rows_of(mutants, slice(number * self.added))
        model = testbed.retrain(testbed.model, samples_of(added), self.size(self.epochs, 1, 30), ctx)
        fixed = mutated_once(testbed.test, ctx)
        values = {**testbed.accuracies(model, ctx), "DeepHunter images": driver.accuracy(model, fixed, ctx)}
        found = testbed.attack(model, PGD(steps=10), testbed.test, ctx)[1]
        metrics = points(SET_METRICS, chain, {name: found.get(name) for name in _METRICS}, number)
        return Result({"results": points(SET_ACCURACY, chain, values, number) + metrics})
