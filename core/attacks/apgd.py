"""Auto-PGD."""

from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.engine.balls import (
    CentredBall,
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.losses import input_gradient, tolerance
from faultlens.core.engine.methods.goal import Goal, worth_keeping
from faultlens.core.engine.methods.kinds import Attack
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import keep_where, per_image
from faultlens.core.engine.runtime.context import Context


def checkpoints(steps: int) -> list[int]:
    """Return the steps after which the step size may halve: gaps of 22%, shrinking by 3% to a floor of 6%."""
    found, gap = [0], max(1, int(0.22 * steps))
    while found[-1] + gap < steps:
        found.append(found[-1] + gap)
        gap = max(gap - max(1, int(0.03 * steps)), int(0.06 * steps), 1)
    return found[1:]


def targeted_loss(logits: Tensor, y: Tensor, rival: Tensor, scaled: bool) -> Tensor:
    """Return the rival's lead over the true class; if `scaled` and there are four classes, as the DLR loss."""
    lead = (logits.gather(1, rival[:, None]) - logits.gather(1, y[:, None]))[:, 0]
    if not scaled or logits.shape[1] < 4:
        return lead
    top = logits.topk(4).values
    return lead / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


@register
class APGD(Attack):
    """PGD that tunes its own step size, within a fixed budget. The strongest single attack here.

    The `ce` loss is climbed as log-odds, which has the same gradient direction and does not round to zero.
    """

    name, title, paper = "apgd", "APGD", "Croce and Hein, Reliable Evaluation of Adversarial Robustness"
    variant_titles: ClassVar = {"apgd-ce": "APGD-CE", "apgd-margin": "APGD-margin", "apgd-t": "APGD-T"}
    steps: int = option(100, low=1, help="Gradient steps per image, and per rival class.")
    loss: str = option(
        "ce",
        choices=("ce", "dlr", "margin"),
        help="Cross-entropy; or DLR or the plain margin, against each rival in turn.",
    )
    rivals: int = option(9, low=1, help="For dlr and margin: how many of the likeliest wrong classes to try.")

    def passes(self, shape: tuple[int, ...]) -> float:
        return self.steps * (1 if self.loss == "ce" or self.target is not None else self.rivals)

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        if self.loss == "ce" or goal.towards:
            return self._climb(model, x, threat.random_start(x, ctx), goal, None, threat, ctx)[0]
        count = min(self.rivals, len(model.info.classes) - 1)
        rivals = model.logits(x).scatter(1, y[:, None], -torch.inf).topk(count).indices
        result, left = x.clone(), torch.arange(len(x), device=x.device)
        for rank in range(count):
            start = threat.random_start(x, ctx.child(rank))[left]
            result[left], met = self._climb(model, x[left], start, goal[left], rivals[left, rank], threat, ctx)
            if len(left := left[~met]) == 0:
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
            return goal.loss(logits) if rival is None else targeted_loss(logits, y, rival, self.loss == "dlr")

        result, met = start.clone(), torch.ones(len(x), dtype=torch.bool, device=x.device)
        lowest, marks = torch.full((len(x),), -torch.inf, device=x.device), [0, *checkpoints(self.steps)]
        # Everything with a row for each image that is still being worked on.
        s = {
            "row": torch.arange(len(x), device=x.device), "now": start, "before": start, "best": start,
            "closest": start, "best gradient": torch.zeros_like(x), "best loss": lowest, "last loss": lowest,
            "marked loss": lowest, "lead": lowest, "size": torch.full_like(lowest, 2 * threat.eps),
            "rises": torch.zeros_like(lowest), "halved": met.clone(), "done": ~met,
        }  # fmt: skip
        s |= {name: s[name].clone() for name in ("best", "closest")}  # these are written in place
        ball = CentredBall.around(x, threat)
        for step in range(self.steps + 1):
            ctx.check()
            logits, gradient = input_gradient(model, s["now"], goal.classes, ctx, loss)
            value, lead = loss(logits, goal.classes), goal.lead(logits)
            keep_where((lead > s["lead"]) & ~s["done"], s["closest"], s["now"])
            keep_where(better := value > s["best loss"], s["best"], s["now"])
            keep_where(better, s["best gradient"], gradient)
            s["rises"] = s["rises"] + (value > s["last loss"]) * (step > 0)
            s["best loss"], s["last loss"] = torch.fmax(value, s["best loss"]), value
            s["lead"] = torch.fmax(lead, s["lead"])
            if step in marks[1:]:
                gradient = _halve_where_stuck(s, gradient, step - marks[marks.index(step) - 1])
            ahead = ball.project_(s["now"].addcmul(per_image(s["size"]), threat.direction(gradient)))
            if step:  # three quarters of this step, and a quarter of the last
                ahead = ball.project_(ahead.mul_(0.75).add_(s["now"], alpha=0.5).sub_(s["before"], alpha=0.25))
            s["before"], s["now"] = s["now"], ahead
            s["done"] = s["done"] | (lead > tolerance(logits))
            if (going := worth_keeping(s["done"])) is not None:
                result[s["row"]] = s["closest"]
                s, goal, ball = {name: rows[going] for name, rows in s.items()}, goal[going], ball[going]
                rival = None if rival is None else rival[going]
                if len(going) == 0:
                    break
        result[s["row"]], met[s["row"]] = s["closest"], s["done"]
        return result, met


def _halve_where_stuck(s: dict[str, Tensor], gradient: Tensor, steps: int) -> Tensor:
    """At a checkpoint, halve the step and go back to the best point where the loss has stopped rising."""
    stuck = (s["rises"] <= 0.75 * steps) | (~s["halved"] & (s["best loss"] <= s["marked loss"]))
    s["size"], s["now"] = s["size"] / (1 + stuck), torch.where(per_image(stuck), s["best"], s["now"])
    s["halved"], s["marked loss"], s["rises"] = stuck, s["best loss"], torch.zeros_like(s["rises"])
    return torch.where(per_image(stuck), s["best gradient"], gradient)
