"""`faultlens study selection`: RobOT's selection experiment, with a random control and fresh accuracy."""

import json
from functools import partial
from itertools import product

import numpy as np

from faultlens.core.base import option
from faultlens.core.engine import Context, register
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.evaluation.picking import count_for, pick, scored_for
from faultlens.core.methods.selection.strategies import BothEnds, DeepGini, Random, Sections
from faultlens.core.results.experiments import BY_SHARE, Figure, by_share_of
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.pool import Pool
from faultlens.core.studies.experiments.framework.pool_tasks import pool_task, replay_task
from faultlens.core.studies.experiments.framework.task import EPOCH_PASSES, Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_ATTACK_POOL = "fgsm+pgd"
_PAPER_POOLS = (_ATTACK_POOL, "deepxplore", "dlfuzz", "adapt")
_POOLS = (*_PAPER_POOLS, "fol-fuzz", "deephunter")
_MAX_MAPPED = 5000
# For each test image.
_PASSES_BEFORE = 5
_PASSES_AFTER = 10


@register
class Selection(Experiment):
    """Does retraining on the cases that a strategy picks help more than on cases picked at random?"""

    name = "selection"
    title = "Selection strategies"
    paper = "Wang et al., RobOT, figures 4 and 7"
    takes_cases = True
    strategies: tuple[Selector, ...] = option((BothEnds(), Sections(), DeepGini()), help="Random is always added.")
    pools: tuple[str, ...] | None = option(
        None, choices=_POOLS, help="What makes the cases, unless --cases gives them."
    )
    shares: tuple[float, ...] | None = option(None, low=0.0001, high=1, help="Shares of the pool to pick.")
    epochs: int | None = option(None, low=1, help="Epochs of retraining for each strategy and share.")
    repeats: int | None = option(None, low=1, help="Training seeds.")

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        strategies = tuple({one.name: one for one in (*self.strategies, Random())}.values())
        shares = sorted(self.size(self.shares, quick=(0.02, 0.05, 0.1), full=(0.01, 0.02, 0.04, 0.06, 0.1)))
        epochs = self.size(self.epochs, quick=1, full=10)
        repeats = self.size(self.repeats, quick=2, full=3)
        before_passes = _PASSES_BEFORE * len(testbed.test)
        arm_passes = EPOCH_PASSES * epochs * len(testbed.train) + _PASSES_AFTER * len(testbed.test)
        pools = self._pool_tasks(strategies, testbed, subject)
        replay = replay_task(testbed)
        maps = Task("maps", partial(_maps, strategies, shares[-1]), 1, (pools[0].key,))
        tasks = [replay, *pools, maps]
        for pool in pools:
            figure = BY_SHARE if len(pools) == 1 else by_share_of(pool.key.removesuffix("-train"))
            tasks.append(Task(f"{pool.key}-before", partial(_before, figure, strategies), before_passes, (replay.key,)))
            for repeat, share, selector in product(range(repeats), shares, strategies):
                key = f"{pool.key}-{selector.name}-{share:g}-{repeat}"
                work = partial(_arm, figure, selector, share, epochs, repeat)
                tasks.append(Task(key, work, arm_passes, (pool.key, replay.key)))
        return tasks

    def _pool_tasks(self, strategies: tuple[Selector, ...], testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        if subject.cases is not None:
            ctx = Context(device=subject.device, resources=subject.resources)
            scored = scored_for(strategies, lambda: testbed.model, subject.cases, ctx)
            return [Task("given", partial(_given, Pool.from_cases(subject.cases, scored)), 1)]
        seeds = dict.fromkeys(_POOLS, self.size(None, quick=200, full=1000))
        seeds[_ATTACK_POOL] = len(testbed.train)
        names = self.size(self.pools, quick=(_ATTACK_POOL,), full=_PAPER_POOLS)
        return [pool_task(name, seeds[name], testbed, strategies) for name in names]


def _given(pool: Pool, testbed: Testbed, ctx: Context) -> TaskResult:
    return TaskResult(tensors=pool.tensors())


def _before(
    figure: Figure, strategies: tuple[Selector, ...], testbed: Testbed, ctx: Context, replay: Tensors
) -> TaskResult:
    accuracies = testbed.accuracies(testbed.model, ctx, Pool.from_tensors(replay))
    return TaskResult({"results": [row for one in strategies for row in points(figure, one.name, accuracies)]})


def _arm(
    figure: Figure,
    selector: Selector,
    share: float,
    epochs: int,
    repeat: int,
    testbed: Testbed,
    ctx: Context,
    pool: Tensors,
    replay: Tensors,
) -> TaskResult:
    cases = Pool.from_tensors(pool).picked(selector, share, ctx.child(repeat))
    model = testbed.retrain(testbed.model, cases, epochs, ctx, repeat)
    accuracies = testbed.accuracies(model, ctx, Pool.from_tensors(replay))
    rows = points(figure, selector.name, accuracies, share, repeat)
    return TaskResult({"results": [row | {"cases": len(cases)} for row in rows]})


def _maps(strategies: tuple[Selector, ...], share: float, testbed: Testbed, ctx: Context, pool: Tensors) -> TaskResult:
    """Return the pool, or a sample of it, with each strategy's picks marked."""
    table = Pool.from_tensors(pool).score_table().assign(method="")
    for selector in strategies:
        picks = pick(selector, table, count_for(share, len(table)), ctx.child(0))
        table[f"picked_by_{selector.name}"] = np.isin(table.index, picks)
    shown = table.sample(min(len(table), _MAX_MAPPED), random_state=0)
    return TaskResult({"pool": json.loads(shown.to_json(orient="records"))})
