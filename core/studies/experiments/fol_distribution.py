"""`faultlens study fol-distribution`."""

from functools import partial

from faultlens.core.base import option
from faultlens.core.engine import Context, register
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.selection.strategies import BothEnds
from faultlens.core.results.experiments import THREE_MODELS
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.pool import Pool
from faultlens.core.studies.experiments.framework.pool_tasks import pool_task
from faultlens.core.studies.experiments.framework.task import EPOCH_PASSES, Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_SHARES = (0, 0.05, 0.1)  # of the pool, to retrain on
_ROBOT_ATTACKS = (FGSM(random_start=True), PGD(steps=10, reach=10 / 6))
_PASSES_PER_TEST_IMAGE = 30


@register
class FOLDistribution(Experiment):
    """Do more robust models, and stronger attacks, give cases with a lower FOL?"""

    name = "fol-distribution"
    title = "FOL and robustness"
    paper = "Wang et al., RobOT, figures 5 and 6"
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        pool = pool_task("fgsm+pgd", len(testbed.train), testbed)
        epochs = self.size(self.epochs, quick=3, full=10)
        passes = EPOCH_PASSES * epochs * len(testbed.train) + _PASSES_PER_TEST_IMAGE * len(testbed.test)
        models = [Task(f"share-{share:g}", partial(_model, share, epochs), passes, (pool.key,)) for share in _SHARES]
        return [pool, *models]


def _model(share: float, epochs: int, testbed: Testbed, ctx: Context, pool: Tensors) -> TaskResult:
    if share:
        name = f"Retrained on {share:.0%}"
        cases = Pool.from_tensors(pool).picked(BothEnds(), share, ctx)
        model = testbed.retrain(testbed.model, cases, epochs, ctx)
    else:
        name = "Original"
        model = testbed.model
    scores = []
    for attack in _ROBOT_ATTACKS:
        failures, _ = testbed.attack(model, attack, testbed.test, ctx)
        scores += [{"model": name, "attack": attack.name, "fol": fol} for fol in failures.scores["fol"].tolist()]
    return TaskResult({"fol": scores, "results": points(THREE_MODELS, name, testbed.accuracies(model, ctx))})
