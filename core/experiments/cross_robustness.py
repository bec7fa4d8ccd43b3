"""`faultlens study cross-robustness`."""

from functools import partial

from faultlens.core.base.method import option
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Selector
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.pools import pool_part
from faultlens.core.experiments.framework.testbed import Part, Pool, Result, Testbed, picked, points, samples_of
from faultlens.core.experiments.fuzzers import mutated_once
from faultlens.core.reports.text.titles import method_title
from faultlens.core.reports.views.experiments.cross_robustness import TESTED_ANOTHER_WAY, TESTED_ON_FUZZERS
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.selection.be_st import BothEnds
from faultlens.core.selection.highest import DeepGini, HighestDSA, HighestLSA
from faultlens.core.selection.km_st import Sections
from faultlens.core.selection.random import Random
from faultlens.core.training.adversarial import Adversarial

_TESTERS = ("deepxplore", "dlfuzz", "adapt")
_ARMS = ("deephunter", "pgd", "deepxplore", "lsa", "dsa")
_SURPRISE: dict[str, Selector] = {"lsa": HighestLSA(), "dsa": HighestDSA()}


@register
class CrossRobustness(Experiment):
    """Does training on one kind of case protect against another?"""

    name, title, paper = "cross-robustness", "Cross-robustness", "RobOT, table IV; CovTesting, table 3"
    figures: tuple[str, ...] = option(
        ("r2b", "c3"), choices=("r2b", "c3"), help="Attack cases against fuzzers; DeepHunter against PGD."
    )
    arms: tuple[str, ...] = option(_ARMS, choices=_ARMS, help="What to harden on, in the second.")
    epochs: int | None = option(None, low=1, help="Epochs of each training.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        found, epochs = dict[str, Part](), self.size(self.epochs, 2, 10)
        cost, fuzzed = 2 * epochs * len(testbed.train), self.size(None, 200, 1000)
        pool = pool_part("fgsm+pgd", self.size(None, 4000, len(testbed.train)), testbed, tuple(_SURPRISE.values()))
        if "r2b" in self.figures:
            needs = [pool, *(pool_part(name, fuzzed, testbed, split="test") for name in _TESTERS)]
            keys = tuple(part.key for part in needs)
            found |= {part.key: part for part in needs}
            for one in (BothEnds(), Sections(), DeepGini(), Random()):
                found[one.name] = Part(one.name, partial(_against_fuzzers, one, epochs), cost, keys)
        sources = {"deepxplore": pool_part("deepxplore", fuzzed, testbed), "lsa": pool, "dsa": pool}
        for arm in ("original", *self.arms) if "c3" in self.figures else ():
            keys = (sources[arm].key,) if arm in sources else ()
            found |= {key: sources[arm] for key in keys}
            own = Adversarial(epochs=self.epochs).passes(testbed.training()) if arm == "pgd" else 2 * cost
            found[f"harden-{arm}"] = Part(f"harden-{arm}", partial(self._hardened, arm, epochs), own, keys)
        return list(found.values())

    def _hardened(self, arm: str, epochs: int, testbed: Testbed, ctx: Context, pool: Pool | None = None) -> Result:
        model = testbed.model
        if arm == "pgd":
            model = Adversarial(epochs=self.epochs).fit(model, testbed.training(), ctx.child("train")).model
        elif arm == "deephunter":
            model = testbed.retrain(model, mutated_once(testbed.train, ctx), epochs, ctx)
        elif pool is not None:
            model = testbed.retrain(
                model, picked(pool, _SURPRISE[arm], 0.1, ctx) if arm in _SURPRISE else samples_of(pool), epochs, ctx
            )
        mutants = mutated_once(testbed.test, ctx)
        clean, fresh = testbed.accuracies(model, ctx).values()
        values = {"clean": clean, "DeepHunter images": driver.accuracy(model, mutants, ctx), "fresh": fresh}
        return Result(
            {
                "results": points(
                    TESTED_ANOTHER_WAY, "Original" if arm == "original" else f"Trained on {method_title(arm)}", values
                )
            }
        )


def _against_fuzzers(
    selector: Selector, epochs: int, testbed: Testbed, ctx: Context, pool: Pool, *findings: Pool
) -> Result:
    model = testbed.retrain(testbed.model, picked(pool, selector, 0.1, ctx), epochs, ctx)
    on = {
        f"{method_title(name)} cases": driver.accuracy(model, samples_of(one), ctx)
        for name, one in zip(_TESTERS, findings, strict=True)
    }
    return Result(
        {"results": points(TESTED_ON_FUZZERS, selector.name, on | {"fresh": testbed.accuracies(model, ctx)["fresh"]})}
    )
