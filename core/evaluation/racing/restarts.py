"""Restarts the lead of chosen rivals on chosen images, and proposes for each image the first failure among them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.engine import Batch, Classifier, Context, Generator, LpBall, Samples, Threat
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.engine.kinds.goal import worth_keeping
from faultlens.core.engine.losses import input_gradient, lead_of, log_odds, margin, rival_logits, tolerance
from faultlens.core.engine.pixels import keep_where
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.evaluation.racing.initialisations import Initialisation, Position

METHOD = "race"  # what its cases are filed under
_NAMED_RIVALS = 9
_ANY_RIVAL = -1
_PASSES_WITHOUT_GRADIENT = 0.45
_SLACK = 1 + 1e-5  # for the rounding of a projection


def rivals_raced(model: Classifier) -> int:
    """Return an image's pairs: one for each likely wrong class, and if there are more classes, one for any of them."""
    return min(len(model.info.classes) - 1, _NAMED_RIVALS + 1)


def passes_of_climb(steps: int) -> float:
    return steps + _PASSES_WITHOUT_GRADIENT


class Restarts(Generator):
    """One climb for each of an image's `ranks`, which count its rivals from the likeliest. A rank may be repeated.

    All of an image's climbs are made, whatever the others find, so the batch size changes nothing.
    """

    def __init__(self, initialisation: Initialisation, steps: int, ranks: dict[str, list[int]]) -> None:
        self._style = initialisation
        self._steps = steps
        self._ranks = ranks  # by the image's id
        self.leads: dict[str, list[float]] = {}  # the best that each of its climbs reached

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        assert isinstance(threat, LpBall)
        tuned = tuned_copy(model, seeds.first(ctx.device))
        for batch in seeds.batches(ctx.batch_size, ctx.device):
            proposed = batch.x.clone()
            try:
                self._search(tuned, batch, proposed, threat, ctx)
            except BudgetSpent:  # what its earlier climbs found still counts
                yield Candidates(proposed, batch, METHOD, last=False)
                raise
            yield Candidates(proposed, batch, METHOD)

    def _search(self, model: Classifier, batch: Batch, proposed: Tensor, threat: LpBall, ctx: Context) -> None:
        """Write the failures that the batch's climbs find into `proposed`."""
        rivals = _rivals(model, batch)
        climbs = [
            (place, rank, f"{image}/{number}")
            for place, image in enumerate(batch.ids)
            for number, rank in enumerate(self._ranks[image])
        ]
        firmness: dict[int, bool] = {}  # of what is proposed, by the image's place
        for first in range(0, len(climbs), ctx.batch_size):
            places, ranks, streams = zip(*climbs[first : first + ctx.batch_size], strict=True)
            rows, columns = torch.tensor([places, ranks]).to(ctx.device)
            own = ctx.for_images(streams)
            found = self._climb(model, batch.x[rows], batch.y[rows], rivals[rows, columns], threat, own)
            leads, margins, firm = torch.stack([found.lead, found.margin, found.firm.float()]).tolist()
            chosen = {}
            for row, place in enumerate(places):
                self.leads.setdefault(batch.ids[place], []).append(leads[row])
                is_better = place not in firmness or (firm[row] and not firmness[place])
                if margins[row] >= 0 and is_better:
                    firmness[place] = bool(firm[row])
                    chosen[place] = row
            if chosen:
                to, source = torch.tensor([list(chosen), list(chosen.values())]).to(ctx.device)
                proposed[to] = found.images[source]

    def _climb(self, model: Classifier, x: Tensor, y: Tensor, rival: Tensor, threat: LpBall, ctx: Context) -> "_Best":
        result = _Best.before_climbing(x)
        best = _Best.before_climbing(x)
        active = torch.arange(len(x), device=x.device)
        images = self._style.start(x, threat, ctx)
        memory = torch.zeros_like(x)
        limit = _SLACK * threat.eps
        loss = _lead_of_any if len(model.info.classes) > _NAMED_RIVALS + 1 else lead_of
        for step in range(self._steps):
            ctx.check()
            logits, gradient = input_gradient(model, images, y, ctx, partial(loss, rival=rival))
            lead = loss(logits, y, rival)
            inside = None if step >= self._style.approach * self._steps else threat.size(images - x) <= limit
            wrong = best.note(images, logits, y, lead, inside)
            now = Position(x, images, lead, gradient, wrong, memory)
            images, memory = self._style.advance(now, threat, step, self._steps)

            # Asking who is done waits for the device, so it is asked ever more rarely.
            going = worth_keeping(best.firm) if step.bit_count() == 1 else None
            if going is None:
                continue
            result[active] = best
            if len(going) == 0:
                return result
            best = best[going]
            active, x, y, rival, images, memory = (rows[going] for rows in (active, x, y, rival, images, memory))
        logits = model.logits(images)
        best.note(images, logits, y, loss(logits, y, rival))
        result[active] = best
        return result


@dataclass
class _Best:
    """What each climb has reached within the ball, up to its first firm failure."""

    images: Tensor
    margin: Tensor  # of any wrong class, on those images
    lead: Tensor  # of the climb's own rival, on any
    firm: Tensor

    @classmethod
    def before_climbing(cls, x: Tensor) -> "_Best":
        lowest = torch.full((len(x),), -torch.inf, device=x.device)
        return cls(x.clone(), lowest, lowest.clone(), torch.zeros_like(lowest, dtype=torch.bool))

    def __getitem__(self, rows: Tensor) -> "_Best":
        return _Best(**{name: values[rows] for name, values in vars(self).items()})

    def __setitem__(self, rows: Tensor, other: "_Best") -> None:
        for name, values in vars(self).items():
            values[rows] = getattr(other, name)

    def note(self, images: Tensor, logits: Tensor, y: Tensor, lead: Tensor, inside: Tensor | None = None) -> Tensor:
        """Take in the model's predictions, and say which are wrong. Without `inside`, all images are in the ball."""
        ahead = margin(logits, y).nan_to_num(torch.inf)  # NaN is never a right answer
        counts = ~self.firm if inside is None else inside & ~self.firm
        better = counts & (ahead > self.margin)
        keep_where(better, self.images, images)
        self.margin = torch.where(better, ahead, self.margin)
        self.lead = torch.where(counts, self.lead.fmax(lead), self.lead)
        self.firm = self.firm | (counts & (ahead > tolerance(logits)))
        return ahead > 0


def _rivals(model: Classifier, batch: Batch) -> Tensor:
    """Return each image's rivals [N, R], the likeliest first."""
    rivals = rival_logits(model.logits(batch.x), batch.y).topk(rivals_raced(model)).indices
    rivals[:, _NAMED_RIVALS:] = _ANY_RIVAL
    return rivals


def _lead_of_any(logits: Tensor, y: Tensor, rival: Tensor) -> Tensor:
    return torch.where(rival == _ANY_RIVAL, log_odds(logits, y), lead_of(logits, y, rival.clamp_min(0)))
