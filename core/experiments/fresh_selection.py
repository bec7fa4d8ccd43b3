"""`faultlens study fresh-selection`: a question that the papers leave open."""

from dataclasses import replace
from functools import partial

from faultlens.core.base.method import option
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.testbed import Part, Result, Testbed, points
from faultlens.core.reports.views.experiments.fresh_selection import BY_COMPUTE
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.training.adversarial import Adversarial

_ARMS = {"all": "Plain adversarial training", "fol": "Picked by FOL", "random": "random"}


@register
class FreshSelection(Experiment):
    """At equal compute, does picking fresh cases by FOL harden faster than picking at random, or not picking?"""

    name, title = "fresh-selection", "FOL against the current weights"
    efforts: tuple[float, ...] | None = option(
        None, low=0.01, help="Compute, as shares of what `harden` takes by default."
    )
    repeats: int | None = option(None, low=1, help="Training seeds.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        usual = Adversarial(choose="all").passes(testbed.training())
        return [
            Part(
                f"{arm}-{effort:g}-{repeat}",
                partial(_arm, arm, effort, repeat),
                effort * usual + 30 * len(testbed.test),
            )
            for repeat in range(self.size(self.repeats, 2, 3))
            for effort in self.size(self.efforts, (0.4,), (1 / 3, 1))
            for arm in _ARMS
        ]


def _arm(arm: str, effort: float, repeat: int, testbed: Testbed, ctx: Context) -> Result:
    data, trainer = testbed.training(), Adversarial(choose=arm)
    trainer = replace(trainer, effort=effort * Adversarial(choose="all").passes(data) / trainer.passes(data))
    model = trainer.fit(testbed.model, data, ctx.child("train", repeat)).model
    return Result({"results": points(BY_COMPUTE, _ARMS[arm], testbed.accuracies(model, ctx), effort, repeat)})
