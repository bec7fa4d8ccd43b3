"""`faultlens study fol-distribution`."""

from functools import partial

from faultlens.core.attacks.fgsm import FGSM
from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.method import option
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.experiment import Experiment
from faultlens.core.experiments.framework.pools import pool_part
from faultlens.core.experiments.framework.testbed import Part, Pool, Result, Testbed, picked, points
from faultlens.core.reports.views.experiments.fol_distribution import THREE_MODELS
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.selection.be_st import BothEnds


@register
class FOLDistribution(Experiment):
    """Do more robust models, and stronger attacks, give cases with a lower FOL?"""

    name, title, paper = "fol-distribution", "FOL and robustness", "Wang et al., RobOT, figures 5 and 6"
    epochs: int | None = option(None, low=1, help="Epochs of retraining.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        pool, epochs = pool_part("fgsm+pgd", len(testbed.train), testbed), self.size(self.epochs, 3, 10)
        cost = 2 * epochs * len(testbed.train) + 30 * len(testbed.test)
        return [
            pool,
            *(Part(f"share-{one:g}", partial(_model, one, epochs), cost, (pool.key,)) for one in (0, 0.05, 0.1)),
        ]


def _model(share: float, epochs: int, testbed: Testbed, ctx: Context, pool: Pool) -> Result:
    name = f"Retrained on {share:.0%}" if share else "Original"
    model = (
        testbed.retrain(testbed.model, picked(pool, BothEnds(), share, ctx), epochs, ctx) if share else testbed.model
    )
    scores = []
    for attack in (FGSM(random_start=True), PGD(steps=10, reach=10 / 6)):
        found = testbed.attack(model, attack, testbed.test, ctx)[0]["fol"].tolist()
        scores += [{"model": name, "attack": attack.name, "fol": fol} for fol in found]
    return Result({"fol": scores, "results": points(THREE_MODELS, name, testbed.accuracies(model, ctx))})
