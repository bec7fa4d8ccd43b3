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
from faultlens.core.experiments.framework.testbed import Part, Result, Row, Testbed, points, samples_of
from faultlens.core.reports.views.experiments.growth import ADDING_NOTHING
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.studies.coverage import EVERY_CRITERION, growth_rows

_AT_A_TIME = 10


@register
class Growth(Experiment):
    """Do adversarial cases raise coverage any faster than clean images?"""

    name, title, paper = "growth", "Growth of coverage", "CovTesting, figures 6 and 7"
    criteria: tuple[Criterion, ...] = option(EVERY_CRITERION, help="The criteria to measure.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        return [Part("growth", self._curves, 45 * len(testbed.test) + len(testbed.train))]

    def _curves(self, testbed: Testbed, ctx: Context) -> Result:
        pool = testbed.attack(testbed.model, PGD(), testbed.test, ctx)[0]
        if not (count := len(pool["labels"])):
            raise UserError("PGD found no failure. Try a larger --eps.")
        meter = Meter(testbed.model, self.criteria, testbed.test.first(ctx.device), ctx)
        order = torch.randperm(count, generator=ctx.rng())
        tables: dict[str, list[Row]] = {"growth": [], "results": []}
        for source, key in (("clean", "seeds"), ("PGD", "images")):
            trackers, gains = meter.trackers(), {name: list[torch.Tensor]() for name in meter.criteria}
            for _, _, hits in meter.stream(samples_of(pool, key), ctx, order):
                for name, tracker in trackers.items():
                    gains[name].append(tracker.add(hits[name]).cpu())
            tables["growth"] += growth_rows(gains, trackers, source)
            added = {name: torch.cat(parts) for name, parts in gains.items()}
            tables["results"] += points(
                ADDING_NOTHING, source, {name: rate(int((cells == 0).sum()), count) for name, cells in added.items()}
            )
        tens = {
            f"coverage:{name}": [int(ten.sum()) for ten in cells.split(_AT_A_TIME)] for name, cells in added.items()
        }
        tables["increments"] = [
            {"model": f"step {n + 1}", **dict(zip(tens, row, strict=True))}
            for n, row in enumerate(zip(*tens.values(), strict=True))
        ]
        return Result(tables)
