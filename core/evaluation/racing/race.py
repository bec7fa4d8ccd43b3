"""Decides which pairs of an image and a rival class get the next passes, and when to stop.

Only a few numbers are kept for each image. Every climb starts afresh, so no changed image outlives its batch.
"""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.base.phrases import plural
from faultlens.core.engine import Classifier, Context, LpBall, Samples
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.runtime.checkpoints import Checkpoint
from faultlens.core.evaluation.ensemble import EnsembleResult, Stages
from faultlens.core.evaluation.racing.initialisations import (
    DIRECT,
    HOMING,
    LEAPING,
    NEARBY,
    RESTART,
    SHRINKING,
    SMOOTH,
    Initialisation,
)
from faultlens.core.evaluation.racing.restarts import METHOD, Restarts, passes_of_climb, rivals_raced
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.attacks.square import Square


class _Rung(NamedTuple):
    """Rounds of one kind of climb."""

    initialisation: Initialisation
    steps: int
    climbs: float  # in one round, for each image that is alive

    @property
    def passes(self) -> float:
        return self.climbs * passes_of_climb(self.steps)


OPENING: Stages = {"fgsm": FGSM(), "pgd": PGD(steps=8, reach=3.0, random_start=False, early_stop=True)}
_FIRST_STEPS = 3  # that every pair gets
_RUNGS = (
    _Rung(SHRINKING, steps=20, climbs=1.0),
    _Rung(LEAPING, steps=20, climbs=0.2),
    _Rung(NEARBY, steps=20, climbs=0.3),
    _Rung(LEAPING, steps=20, climbs=0.2),
    _Rung(HOMING, steps=50, climbs=0.3),
    _Rung(SMOOTH, steps=50, climbs=0.25),
    _Rung(RESTART, steps=50, climbs=0.25),
    _Rung(HOMING, steps=100, climbs=0.08),
    _Rung(SHRINKING, steps=100, climbs=0.08),
    _Rung(RESTART, steps=100, climbs=0.05),
    _Rung(NEARBY, steps=100, climbs=0.05),
)
_MIN_IF_SMALL = 3000  # passes in a round, by the model's size
_MIN_IF_MEDIUM = 400
_MIN_IF_LARGE = 100
_MAX_STARTS = 4  # of one pair in one round
_IMAGES_PER_FAILURE = 1000  # a round is repeated if it breaks one in so many, or one of fewer
_RICH = 0.05  # and it is doubled if this share of its climbs broke an image
_BATCHES_PER_SAVE = 4

_SQUARE = Square(queries=1000)
_LONG_SQUARE = Square()
_NEAREST_SHARE = 0.03  # of the images alive, that Square gets
_RANDOM_SHARE = 0.02

# Shares of the progress bar, at which each part begins.
_EVERY_PAIR_FROM = 0.1
_HEATS_FROM = 0.2
_SQUARE_FROM = 0.85


def passes_per_survivor(model: Classifier, shape: tuple[int, ...]) -> float:
    """Return about what an image that is never broken takes, if each round is made once."""
    opening = sum(attack.passes(shape) for attack in OPENING.values())
    heats = sum(rung.passes for rung in _RUNGS)
    square = (_NEAREST_SHARE + _RANDOM_SHARE) * _SQUARE.passes(shape)
    return opening + rivals_raced(model) * passes_of_climb(_FIRST_STEPS) + heats + square


