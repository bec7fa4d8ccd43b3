"""`faultlens study fresh-selection`: a question that the papers leave open."""

from dataclasses import replace
from functools import partial
from itertools import product

from faultlens.core.base import option
from faultlens.core.engine import Context, register
from faultlens.core.methods.training.adversarial import Adversarial
from faultlens.core.results.experiments import BY_COMPUTE
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.task import Task, TaskResult, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_ARMS = {"all": "Plain adversarial training", "fol": "Picked by FOL", "random": "random"}
_PASSES_PER_TEST_IMAGE = 30


@register
class FreshSelection(Experiment):
    """At equal compute, does picking fresh cases by FOL harden faster than picking at random, or not picking?"""

    name = "fresh-selection"
    title = "FOL against the current weights"
    efforts: tuple[float, ...] | None = option(
        None, low=0.01, help="Compute, as shares of what `harden` takes by default."
    )
    repeats: int | None = option(None, low=1, help="Training seeds.")

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        usual = Adversarial(choose="all").passes(testbed.training())
        measuring = _PASSES_PER_TEST_IMAGE * len(testbed.test)
        repeats = self.size(self.repeats, quick=2, full=3)
        efforts = self.size(self.efforts, quick=(0.4,), full=(1 / 3, 1))
        return [
            Task(f"{arm}-{effort:g}-{repeat}", partial(_arm, arm, effort, repeat), effort * usual + measuring)
            for repeat, effort, arm in product(range(repeats), efforts, _ARMS)
        ]


def _arm(arm: str, effort: float, repeat: int, testbed: Testbed, ctx: Context) -> TaskResult:
    data = testbed.training()
    allowed_passes = effort * Adversarial(choose="all").passes(data)
    trainer = Adversarial(choose=arm)
    trainer = replace(trainer, effort=allowed_passes / trainer.passes(data))
    model = trainer.fit(testbed.model, data, ctx.child("train", repeat)).model
    return TaskResult({"results": points(BY_COMPUTE, _ARMS[arm], testbed.accuracies(model, ctx), effort, repeat)})
