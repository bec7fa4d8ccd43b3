"""Decides which pairs of an image and a rival class get the next passes, and when to stop.

Only a few numbers are kept for each image. Every climb starts afresh, so no changed image outlives its batch.
"""

import math
from dataclasses import replace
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
from faultlens.core.evaluation.racing.restarts import METHOD, Climbed, Restarts, Start, passes_of_climb, rivals_raced
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.attacks.square import Square


class _Rung(NamedTuple):
    """Rounds of climbs of one length, which share their calls of the model."""

    steps: int
    climbs: tuple[tuple[Initialisation, float], ...]  # how many of each kind, in a round, for each image that is alive

    @property
    def passes(self) -> float:
        return sum(share for _, share in self.climbs) * passes_of_climb(self.steps)


OPENING: Stages = {"fgsm": FGSM(), "pgd": PGD(steps=8, reach=3.0, random_start=False, early_stop=True)}
_FIRST_STEPS = 3  # that every pair gets
_RUNGS = (
    _Rung(20, ((SHRINKING, 1.0),)),
    _Rung(20, ((LEAPING, 0.2), (NEARBY, 0.3), (LEAPING, 0.2))),
    _Rung(50, ((HOMING, 0.3), (SMOOTH, 0.25), (RESTART, 0.25))),
    _Rung(100, ((HOMING, 0.08), (SHRINKING, 0.08), (RESTART, 0.05), (NEARBY, 0.05))),
)
_MIN_IF_SMALL = 3000  # passes of one kind of climb in a round, by the model's size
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
        self._round([DIRECT], _FIRST_STEPS, every_pair[None], ctx.phase(_EVERY_PAIR_FROM, _HEATS_FROM))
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
        """Repeat each kind of climb for as long as it breaks images."""
        tries = torch.zeros(len(rung.climbs), *self._leads.shape, dtype=torch.long)
        widenings = dict.fromkeys(range(len(rung.climbs)), 1)  # of the kinds that go on
        while self._result.goes_on and widenings:
            kinds = list(widenings)
            alive = int(self._result.alive.sum())
            counts = [widenings[kind] * max(fewest, math.ceil(rung.climbs[kind][1] * alive)) for kind in kinds]
            starts = torch.stack(list(map(self._most_promising, counts, tries[kinds])))
            broken = self._round([rung.climbs[kind][0] for kind in kinds], rung.steps, starts, ctx)
            tries[kinds] += starts
            for kind, count, broke in zip(kinds, counts, broken, strict=True):
                if not self._pays(broke):
                    del widenings[kind]
                elif broke > max(1, _RICH * count):
                    widenings[kind] *= 2
            ctx = ctx.phase(1, 1)  # how many more there will be is not known

    def _most_promising(self, count: int, tries: Tensor) -> Tensor:
        """Share out `count` climbs [N, R]. The second try of the tenth nearest pair is worth the first of the 40th."""
        alive = self._result.alive[:, None].expand_as(tries).flatten().nonzero()[:, 0]
        pairs = alive[self._leads.flatten()[alive].argsort(descending=True, stable=True)]
        next_tries = tries.flatten()[pairs, None] + torch.arange(1, _MAX_STARTS + 1)
        costs = torch.arange(1, len(pairs) + 1)[:, None] * next_tries**2
        chosen = costs.flatten().argsort(stable=True)[:count] // _MAX_STARTS
        return pairs[chosen].bincount(minlength=tries.numel()).view_as(tries)

    def _round(self, styles: list[Initialisation], steps: int, starts: Tensor, ctx: Context) -> list[int]:
        """Make so many climbs [styles, N, R] of each pair, and return how many images each style broke."""
        self._rounds += 1
        climbs = starts.sum((0, 2))
        places = climbs.nonzero()[:, 0]
        stage = f"{ctx.stage}: {steps} steps on {plural(len(places), 'image')}"
        ctx = ctx.phase(0, 1, stage).child("race", self._rounds)
        outcome = Outcome.before_attack(torch.ones_like(places, dtype=torch.bool), torch.zeros_like(places).bool())
        broke = torch.zeros(len(styles), dtype=torch.long)
        folder = None if self._sink is None else self._sink.checkpoints
        checkpoint = Checkpoint(folder, ctx, self._threat, [style.name for style in styles], steps, places.tolist())
        if saved := checkpoint.restore():
            outcome.restore(saved)
            self._leads[places] = saved["leads"]
            broke = saved["broke"].clone()

        at_once = len(places) if ctx.workers else _BATCHES_PER_SAVE * ctx.batch_size
        while outcome.seeds_done < len(places) and not ctx.is_out_of_time:
            part = torch.arange(outcome.seeds_done, min(outcome.seeds_done + at_once, len(places)))
            own = ctx.phase(outcome.seeds_done / len(places), (outcome.seeds_done + len(part)) / len(places))
            outcome.take_in(self._climb(styles, steps, places[part], starts, broke, own), part)
            checkpoint.offer(
                lambda: outcome.state() | {"leads": self._leads[places], "broke": broke},
                last=outcome.seeds_done == len(places),
            )
        made = int(climbs[places[outcome.finished]].sum())
        self._result.note(f"{METHOD}-{steps}", places, outcome, made * passes_of_climb(steps), ctx)
        return broke.tolist()

    def _climb(
        self, styles: list[Initialisation], steps: int, places: Tensor, starts: Tensor, broke: Tensor, ctx: Context
    ) -> Outcome:
        """Climb from the images at `places`, and add each one that breaks to its style's count in `broke`."""
        samples = self._samples.take(places)
        planned: dict[str, list[Start]] = {image: [] for image in samples.ids}
        own = starts[:, places]
        for (style, row, rank), count in zip(own.nonzero().tolist(), own[own > 0].tolist(), strict=True):
            planned[samples.ids[row]] += [Start(style, rank)] * count
        sink = self._sink and replace(self._sink, checkpoints=None)  # the round saves its own work
        climbs = Restarts(styles, steps, planned)
        outcome = driver.generate(self._model, climbs, samples, self._threat, ctx, sink, known_right=True)
        best = self._leads[places].tolist()
        for image, row, is_broken in zip(samples.ids, best, outcome.broken.tolist(), strict=True):
            leads, broken_by = outcome.notes.pop(image, Climbed([], None))
            for start, lead in zip(planned[image], leads, strict=False):
                row[start.rank] = max(row[start.rank], lead)
            if is_broken:
                broke[broken_by or 0] += 1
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
