"""`faultlens study selection`: RobOT's selection experiment, with a random control and fresh accuracy."""

import json
from functools import partial
from itertools import product

import numpy as np

from faultlens.core.base.method import option
from faultlens.core.engine.methods.kinds import Selector
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.cases import count_for, pick, scored_for
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.pools import pool_part, replay_part
from faultlens.core.experiments.framework.testbed import Part, Pool, Result, Testbed, as_pool, picked, points, scores_of
from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiments.selection import BY_SHARE, by_share_of
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.selection.be_st import BothEnds
from faultlens.core.selection.highest import DeepGini
from faultlens.core.selection.km_st import Sections
from faultlens.core.selection.random import Random

_POOLS = ("fgsm+pgd", "deepxplore", "dlfuzz", "adapt", "fol-fuzz", "deephunter")
_MOST_MAPPED = 5000


@register
class Selection(Experiment):
    """Does retraining on the cases that a strategy picks help more than on cases picked at random?"""

    name, title, paper, takes_cases = "selection", "Selection strategies", "Wang et al., RobOT, figures 4 and 7", True
    strategies: tuple[Selector, ...] = option((BothEnds(), Sections(), DeepGini()), help="Random is always added.")
    pools: tuple[str, ...] | None = option(
        None, choices=_POOLS, help="What makes the cases, unless --cases gives them."
    )
    shares: tuple[float, ...] | None = option(None, low=0.0001, high=1, help="Shares of the pool to pick.")
    epochs: int | None = option(None, low=1, help="Epochs of retraining for each strategy and share.")
    repeats: int | None = option(None, low=1, help="Training seeds.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        strategies = tuple({one.name: one for one in (*self.strategies, Random())}.values())
        shares = sorted(self.size(self.shares, (0.02, 0.05, 0.1), (0.01, 0.02, 0.04, 0.06, 0.1)))
        epochs, repeats = self.size(self.epochs, 1, 10), self.size(self.repeats, 2, 3)
        if (cases := subject.cases) is not None:
            scored = scored_for(
                strategies, lambda: testbed.model, cases, Context(device=subject.device, resources=subject.resources)
            )
            pools = [Part("given", partial(_given, as_pool(cases, scored)), 1)]
        else:
            seeds = {name: len(testbed.train) if name == "fgsm+pgd" else self.size(None, 200, 1000) for name in _POOLS}
            pools = [
                pool_part(name, seeds[name], testbed, strategies)
                for name in self.size(self.pools, _POOLS[:1], _POOLS[:4])
            ]
        found = [replay_part(testbed), *pools, Part("maps", partial(_maps, strategies, shares[-1]), 1, (pools[0].key,))]
        for pool in pools:
            figure = BY_SHARE if len(pools) == 1 else by_share_of(pool.key.removesuffix("-train"))
            found.append(
                Part(f"{pool.key}-before", partial(_before, figure, strategies), 5 * len(testbed.test), ("replay",))
            )
            for repeat, share, selector in product(range(repeats), shares, strategies):
                work = partial(_arm, figure, selector, share, epochs, repeat)
                cost = 2 * epochs * len(testbed.train) + 10 * len(testbed.test)
                found.append(Part(f"{pool.key}-{selector.name}-{share:g}-{repeat}", work, cost, (pool.key, "replay")))
        return found


def _given(pool: Pool, testbed: Testbed, ctx: Context) -> Result:
    return Result(tensors=pool)


def _before(figure: Figure, strategies: tuple[Selector, ...], testbed: Testbed, ctx: Context, replay: Pool) -> Result:
    found = testbed.accuracies(testbed.model, ctx, replay)
    return Result({"results": [row for one in strategies for row in points(figure, one.name, found)]})


def _arm(
    figure: Figure,
    selector: Selector,
    share: float,
    epochs: int,
    repeat: int,
    testbed: Testbed,
    ctx: Context,
    pool: Pool,
    replay: Pool,
) -> Result:
    cases = picked(pool, selector, share, ctx.child(repeat))
    found = testbed.accuracies(testbed.retrain(testbed.model, cases, epochs, ctx, repeat), ctx, replay)
    return Result(
        {"results": [row | {"cases": len(cases)} for row in points(figure, selector.name, found, share, repeat)]}
    )


def _maps(strategies: tuple[Selector, ...], share: float, testbed: Testbed, ctx: Context, pool: Pool) -> Result:
    """Return the pool, or a sample of it, with each strategy's picks marked."""
    table = scores_of(pool).assign(method="")
    for one in strategies:
        table[f"picked_by_{one.name}"] = np.isin(
            table.index, pick(one, table, count_for(share, len(table)), ctx.child(0))
        )
    return Result(
        {"pool": json.loads(table.sample(min(len(table), _MOST_MAPPED), random_state=0).to_json(orient="records"))}
    )
