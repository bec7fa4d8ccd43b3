"""Auto-PGD."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Attack, Classifier, Context, LpBall, register
from faultlens.core.engine.balls import CentredBall
from faultlens.core.engine.kinds.goal import Goal, worth_keeping
from faultlens.core.engine.losses import input_gradient, rival_logits, tolerance
from faultlens.core.engine.pixels import keep_where, per_image
from faultlens.core.engine.transfers import may_wait

# The gaps between checkpoints, as shares of all steps.
_FIRST_GAP = 0.22
_GAP_SHRINKS_BY = 0.03
_SHORTEST_GAP = 0.06
_ENOUGH_RISES = 0.75  # of the steps since the last checkpoint
_MOMENTUM = 0.25
_DLR_CLASSES = 4


def checkpoints(steps: int) -> list[int]:
    """Return the steps after which the step size may halve. The gaps between them shrink, down to a floor."""
    shrink = max(1, int(_GAP_SHRINKS_BY * steps))
    shortest = max(1, int(_SHORTEST_GAP * steps))
    gap = max(1, int(_FIRST_GAP * steps))
    found = []
    step = gap
    while step < steps:
        found.append(step)
        gap = max(gap - shrink, shortest)
        step += gap
    return found


def targeted_loss(logits: Tensor, y: Tensor, rival: Tensor, scaled: bool) -> Tensor:
    """Return the rival's lead over the true class; if `scaled` and there are four classes, as the DLR loss."""
    lead = (logits.gather(1, rival[:, None]) - logits.gather(1, y[:, None]))[:, 0]
    if not scaled or logits.shape[1] < _DLR_CLASSES:
        return lead
    top = logits.topk(_DLR_CLASSES).values
    return lead / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


@dataclass
class _Search:
    """The state of one climb. Each field has a row for each image that is still being worked on."""

    row: Tensor  # in the batch that the climb began with
    current: Tensor
    previous: Tensor
    step_size: Tensor
    best: Tensor  # the iterate with the highest loss
    best_gradient: Tensor
    best_loss: Tensor
    last_loss: Tensor
    closest: Tensor  # the iterate that came closest to the goal
    closest_lead: Tensor
    done: Tensor
    checkpoint_loss: Tensor  # the best loss at the last checkpoint
    halved: Tensor  # at the last checkpoint
    rises: Tensor  # steps that raised the loss since then

    @classmethod
    def starting_at(cls, start: Tensor, x: Tensor, eps: float) -> "_Search":
        lowest = torch.full((len(x),), -torch.inf, device=x.device)
        return cls(
            row=torch.arange(len(x), device=x.device),
            current=start,
            previous=start,
            step_size=torch.full_like(lowest, 2 * eps),
            best=start.clone(),
            best_gradient=torch.zeros_like(x),
            best_loss=lowest,
            last_loss=lowest,
            closest=start.clone(),
            closest_lead=lowest,
            done=torch.zeros_like(lowest, dtype=torch.bool),
            checkpoint_loss=lowest,
            halved=torch.ones_like(lowest, dtype=torch.bool),
            rises=torch.zeros_like(lowest),
        )

    def __getitem__(self, rows: Tensor) -> "_Search":
        return _Search(**{name: values[rows] for name, values in vars(self).items()})

    def note(self, loss: Tensor, lead: Tensor, gradient: Tensor, first: bool) -> None:
        """Take in what the model makes of the current iterate."""
        keep_where((lead > self.closest_lead) & ~self.done, self.closest, self.current)
        self.closest_lead = torch.fmax(lead, self.closest_lead)
        better = loss > self.best_loss
        keep_where(better, self.best, self.current)
        keep_where(better, self.best_gradient, gradient)
        self.best_loss = torch.fmax(loss, self.best_loss)
        if not first:
            self.rises = self.rises + (loss > self.last_loss)
        self.last_loss = loss

    def halve_where_stuck(self, gradient: Tensor, steps: int) -> Tensor:
        """Where the last `steps` raised the loss too little, halve the step and go back to the best point.

        Return the gradient at the points to go on from.
        """
        too_few_rises = self.rises <= _ENOUGH_RISES * steps
        no_gain = ~self.halved & (self.best_loss <= self.checkpoint_loss)
        stuck = too_few_rises | no_gain
        self.step_size = torch.where(stuck, self.step_size / 2, self.step_size)
        self.current = torch.where(per_image(stuck), self.best, self.current)
        self.halved = stuck
        self.checkpoint_loss = self.best_loss
        self.rises = torch.zeros_like(self.rises)
        return torch.where(per_image(stuck), self.best_gradient, gradient)

    def advance(self, gradient: Tensor, ball: CentredBall, first: bool) -> None:
        direction = ball.threat.direction(gradient)
        ahead = ball.project_(self.current.addcmul(per_image(self.step_size), direction))
        if not first:
            # current + (1 - m)·(ahead - current) + m·(current - previous), in place
            ahead.mul_(1 - _MOMENTUM).add_(self.current, alpha=2 * _MOMENTUM).sub_(self.previous, alpha=_MOMENTUM)
            ahead = ball.project_(ahead)
        self.previous = self.current
        self.current = ahead


