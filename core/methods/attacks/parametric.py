"""What the attacks share that search the parameters of a change, and leave its rendering to the driver."""

from collections.abc import Iterator

import torch
from torch import Tensor

from faultlens.core.engine import Classifier, Context, Samples, Threat
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.kinds.generators import BatchSearch, Candidates
from faultlens.core.engine.kinds.goal import Goal, worth_keeping
from faultlens.core.engine.losses import firmly_wrong

# How good a try is. A wrong answer that is not the target is still a failure, and a firm one can be stored.
_UNTRIED, _RIGHT, _WRONG, _FIRMLY_WRONG, _MET = range(5)


class ParametricAttack(BatchSearch):
    """Subclass it, and implement `threat_for`, which returns a `ParametricThreat`, and `search`."""

    takes_budget = False

    def search(self, model: Classifier, x: Tensor, y: Tensor, threat: Threat, ctx: Context) -> Tensor:
        """Return the parameters [N, P] of one change for each image. The arguments are those of `Attack.perturb`."""
        raise NotImplementedError

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        return self._each_batch(model, seeds, ctx, lambda tuned, x, y, own: self.search(tuned, x, y, threat, own))


class BestTries:
    """Keeps each image's first best try, and the `rows` of the batch that are worth trying again."""

    def __init__(self, y: Tensor, goal: Goal, width: int) -> None:
        self._y = y
        self._goal = goal
        self._grades = torch.full_like(y, _UNTRIED)
        self.parameters = torch.zeros(len(y), width, device=y.device)
        self.rows = torch.arange(len(y), device=y.device)

    def offer(self, parameters: Tensor, logits: Tensor) -> None:
        """Take note of a try on each of `rows`, which may then become fewer."""
        rows = self.rows
        y = self._y[rows]
        grades = torch.full_like(y, _RIGHT)
        grades.masked_fill_(predicted(logits) != y, _WRONG)
        grades.masked_fill_(firmly_wrong(logits, y), _FIRMLY_WRONG)
        grades.masked_fill_(self._goal[rows].met(logits), _MET)
        better = grades > self._grades[rows]
        self.parameters[rows] = torch.where(better[:, None], parameters, self.parameters[rows])
        self._grades[rows] = torch.maximum(grades, self._grades[rows])
        going_on = worth_keeping(self._grades[rows] == _MET)
        if going_on is not None:
            self.rows = rows[going_on]

    @property
    def broken(self) -> Tensor:
        return self._grades >= _WRONG

    @property
    def all_met(self) -> bool:
        return len(self.rows) == 0
