"""The worst case per image: each attack runs on the images that all before it left unbroken."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from faultlens.core.base import Rate, rate
from faultlens.core.base.phrases import plural
from faultlens.core.engine import Attack, Classifier, Context, LpBall, Samples
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.losses import met_nan_gradients
from faultlens.core.engine.samples import is_small
from faultlens.core.methods.attacks.apgd import APGD
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.attacks.secant import Secant
from faultlens.core.methods.attacks.square import Square

Stages = dict[str, Attack]

# The short margin attack is exact on a linear model, and spares the long ones most of the easy images.
EXHAUSTIVE: Stages = {
    "apgd-ce": APGD(),
    "apgd-margin": APGD(loss="margin", steps=4),
    "apgd-t": APGD(loss="dlr"),
    "square": Square(),
}
QUICK: Stages = {"apgd-ce": APGD(steps=20), "apgd-margin": APGD(loss="margin", steps=4, rivals=3)}
_PASSES_PER_STAGE = 100  # added to each attack's own, so that the short ones move the progress bar too

_PHOTOGRAPHS_PROBED = 8
_THUMBNAILS_PROBED = 32
_PROBE = PGD(steps=10, early_stop=True)
_BY_CHANCE = 2  # images: a difference that is no sign of masking
_SUSPECT_BROKEN_SHARE = 0.02  # of all images, broken only without gradients
_SUSPECT_UNBROKEN_SHARE = 0.1  # of those probed, left right with no limit on the change


@dataclass
class EnsembleResult:
    """What has become of each image [N] so far."""

    right: Tensor
    broken: Tensor
    untested: Tensor
    gradients: bool = True  # the model gives some
    masked_gradients: bool = False  # it gives none, or they mislead
    is_briefly_searched: bool = False  # from here on, running out of time leaves no image untested
    cut_short: bool = False  # but it did run out, so those alive have not had the whole search
    stages: list[dict[str, Any]] = field(default_factory=list)
    lost_to_rounding: int = 0
    broken_without_gradients: dict[str, Tensor] = field(default_factory=dict)  # by the attack's title
    on_standing: Callable[[int], None] = lambda count: None  # hears how many images may still be robust
    _failures_in_stage: int = 0

    @classmethod
    def of(cls, right: Tensor) -> "EnsembleResult":
        return cls(right, torch.zeros_like(right), torch.zeros_like(right))

    @property
    def alive(self) -> Tensor:
        return self.right & ~self.broken & ~self.untested

    @property
    def robust(self) -> Rate:
        return rate(int(self.alive.sum()), len(self.right))

    @property
    def goes_on(self) -> bool:
        return bool(self.alive.any()) and not self.cut_short

    def attack(
        self,
        model: Classifier,
        stages: Stages,
        samples: Samples,
        threat: LpBall,
        ctx: Context,
        sink: driver.FailureSink | None = None,
        among: Tensor | None = None,
    ) -> None:
        """Run each stage on the images that are still alive, or those `among` them, and note what it does."""
        costs = [attack.passes(samples.shape) + _PASSES_PER_STAGE for attack in stages.values()]
        for number, (name, attack) in enumerate(stages.items()):
            places = (self.alive if among is None else self.alive & among).nonzero()[:, 0]
            span = sum(costs[:number]) / sum(costs), sum(costs[: number + 1]) / sum(costs)
            own = ctx.phase(*span, f"{ctx.stage}: {name} on {plural(len(places), 'image')}").child(name)
            named = None if sink is None else sink.under(name)
            outcome = driver.generate(model, attack, samples.take(places), threat, own, named, known_right=True)
            self.note(name, places, outcome, int(outcome.finished.sum()) * attack.passes(samples.shape), ctx)
            if not attack.needs_gradients:
                broken = self.broken_without_gradients.setdefault(attack.title, torch.zeros_like(self.right))
                broken[places[outcome.broken]] = True

    def note(self, stage: str, places: Tensor, outcome: Outcome, passes: float, ctx: Context) -> None:
        """Take in what a stage did to the images at `places`. `passes` counts each of its searches to the end."""
        self.broken[places[outcome.broken]] = True
        unfinished = places[~outcome.finished & ~outcome.broken]
        if len(unfinished) and self.is_briefly_searched and ctx.is_out_of_time:
            self.cut_short = True
        else:
            self.untested[unfinished] = True
        self.lost_to_rounding += outcome.lost_to_rounding
        counts = {"attacked": len(places), "broke": int(outcome.broken.sum()), "passes": round(passes)}
        self.stages.append({"attack": stage, **counts, **self.robust})
        self._failures_in_stage = 0
        self.tell_standing()

    def tell_standing(self, new_failures: int = 0) -> None:
        """Say how the figure stands, with the failures of a stage that is still going."""
        self._failures_in_stage += new_failures
        self.on_standing(int((self.right & ~self.broken).sum()) - self._failures_in_stage)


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
    for title, broken in result.broken_without_gradients.items():
        broke = int(broken.sum())
        if broke >= max(_BY_CHANCE + 1, _SUSPECT_BROKEN_SHARE * len(samples)):
            yield f"{title}, which uses no gradients, broke {broke:,} images that the gradient attacks could not"
    if threat.eps == 0 or not result.alive.any():  # with none left, no failure can have been missed
        return
    count = _THUMBNAILS_PROBED if is_small(samples.shape) else _PHOTOGRAPHS_PROBED
    few, _ = samples.take(result.right).split(count, ctx.rng("masking"))
    whole = threat.diameter(samples.shape)

    def survivors(eps: float) -> int:
        ball = threat.with_eps(min(whole, eps))
        return driver.generate(model, _PROBE, few, ball, ctx, known_right=True).survived["count"]

    half = survivors(threat.eps / 2)
    once = survivors(threat.eps)
    twice = survivors(2 * threat.eps)
    unlimited = survivors(whole)
    guessed_right = len(few) / len(model.info.classes)
    if unlimited > max(_BY_CHANCE, guessed_right, _SUSPECT_UNBROKEN_SHARE * len(few)):
        flat = ", so the raw curve is flat" if unlimited >= half else ""
        yield f"with no limit on the change, PGD still left {unlimited} of {len(few)} sampled images correct{flat}"
    elif once > half + _BY_CHANCE or twice > once + _BY_CHANCE:
        yield f"PGD's raw curve rises: {half}, {once} and {twice} of {len(few)} at half, once and twice the budget"
