"""Projected gradient descent."""

from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, option
from faultlens.core.base.presets import ROBOT_EPS, PaperSettings, paper_settings
from faultlens.core.engine import Attack, Classifier, Context, LpBall, register
from faultlens.core.engine.balls import CentredBall
from faultlens.core.engine.kinds.goal import Goal, worth_keeping
from faultlens.core.engine.losses import Model
from faultlens.core.engine.pixels import keep_where, per_image
from faultlens.core.engine.speed.mixed import BLUR, UNSUITED, Mixed, gains_from_16_bits, in_mixed_precision
from faultlens.core.engine.transfers import may_wait

_SCOUTING = (1.0, 1.0, 0.5, 0.25)  # step lengths, in units of the budget
_WORTH_SCOUTING = 20  # steps
_WORTH_MIXING = 20  # steps
_SCOUTING_ATTEMPT = -1  # it comes before those that `restarts` counts
_COVTESTING = (  # the family of data, the budget, a step's length and the number of steps
    ("mnist", 0.3, 0.03, 20),
    ("svhn", 8 / 255, 0.01, 30),
    ("cifar10", 8 / 255, 2 / 255, 30),
)


@register
class PGD(Attack):
    """Many small gradient steps within a fixed budget, from a random start. The standard test of robustness.

    It returns the last misclassified iterate, or the last one if none was. RobOT's pools keep the last iterate
    whatever it is, which would lose the failures that a later step undoes. With `early_stop`, a long attack first
    takes four long steps, which settle most easy images at once. The others still get the whole attack.

    A search in 16 bits is checked in 32, and done again in 32 for each image that rounding may have saved.
    """

    name = "pgd"
    title = "PGD"
    paper = "Madry et al., Towards Deep Learning Models Resistant to Adversarial Attacks"
    steps: int = option(40, low=1, help="Gradient steps per image.")
    reach: float = option(
        2.5, low=0.01, title="Total step length", help="Length of all steps together, in units of the budget."
    )
    restarts: int = option(1, low=1, help="Tries per image, each from a new random start.")
    random_start: bool = option(True, help="Start from a random point of the ball. Without it, this is BIM.")
    early_stop: bool = option(False, help="Leave an image as soon as it is broken: faster, with milder cases.")
    mixed: bool | None = option(
        None,
        title="Mixed precision",
        help="Search in 16 bits, and close calls again in 32. Auto: on large models, if the chip has them.",
    )

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        robot = [paper_settings("robot", family, eps, steps=10, reach=10 / 6) for family, eps in ROBOT_EPS.items()]
        covtesting = [
            paper_settings("covtesting", family, eps, steps=steps, reach=steps * length / eps)
            for family, eps, length, steps in _COVTESTING
        ]
        return robot + covtesting

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps * self.restarts

    def searched(self, model: Classifier, x: Tensor, ctx: Context) -> Classifier:
        tuned = super().searched(model, x, ctx)
        pays = self.steps >= _WORTH_MIXING and gains_from_16_bits(tuned)
        if not (pays if self.mixed is None else self.mixed):
            return tuned
        if ctx.resources and ctx.resources.data.shape == x.shape[1:]:
            x = ctx.resources.data.test.first(ctx.device)  # a resumed run has other seeds left, but must choose alike
        mixed = in_mixed_precision(tuned, x)
        ctx.warn(Caveat(Code.SEARCH_NOTE, UNSUITED), when=mixed is None and self.mixed is True)
        return mixed or tuned

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        every = torch.arange(len(x), device=x.device)
        if not isinstance(model, Mixed):
            return self._search(model, x, every, goal, threat, ctx)

        images = self._search(model.roughly, x, every, replace(goal, blur=BLUR), threat, ctx)
        logits = model.logits(images)
        lead = goal.lead(logits)
        left = every[~goal.met(logits)]
        if len(left):
            cost = model.cost_of_rounding(images[left], goal[left].gradient, threat, ctx)
            left = left[~(lead[left] + cost < 0)]  # NaN is in doubt too
        if len(left):
            again = self._search(model, x, left, goal, threat, ctx)[left]
            worse = goal[left].lead(model.logits(again)) < lead[left]
            images[left] = torch.where(per_image(worse), images[left], again)
        return images

    def _search(self, model: Model, x: Tensor, left: Tensor, goal: Goal, threat: LpBall, ctx: Context) -> Tensor:
        """Return the batch `x` with the rows `left` attacked."""
        ball = CentredBall.around(x, threat)
        best = x.clone()
        broken = torch.zeros_like(goal.classes, dtype=torch.bool)
        scouts = self.early_stop and self.steps >= _WORTH_SCOUTING
        for attempt in range(_SCOUTING_ATTEMPT if scouts else 0, self.restarts):
            start, lengths = self._plan(attempt, x, threat, ctx)
            images, found, firm = self._climb(model, start[left], ball[left], goal[left], lengths, ctx)
            best[left] = torch.where(per_image(found | ~broken[left]), images, best[left])
            broken[left] |= found
            if attempt == self.restarts - 1:
                break
            left = left[~firm]
            if len(left) == 0:
                break
        return best

    def _plan(self, attempt: int, x: Tensor, threat: LpBall, ctx: Context) -> tuple[Tensor, tuple[float, ...]]:
        """Return where an attempt starts, and the length of each of its steps in units of the budget."""
        if attempt == _SCOUTING_ATTEMPT:
            return x, _SCOUTING
        start = threat.random_start(x, ctx.child(attempt)) if self.random_start else x
        return start, (self.reach / self.steps,) * self.steps

    def _climb(
        self,
        model: Model,
        current: Tensor,
        ball: CentredBall,
        goal: Goal,
        lengths: tuple[float, ...],
        ctx: Context,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each image's result, whether it is misclassified, and whether firmly so."""
        # For the whole batch. An image that is left early was firmly misclassified.
        result = current.clone()
        all_firm = torch.ones_like(goal.classes, dtype=torch.bool)
        # For the images that are still being worked on.
        active = torch.arange(len(current), device=current.device)
        best = current.clone()
        found = torch.zeros_like(all_firm)
        firm = found

        for step, length in enumerate(lengths):
            ctx.check()
            logits, gradient = goal.gradient(model, current, ctx)
            found, firm = self._keep_best(best, current, logits, goal, found, firm)
            current = ball.step(current, gradient, length * ball.threat.eps)

            going = worth_keeping(firm) if self.early_stop and may_wait(current.device, step) else None
            if going is None:
                continue
            result[active] = best
            active, current, best, found, firm = (rows[going] for rows in (active, current, best, found, firm))
            ball = ball[going]
            goal = goal[going]
            if len(going) == 0:
                break
        if len(active):
            ctx.check()
            with torch.no_grad():
                found, firm = self._keep_best(best, current, model(current), goal, found, firm)

        result[active] = best
        all_firm[active] = firm
        return result, all_firm.index_put((active,), found), all_firm

    def _keep_best(
        self, best: Tensor, current: Tensor, logits: Tensor, goal: Goal, found: Tensor, firm: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Write `current` into `best` where it is no worse, and return `found` and `firm` brought up to date."""
        wrong = ~(goal.lead(logits) < 0)  # a tie or NaN may be a failure too
        met = goal.met(logits)
        no_worse = (wrong | ~found) & ~firm
        if not self.early_stop:
            no_worse = no_worse | met
        keep_where(no_worse, best, current)
        return found | wrong, firm | met