@register
class APGD(Attack):
    """PGD that tunes its own step size, within a fixed budget. The strongest single attack here.

    The `ce` loss is climbed as log-odds, which has the same gradient direction and does not round to zero.
    """

    name = "apgd"
    title = "APGD"
    paper = "Croce and Hein, Reliable Evaluation of Adversarial Robustness"
    variant_titles: ClassVar = {"apgd-ce": "APGD-CE", "apgd-margin": "APGD-margin", "apgd-t": "APGD-T"}
    steps: int = option(100, low=1, help="Gradient steps per image, and per rival class.")
    loss: str = option(
        "ce",
        choices=("ce", "dlr", "margin"),
        help="Cross-entropy; or DLR or the plain margin, against each rival in turn.",
    )
    rivals: int = option(9, low=1, help="For dlr and margin: how many of the likeliest wrong classes to try.")

    def passes(self, shape: tuple[int, ...]) -> float:
        if self.loss == "ce" or self.target is not None:
            return self.steps
        return self.steps * self.rivals

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        if self.loss == "ce" or goal.towards:
            result, _ = self._climb(model, x, threat.random_start(x, ctx), goal, None, threat, ctx)
            return result
        count = min(self.rivals, len(model.info.classes) - 1)
        rivals = rival_logits(model.logits(x), y).topk(count).indices
        result = x.clone()
        left = torch.arange(len(x), device=x.device)
        for rank in range(count):
            start = threat.random_start(x, ctx.child(rank))[left]
            result[left], met = self._climb(model, x[left], start, goal[left], rivals[left, rank], threat, ctx)
            left = left[~met]
            if len(left) == 0:
                break
        return result

    def _climb(
        self,
        model: Classifier,
        x: Tensor,
        start: Tensor,
        goal: Goal,
        rival: Tensor | None,
        threat: LpBall,
        ctx: Context,
    ) -> tuple[Tensor, Tensor]:
        """Return each image's iterate that came closest to the goal, and whether it met it."""

        def loss(logits: Tensor, y: Tensor) -> Tensor:
            if rival is None:
                return goal.loss(logits)
            return targeted_loss(logits, y, rival, scaled=self.loss == "dlr")

        result = start.clone()
        met = torch.ones(len(x), dtype=torch.bool, device=x.device)
        gap_before = {step: step - earlier for earlier, step in pairwise([0, *checkpoints(self.steps)])}
        search = _Search.starting_at(start, x, threat.eps)
        ball = CentredBall.around(x, threat)
        for step in range(self.steps + 1):
            ctx.check()
            logits, gradient = input_gradient(model, search.current, goal.classes, ctx, loss)
            lead = goal.lead(logits)
            search.note(loss(logits, goal.classes), lead, gradient, first=step == 0)
            if step in gap_before:
                gradient = search.halve_where_stuck(gradient, gap_before[step])
            search.advance(gradient, ball, first=step == 0)
            search.done = search.done | (lead > tolerance(logits))

            going = worth_keeping(search.done) if may_wait(x.device, step) else None
            if going is None:
                continue
            result[search.row] = search.closest
            search = search[going]
            goal = goal[going]
            ball = ball[going]
            if rival is not None:
                rival = rival[going]
            if len(going) == 0:
                break
        result[search.row] = search.closest
        met[search.row] = search.done
        return result, met
