"""`faultlens study growth`."""

import torch

from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.base.rates import rate
from faultlens.core.coverage.criterion import Criterion
from faultlens.core.coverage.meter import Meter
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.points import points
from faultlens.core.experiments.framework.task import Row, Task, TaskResult
from faultlens.core.experiments.framework.testbed import Testbed
from faultlens.core.reports.views.experiments.growth import ADDING_NOTHING
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.studies.coverage import EVERY_CRITERION, growth_rows

_AT_A_TIME = 10
_PASSES_PER_TEST_IMAGE = 45


@register
class Growth(Experiment):
    """Do adversarial cases raise coverage any faster than clean images?"""

    name = "growth"
    title = "Growth of coverage"
    paper = "CovTesting, figures 6 and 7"
    criteria: tuple[Criterion, ...] = option(EVERY_CRITERION, help="The criteria to measure.")

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        return [Task("growth", self._curves, _PASSES_PER_TEST_IMAGE * len(testbed.test) + len(testbed.train))]

    def _curves(self, testbed: Testbed, ctx: Context) -> TaskResult:
        pool, _ = testbed.attack(testbed.model, PGD(), testbed.test, ctx)
        count = len(pool)
        if not count:
            raise UserError("PGD found no failure. Try a larger --eps.")
        meter = Meter(testbed.model, self.criteria, testbed.test.first(ctx.device), ctx)
        order = torch.randperm(count, generator=ctx.rng())
        tables: dict[str, list[Row]] = {"growth": [], "results": []}
        for source, images in (("clean", pool.seed_samples()), ("PGD", pool.samples())):
            trackers = meter.trackers()
            gains: dict[str, list[torch.Tensor]] = {name: [] for name in meter.criteria}
            for _, _, hits in meter.stream(images, ctx, order):
                for name, tracker in trackers.items():
                    gains[name].append(tracker.add(hits[name]).cpu())
            tables["growth"] += growth_rows(gains, trackers, source)
            added = {name: torch.cat(batches) for name, batches in gains.items()}
            adding_nothing = {name: rate(int((cells == 0).sum()), count) for name, cells in added.items()}
            tables["results"] += points(ADDING_NOTHING, source, adding_nothing)
        tables["increments"] = _increments(added)  # of the last source, the cases
        return TaskResult(tables)


def _increments(added: dict[str, torch.Tensor]) -> list[Row]:
    """Return a row for each few images, with the cells that they add to each criterion."""
    columns = [f"coverage:{name}" for name in added]
    steps = zip(*(cells.split(_AT_A_TIME) for cells in added.values()), strict=True)
    rows = []
    for number, step in enumerate(steps, start=1):
        totals = {column: int(cells.sum()) for column, cells in zip(columns, step, strict=True)}
        rows.append({"model": f"step {number}", **totals})
    return rows
