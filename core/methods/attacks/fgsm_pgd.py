"""RobOT's pool of test cases."""

from collections.abc import Iterator
from dataclasses import replace

from faultlens.core.base import option
from faultlens.core.base.presets import ROBOT_EPS, PaperSettings, paper_settings
from faultlens.core.engine import Classifier, Context, Generator, Samples, Threat, register
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.pgd import PGD

_STEPS_ACROSS_BUDGET = 6


@register
class FGSMAndPGD(Generator):
    """FGSM and a short PGD on every image, so up to two cases each. This is the pool that RobOT selects from."""

    kind = "attack"
    name = "fgsm+pgd"
    title = "FGSM + PGD"
    paper = "Wang et al., RobOT, section IV-A"
    steps: int = option(10, low=1, help="PGD steps per image, each a sixth of the budget.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        return [paper_settings("robot", family, eps) for family, eps in ROBOT_EPS.items()]

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps + 5

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        quick = FGSM(random_start=True).propose(model, seeds, threat, ctx)
        thorough = PGD(steps=self.steps, reach=self.steps / _STEPS_ACROSS_BUDGET).propose(model, seeds, threat, ctx)
        for candidates in quick:
            yield replace(candidates, last=False)
            yield next(thorough)
