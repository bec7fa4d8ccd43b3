"""RobOT's fuzzer."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.base.presets import PaperSettings, paper_settings
from faultlens.core.engine import Batch, Classifier, Context, LpBall, register
from faultlens.core.engine.balls import L2Ball, RelativeL2Ball
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.engine.transfers import random_on
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.fuzzers.fol_objective import FOLObjective
from faultlens.core.methods.fuzzers.fuzzer import (
    RELATIVE_BOUND,
    UNGUIDED_KEEP_SHARE,
    Campaign,
    Fuzzer,
    Mutants,
    QueueEntry,
    steps_label,
)

_L2 = L2Ball(1.0)
_SHORTEST_JITTER = 0.5  # a step's length is scaled by a random factor, from this to 1 more
_ITERATIONS_UNTIL_DRY = 15  # by when most queues are empty
_PASSES_PER_STEP = 3

Queue = deque[tuple[QueueEntry, Tensor]]  # each entry with the objective's gradient there


class _FOLCampaign(Campaign):
    def __init__(self, model: Classifier, weight: float, x: Tensor, threat: LpBall, ctx: Context) -> None:
        super().__init__(model, NC(), x, threat, ctx)
        self.objective = FOLObjective(tuned_copy(model, x), weight)


@register
class FOLFuzz(Fuzzer):
    """Restarts towards the runner-up classes and a higher FOL, and keeps the mutants that set a new FOL record.

    Distance is measured from the original seed. A step is never shorter than `least_step`: on a confident model the
    paper's steps are too short to change an 8-bit pixel.
    """

    name = "fol-fuzz"
    title = "FOL-Fuzz"
    paper = "Wang et al., RobOT, algorithm 3"
    usual_iterations = 50
    classes: int = option(5, low=2, help="The likeliest classes that the objective uses.")
    weight: float = option(1.0, low=0, title="Weight of FOL", help="The weight of FOL in the objective.")
    steps: int = option(3, low=1, help="Gradient steps from each queue entry.")
    rate: float = option(0.1, low=0, title="Step size", help="The step, as a multiple of the gradient.")
    least_step: float = option(0.3, low=0, help="The shortest step, in L2. The paper has none.")
    least_gradient: float = option(0.0, low=0, help="Leave seeds whose FOL is no higher. RobOT's code has 0.001.")
    converged: float = option(1e-18, low=0, help="A mutant is also kept if its FOL is below this.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        return [paper_settings("robot", least_step=0.0, least_gradient=1e-3)]

    @property
    def own_threat(self) -> LpBall:
        return RelativeL2Ball(RELATIVE_BOUND)

    def passes(self, shape: tuple[int, ...]) -> float:
        iterations = min(self.iterations or _ITERATIONS_UNTIL_DRY, _ITERATIONS_UNTIL_DRY)
        return _PASSES_PER_STEP * (self.steps + 1) * iterations

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        return _FOLCampaign(model, self.weight if self.guided else 0.0, x, threat, ctx)

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        assert isinstance(campaign, _FOLCampaign)
        rng = ctx.rng("steps")
        logits = campaign.objective.model.logits(seeds.x)
        classes = logits.topk(min(self.classes, logits.shape[1])).indices
        _, fol, gradient = campaign.objective(seeds.x, classes, ctx)
        best_fol = torch.zeros_like(fol)
        queues: list[Queue] = [deque() for _ in seeds.ids]
        for row in (fol > self.least_gradient).nonzero()[:, 0].tolist():
            queues[row].append((QueueEntry(seeds.x[row]), gradient[row]))

        while active := [row for row, queue in enumerate(queues) if queue]:
            parents, gradient = _take_next(queues, active)
            rows = torch.tensor(active, device=ctx.device)
            origins = seeds.x[rows]
            x = torch.stack([parent.image for parent in parents])
            found = []
            for step in range(1, self.steps + 1):
                jitter, coin = random_on(ctx.device, torch.rand, (2, len(rows)), rng)
                length = (self.rate * _L2.size(gradient)).clamp_min(self.least_step) * (_SHORTEST_JITTER + jitter)
                x = campaign.confine(x + per_image(length) * _L2.direction(gradient), origins)
                logits, fol, gradient = campaign.objective(x, classes[rows], ctx)

                inside = campaign.threat.contains(x, origins)
                is_record = fol > best_fol[rows]
                best_fol[rows] = torch.where(inside & is_record, fol, best_fol[rows])
                promising = is_record | (fol < self.converged) if self.guided else coin < UNGUIDED_KEEP_SHARE
                label = steps_label(step, "FOL")
                chains = [(*parent.chain, label) for parent in parents]
                for place in (inside & promising).nonzero()[:, 0].tolist():
                    queues[active[place]].append((QueueEntry(x[place], chains[place]), gradient[place]))

                wrong = predicted(logits) != seeds.y[rows]
                found.append(Mutants(rows, x, inside & wrong, chains.__getitem__, inside))
            _, hits = campaign.observe(x, ctx)
            campaign.tracker.add(hits)
            yield found


def _take_next(queues: list[Queue], rows: list[int]) -> tuple[list[QueueEntry], Tensor]:
    """Take the first entry from each of these queues. Return the entries, and their gradients as one batch."""
    entries = []
    gradients = []
    for row in rows:
        entry, gradient = queues[row].popleft()
        entries.append(entry)
        gradients.append(gradient)
    return entries, torch.stack(gradients)
