"""The worst case per image: each attack runs on the images that all before it left unbroken."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from faultlens.core.attacks.apgd import APGD
from faultlens.core.attacks.pgd import PGD
from faultlens.core.attacks.secant import Secant
from faultlens.core.attacks.square import Square
from faultlens.core.base.rates import Rate, rate
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge import driver
from faultlens.core.engine.losses import met_nan_gradients
from faultlens.core.engine.methods.kinds import Attack
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples

Stages = dict[str, Attack]

# The short margin attack is exact on a linear model, and spares the long ones most of the easy images.
FULL: Stages = {
    "apgd-ce": APGD(),
    "apgd-margin": APGD(loss="margin", steps=4),
    "apgd-t": APGD(loss="dlr"),
    "square": Square(),
}
QUICK: Stages = {"apgd-ce": APGD(steps=20), "apgd-margin": APGD(loss="margin", steps=4, rivals=3)}
_FOR_CURVE: Stages = {"apgd-ce": APGD(steps=10), "apgd-margin": APGD(loss="margin", steps=3, rivals=2)}
_BELOW, _ABOVE = (0.75, 0.5, 0.25, 0.125), (1.5, 2.0)
_PROBED = 32


@dataclass
class EnsembleResult:
    """What has become of each image [N] so far."""

    right: Tensor
    broken: Tensor
    untested: Tensor
    stages: list[dict[str, object]] = field(default_factory=list)
    lost_to_rounding: int = 0
    broken_without_gradients: Counter[str] = field(default_factory=Counter)  # images, by the attack's title

    @classmethod
    def of(cls, right: Tensor) -> "EnsembleResult":
        return cls(right, torch.zeros_like(right), torch.zeros_like(right))

    @property
    def alive(self) -> Tensor:
        return self.right & ~self.broken & ~self.untested

    @property
    def robust(self) -> Rate:
        return rate(int(self.alive.sum()), len(self.right))

    def attack(
        self,
        model: Classifier,
        stages: Stages,
        samples: Samples,
        threat: LpBall,
        ctx: Context,
        sink: driver.FailureSink | None = None,
    ) -> None:
        costs = [attack.passes(samples.shape) + 100 for attack in stages.values()]
        for number, (name, attack) in enumerate(stages.items()):
            places = self.alive.nonzero()[:, 0]
            span = sum(costs[:number]) / sum(costs), sum(costs[: number + 1]) / sum(costs)
            own = ctx.phase(*span, f"{ctx.stage}: {name} on {len(places):,} images").child(name)
            named = sink and sink.under(name)
            outcome = driver.generate(model, attack, samples.take(places), threat, own, named, known_right=True)
            self.broken[places[outcome.broken]] = True
            self.untested[places[~outcome.finished & ~outcome.broken]] = True
            self.lost_to_rounding += outcome.lost_to_rounding
            broke = int(outcome.broken.sum())
            if not attack.needs_gradients:
                self.broken_without_gradients[attack.title] += broke
            self.stages.append({"attack": name, "attacked": len(places), "broke": broke, **self.robust})


def gradient_free(done: Stages, quick: bool) -> Stages:
    """Return the searches to fall back on when gradients cannot be trusted."""
    stages: Stages = {Secant.name: Secant(steps=1 if quick else 3)}
    if all(attack.needs_gradients for attack in done.values()):
        stages[Square.name] = Square(queries=1000)
    return stages


def signs_of_masking(
    model: Classifier, result: EnsembleResult, samples: Samples, threat: LpBall, ctx: Context
) -> Iterator[str]:
    """Yield what suggests that gradient attacks fail for another reason than robustness."""
    if met_nan_gradients(ctx) and result.alive.any():
        yield "some of them were NaN"
    for title, broke in result.broken_without_gradients.items():
        if broke >= max(3, 0.02 * len(samples)):
            yield f"{title}, which uses no gradients, broke {broke:,} images that the gradient attacks could not"
    if threat.eps == 0 or not result.alive.any():  # with none left, no failure can have been missed
        return
    few = samples.take(result.right).split(min(_PROBED, max(8, ctx.batch_size)), ctx.rng("masking"))[0]
    whole = threat.diameter(samples.shape)
    half, once, twice, unlimited = (
        driver.generate(
            model, PGD(steps=10, early_stop=True), few, threat.with_eps(eps), ctx, known_right=True
        ).survived["count"]
        for eps in (min(whole, eps) for eps in (threat.eps / 2, threat.eps, 2 * threat.eps, whole))
    )
    if unlimited > max(2, len(few) / len(model.info.classes), len(few) / 10):
        flat = ", so the raw curve is flat" if unlimited >= half else ""
        yield f"with no limit on the change, PGD still left {unlimited} of {len(few)} sampled images right{flat}"
    elif once > half + 2 or twice > once + 2:
        yield f"PGD's raw curve rises: {half}, {once} and {twice} of {len(few)} at half, once and twice the budget"


def budget_curve(
    model: Classifier, result: EnsembleResult, samples: Samples, threat: LpBall, ctx: Context, gradients: bool
) -> list[dict[str, object]]:
    """Return accuracy at other budgets. It cannot rise: a failure at one budget is a failure at all larger ones."""
    stages: Stages = _FOR_CURVE if gradients else {"secant": Secant(steps=1)}
    points = {0.0: result.right, threat.eps: result.alive}
    scaled = (threat.with_eps(scale * threat.eps) for scale in (*_BELOW, *_ABOVE))
    budgets = [ball.eps for ball in scaled if (ball.pixel_bound or 0) <= 1]
    failing, alive = result.broken, result.alive
    for number, eps in enumerate(budgets if threat.eps else []):
        step = EnsembleResult.of(failing if eps < threat.eps else alive)
        step.attack(model, stages, samples, threat.with_eps(eps), ctx.quiet().child(number))
        if eps < threat.eps:
            failing = step.broken | step.untested
            points[eps] = result.right & ~failing & ~result.untested
        else:
            points[eps] = alive = step.alive
        ctx.progress(number + 1, len(budgets))
    return [
        {"eps": eps, "headline": eps == threat.eps, **rate(int(points[eps].sum()), len(samples))}
        for eps in sorted(points)
    ]