class Race:
    """Attacks the images that are alive in `result`, and notes there what becomes of them."""

    def __init__(
        self,
        model: Classifier,
        samples: Samples,
        threat: LpBall,
        result: EnsembleResult,
        sink: driver.FailureSink | None,
    ) -> None:
        self._model = model
        self._samples = samples
        self._threat = threat
        self._result = result
        self._sink = sink
        self._leads = torch.full((len(samples), rivals_raced(model)), -torch.inf)  # the best that each pair has had
        self._rounds = 0

    def run(self, ctx: Context) -> None:
        result = self._result
        result.attack(self._model, OPENING, self._samples, self._threat, ctx.phase(0, _EVERY_PAIR_FROM), self._sink)
        result.is_briefly_searched = True
        if not result.goes_on:
            return
        every_pair = result.alive[:, None].expand_as(self._leads).long()
        self._round(DIRECT, _FIRST_STEPS, every_pair, ctx.phase(_EVERY_PAIR_FROM, _HEATS_FROM))
        least = self._least_passes(ctx)
        racing = ctx.phase(_HEATS_FROM, _SQUARE_FROM)
        ends = list(accumulate((rung.passes for rung in _RUNGS), initial=0.0))
        for rung, (start, end) in zip(_RUNGS, pairwise(ends), strict=True):
            self._while_it_pays(rung, least // rung.steps, racing.phase(start / ends[-1], end / ends[-1]))
        self._square(math.ceil(least / _SQUARE.queries), ctx.phase(_SQUARE_FROM, 1))

    def _least_passes(self, ctx: Context) -> int:
        """Return what a round takes however few images are alive. A small model can afford more."""
        size = cost.operations(self._model, self._samples.first(ctx.device))
        if size < cost.SMALL:
            return _MIN_IF_SMALL
        return _MIN_IF_MEDIUM if size < cost.MEDIUM else _MIN_IF_LARGE

    def _pays(self, broke: int) -> bool:
        return broke >= max(1, int(self._result.alive.sum()) // _IMAGES_PER_FAILURE)

    def _while_it_pays(self, rung: _Rung, fewest: int, ctx: Context) -> None:
        tries = torch.zeros_like(self._leads, dtype=torch.long)
        widening = 1
        while self._result.goes_on:
            count = widening * max(fewest, math.ceil(rung.climbs * int(self._result.alive.sum())))
            starts = self._most_promising(count, tries)
            broke = self._round(rung.initialisation, rung.steps, starts, ctx)
            if not self._pays(broke):
                break
            tries += starts
            if broke > max(1, _RICH * count):
                widening *= 2
            ctx = ctx.phase(1, 1)  # how many more there will be is not known

    def _most_promising(self, count: int, tries: Tensor) -> Tensor:
        """Share out `count` climbs [N, R]. The second try of the tenth nearest pair is worth the first of the 40th."""
        alive = self._result.alive[:, None].expand_as(tries).flatten().nonzero()[:, 0]
        pairs = alive[self._leads.flatten()[alive].argsort(descending=True, stable=True)]
        next_tries = tries.flatten()[pairs, None] + torch.arange(1, _MAX_STARTS + 1)
        costs = torch.arange(1, len(pairs) + 1)[:, None] * next_tries**2
        chosen = costs.flatten().argsort(stable=True)[:count] // _MAX_STARTS
        return pairs[chosen].bincount(minlength=tries.numel()).view_as(tries)

    def _round(self, initialisation: Initialisation, steps: int, starts: Tensor, ctx: Context) -> int:
        """Make so many climbs [N, R] of each pair, and return the number of images that they broke."""
        self._rounds += 1
        places = starts.any(1).nonzero()[:, 0]
        stage = f"{ctx.stage}: {steps} steps on {plural(len(places), 'image')}"
        ctx = ctx.phase(0, 1, stage).child("race", self._rounds)
        outcome = Outcome.before_attack(torch.ones_like(places, dtype=torch.bool), torch.zeros_like(places).bool())
        folder = None if self._sink is None else self._sink.checkpoints
        checkpoint = Checkpoint(folder, ctx, self._threat, initialisation.name, steps, places.tolist())
        if saved := checkpoint.restore():
            outcome.restore(saved)
            self._leads[places] = saved["leads"]

        while outcome.seeds_done < len(places) and not ctx.is_out_of_time:
            part = slice(outcome.seeds_done, outcome.seeds_done + _BATCHES_PER_SAVE * ctx.batch_size)
            own = ctx.phase(part.start / len(places), min(1, part.stop / len(places)))
            found = self._climb(initialisation, steps, places[part], starts, own)
            outcome.broken[part] = found.broken
            outcome.finished[part] = found.finished
            outcome.lost_to_rounding += found.lost_to_rounding
            outcome.seeds_done += len(found.broken)
            checkpoint.offer(
                lambda: outcome.state() | {"leads": self._leads[places]}, last=outcome.seeds_done == len(places)
            )
        made = int(starts[places[outcome.finished]].sum())
        self._result.note(f"{METHOD}-{steps}", places, outcome, made * passes_of_climb(steps), ctx)
        return int(outcome.broken.sum())

    def _climb(
        self, initialisation: Initialisation, steps: int, places: Tensor, starts: Tensor, ctx: Context
    ) -> Outcome:
        samples = self._samples.take(places)
        ranks = {
            image: [rank for rank, count in enumerate(counts) for _ in range(count)]
            for image, counts in zip(samples.ids, starts[places].tolist(), strict=True)
        }
        climbs = Restarts(initialisation, steps, ranks)
        sink = None if self._sink is None else driver.FailureSink(self._sink.add)  # the round saves its own work
        outcome = driver.generate(self._model, climbs, samples, self._threat, ctx, sink, known_right=True)
        best = self._leads[places].tolist()
        for image, row in zip(samples.ids, best, strict=True):
            for rank, lead in zip(ranks[image], climbs.leads.get(image, ()), strict=False):
                row[rank] = max(row[rank], lead)
        self._leads[places] = torch.tensor(best)
        return outcome

    def _square(self, fewest: int, ctx: Context) -> None:
        """Search without gradients on the nearest images and a few others; if that finds anything, wider and longer."""
        result = self._result
        nearest_first = self._leads.amax(1).argsort(descending=True, stable=True)
        shuffled = torch.randperm(len(self._samples), generator=ctx.rng("square"))
        alive = int(result.alive.sum())
        nearest = max(fewest, math.ceil(_NEAREST_SHARE * alive))
        others = max(fewest, math.ceil(_RANDOM_SHARE * alive))
        untried = result.alive
        widening = 1
        while result.goes_on and untried.any():
            chosen = _first(widening * nearest, nearest_first, untried)
            chosen |= _first(widening * others, shuffled, untried & ~chosen)
            untried = untried & ~chosen
            if not self._pays(self._attack_with("square", _SQUARE, chosen, ctx)):
                break
            widening *= 2
            ctx = ctx.phase(1, 1)
        if widening > 1 and result.goes_on:
            self._attack_with("square-long", _LONG_SQUARE, _first(nearest, nearest_first, result.alive), ctx)

    def _attack_with(self, stage: str, attack: Square, chosen: Tensor, ctx: Context) -> int:
        before = int(self._result.broken.sum())
        self._result.attack(self._model, {stage: attack}, self._samples, self._threat, ctx, self._sink, chosen)
        return int(self._result.broken.sum()) - before


def _first(count: int, order: Tensor, among: Tensor) -> Tensor:
    """Return a mask [N] of the first `count` images in `order` that are `among` those allowed."""
    chosen = torch.zeros_like(among)
    chosen[order[among[order]][:count]] = True
    return chosen
