"""`faultlens study growth`."""

from copy import deepcopy

import torch
from torch import Tensor

from faultlens.core.base import UserError, option, rate
from faultlens.core.engine import Context, Samples, register
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.criterion import Criterion, Tracker
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.results.experiments import ADDING_NOTHING, SUCCESS
from faultlens.core.studies.commands.coverage import EVERY_CRITERION, growth_rows
from faultlens.core.studies.experiments.framework.coverage_limited import CoverageLimitedPGD, CoveredSet
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.task import Row, Task, TaskResult, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_AT_A_TIME = 10
_PASSES_PER_TEST_IMAGE = 45
_PASSES_PER_STEP = 2  # of the coverage-limited attack, which reads every criterion
_NO_FAILURE = "{} found no failure. Try a larger --eps."

_Gains = dict[str, list[Tensor]]  # by criterion and batch, the cells that each image added


@register
class Growth(Experiment):
    """Do adversarial cases raise coverage any faster than clean images, and can an attack avoid raising it?"""

    name = "growth"
    title = "Growth of coverage"
    paper = "CovTesting, figures 6 and 7"
    criteria: tuple[Criterion, ...] = option(EVERY_CRITERION, help="The criteria to measure.")
    steps: int = option(100, low=1, help="Steps that the coverage-limited attack takes after PGD's.")

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        count = len(testbed.test)
        return [
            Task("added", self._added, (2 * _PASSES_PER_TEST_IMAGE + _PASSES_PER_STEP * self.steps) * count),
            Task("growth", self._curves, _PASSES_PER_TEST_IMAGE * count + len(testbed.train)),
        ]

    def _meter(self, testbed: Testbed, ctx: Context) -> Meter:
        return Meter(testbed.model, self.criteria, testbed.test.first(ctx.device), ctx)

    def _added(self, testbed: Testbed, ctx: Context) -> TaskResult:
        """Measure what each attack's failures add to the coverage of all the clean test images."""
        covered = CoveredSet(self._meter(testbed, ctx), testbed.test, ctx)
        before = {name: tracker.value() for name, tracker in covered.trackers.items()}
        tables: dict[str, list[Row]] = {"added": [], "results": []}
        for attack in (PGD(), CoverageLimitedPGD(covered=covered, steps=self.steps)):
            pool, metrics = testbed.attack(testbed.model, attack, testbed.test, ctx)
            if not len(pool):
                raise UserError(_NO_FAILURE.format(attack.title))
            failures = pool.samples()
            trackers = deepcopy(covered.trackers)
            rows = growth_rows(_gains(covered.meter, failures, trackers, ctx), trackers, attack.title)
            tables["added"] += [row | {"clean": before[row["criterion"]]} for row in rows]
            traces = (trace for _, trace, _ in covered.meter.stream(failures, ctx))
            unseen = sum(int((covered.cells_added(trace) == 0).sum()) for trace in traces)
            success = {
                "Broken": rate(metrics["count"], metrics["total"]),
                "Broken, adding to no criterion": rate(unseen, metrics["total"]),
            }
            tables["results"] += points(SUCCESS, attack.title, success)
        return TaskResult(tables)

    def _curves(self, testbed: Testbed, ctx: Context) -> TaskResult:
        pool, _ = testbed.attack(testbed.model, PGD(), testbed.test, ctx)
        count = len(pool)
        if not count:
            raise UserError(_NO_FAILURE.format(PGD.title))
        meter = self._meter(testbed, ctx)
        tables: dict[str, list[Row]] = {"growth": [], "results": []}
        for source, images in (("clean", pool.seed_samples()), ("PGD", pool.samples())):
            trackers = meter.trackers()
            gains = _gains(meter, images, trackers, ctx)
            tables["growth"] += growth_rows(gains, trackers, source)
            added = {name: torch.cat(batches) for name, batches in gains.items()}
            adding_nothing = {name: rate(int((cells == 0).sum()), count) for name, cells in added.items()}
            tables["results"] += points(ADDING_NOTHING, source, adding_nothing)
        tables["increments"] = _increments(added)  # of the last source, the cases
        return TaskResult(tables)


def _gains(meter: Meter, images: Samples, trackers: dict[str, Tracker], ctx: Context) -> _Gains:
    """Add the images to the trackers, in a random order that is the same for equally many."""
    gains: _Gains = {name: [] for name in trackers}
    for _, _, hits in meter.stream(images, ctx, torch.randperm(len(images), generator=ctx.rng())):
        for name, tracker in trackers.items():
            gains[name].append(tracker.add(hits[name]).cpu())
    return gains


def _increments(added: dict[str, Tensor]) -> list[Row]:
    """Return a row for each few images, with the cells that they add to each criterion."""
    columns = [f"coverage:{name}" for name in added]
    steps = zip(*(cells.split(_AT_A_TIME) for cells in added.values()), strict=True)
    rows = []
    for number, step in enumerate(steps, start=1):
        totals = {column: int(cells.sum()) for column, cells in zip(columns, step, strict=True)}
        rows.append({"model": f"step {number}", **totals})
    return rows
