"""Restarts the lead of chosen rivals on chosen images, and proposes for each image the first failure among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.engine import Batch, Classifier, Context, Generator, LpBall, Samples, Threat
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.engine.kinds.goal import worth_keeping
from faultlens.core.engine.losses import input_gradient, lead_of, log_odds, margin, rival_logits, tolerance
from faultlens.core.engine.pixels import keep_where
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.engine.transfers import to_device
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


class Start(NamedTuple):
    """One climb of an image."""

    style: int  # among the round's initialisations
    rank: int  # of the rival, counted from the likeliest


class Climbed(NamedTuple):
    """What is noted of an image."""

    leads: list[float]  # the best that each of its climbs reached
    broken_by: int | None  # the style of the climb whose failure is proposed


class Restarts(Generator):
    """Makes each image's `starts`, which come in the order of their styles. Those of all styles share each call.

    All of an image's climbs are made, whatever the others find, so the batch size changes nothing.
    """

    def __init__(self, styles: Sequence[Initialisation], steps: int, starts: dict[str, list[Start]]) -> None:
        self._styles = styles
        self._steps = steps
        self._starts = starts  # by the image's id

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        assert isinstance(threat, LpBall)
        tuned = tuned_copy(model, seeds.first(ctx.device))
        for batch in seeds.batches(ctx.batch_size, ctx.device):
            proposed = batch.x.clone()
            try:
                notes = self._search(tuned, batch, proposed, threat, ctx)
            except BudgetSpent:  # what its earlier climbs found still counts
                yield Candidates(proposed, batch, METHOD, last=False)
                raise
            yield Candidates(proposed, batch, METHOD, notes=notes)

    def _search(
        self, model: Classifier, batch: Batch, proposed: Tensor, threat: LpBall, ctx: Context
    ) -> dict[str, Climbed]:
        """Write the failures that the batch's climbs find into `proposed`."""
        rivals = _rivals(model, batch)
        planned = sorted(
            (start.style, place, number, start.rank)
            for place, image in enumerate(batch.ids)
            for number, start in enumerate(self._starts[image])
        )
        leads: list[list[float]] = [[] for _ in batch.ids]
        firmness: dict[int, bool] = {}  # of what is proposed, by the image's place
        broken_by: dict[int, int] = {}
        for first in range(0, len(planned), ctx.batch_size):
            part = planned[first : first + ctx.batch_size]
            climbs = []
            for style, own in groupby(part, key=lambda climb: climb[0]):
                _, places, numbers, ranks = zip(*own, strict=True)
                rows, columns = to_device(torch.tensor([places, ranks]), ctx.device)
                streams = [f"{batch.ids[place]}/{number}" for place, number in zip(places, numbers, strict=True)]
                images = self._styles[style].start(batch.x[rows], threat, ctx.for_images(streams))
                climbs.append(_Climbs(self._styles[style], batch.x[rows], batch.y[rows], rivals[rows, columns], images))
            found = self._climb(model, climbs, threat, ctx)

            reached, margins, firm = torch.stack([found.lead, found.margin, found.firm.float()]).tolist()
            chosen = {}
            for row, (style, place, _, _) in enumerate(part):
                leads[place].append(reached[row])
                is_better = place not in firmness or (firm[row] and not firmness[place])
                if margins[row] >= 0 and is_better:
                    firmness[place] = bool(firm[row])
                    broken_by[place] = style
                    chosen[place] = row
            if chosen:
                to, source = to_device(torch.tensor([list(chosen), list(chosen.values())]), ctx.device)
                proposed[to] = found.images[source]
        return {image: Climbed(leads[place], broken_by.get(place)) for place, image in enumerate(batch.ids)}

    def _climb(self, model: Classifier, every: "list[_Climbs]", threat: LpBall, ctx: Context) -> "_Best":
        loss = _lead_of_any if len(model.info.classes) > _NAMED_RIVALS + 1 else lead_of
        going = every
        for step in range(self._steps + 1):
            ctx.check()
            sizes = [len(climbs.y) for climbs in going]
            images, y, rival = (_joined(going, name) for name in ("images", "y", "rival"))
            if step == self._steps:
                logits = model.logits(images)
                answers = zip(logits.split(sizes), loss(logits, y, rival).split(sizes), strict=True)
                for climbs, answer in zip(going, answers, strict=True):
                    climbs.finish(*answer)
                break
            logits, gradient = input_gradient(model, images, y, ctx, partial(loss, rival=rival))
            parts = (values.split(sizes) for values in (logits, loss(logits, y, rival), gradient))
            for climbs, own_logits, lead, own_gradient in zip(going, *parts, strict=True):
                climbs.advance(own_logits, lead, own_gradient, threat, step, self._steps)
            if step.bit_count() == 1:  # asking who is done waits for the device, so it is asked ever more rarely
                going = [climbs for climbs in going if climbs.leave_the_broken()]
                if not going:
                    break
        results = [climbs.result for climbs in every]
        return _Best(**{name: _joined(results, name) for name in vars(results[0])})


def _joined(holders: Sequence[object], name: str) -> Tensor:
    parts: list[Tensor] = [getattr(holder, name) for holder in holders]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


class _Climbs:
    """Those of one style. `result` has a row for each, and the other tensors for each that still goes on."""

    def __init__(self, style: Initialisation, x: Tensor, y: Tensor, rival: Tensor, images: Tensor) -> None:
        self.result = _Best.before_climbing(x)
        self.y = y
        self.rival = rival
        self.images = images
        self._style = style
        self._x = x
        self._best = _Best.before_climbing(x)
        self._rows = torch.arange(len(x), device=x.device)
        self._memory = torch.zeros_like(x)

    def advance(self, logits: Tensor, lead: Tensor, gradient: Tensor, threat: LpBall, step: int, steps: int) -> None:
        inside = None
        if step < self._style.approach * steps:
            inside = threat.size(self.images - self._x) <= _SLACK * threat.eps
        wrong = self._best.note(self.images, logits, self.y, lead, inside)
        now = Position(self._x, self.images, lead, gradient, wrong, self._memory)
        self.images, self._memory = self._style.advance(now, threat, step, steps)

    def leave_the_broken(self) -> bool:
        """Say whether any climb is left."""
        going = worth_keeping(self._best.firm)
        if going is not None:
            self.result[self._rows] = self._best
            self._best = self._best[going]
            for name in ("y", "rival", "images", "_x", "_rows", "_memory"):
                setattr(self, name, getattr(self, name)[going])
        return len(self.y) > 0

    def finish(self, logits: Tensor, lead: Tensor) -> None:
        self._best.note(self.images, logits, self.y, lead)
        self.result[self._rows] = self._best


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
