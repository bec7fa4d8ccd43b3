"""DeepHunter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.base.presets import PaperSettings, paper_settings
from faultlens.core.engine import Batch, Classifier, Context, LpBall, register
from faultlens.core.engine.balls import Unbounded
from faultlens.core.engine.pixels import to_levels
from faultlens.core.methods.coverage.criterion import Criterion
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.fuzzers.fuzzer import Campaign, Fuzzer, Mutants
from faultlens.core.methods.fuzzers.mutations import AFFINE, PIXEL, MutationDraws, affine, is_valid

_NAMES = (*PIXEL, *AFFINE)
_TRIES = 50  # at a valid mutant
_UNGUIDED_SHARE = 0.05  # of the passing mutants, that the control keeps
# An entry's weight in the draw falls by 1 over this many picks, from the first weight to the least.
_PICKS_PER_WEIGHT = 5
_FIRST_WEIGHT = 0.8
_MIN_WEIGHT = 0.3


@dataclass
class _Entry:
    image: Tensor
    reference: Tensor  # the seed, under the lineage's one affine mutation
    chain: tuple[str, ...] = ()
    warped: bool = False
    picked: int = 0


class _Mutated(NamedTuple):
    """One mutant of each parent."""

    images: Tensor
    references: Tensor
    steps: list[str]  # the name of each mutation
    valid: Tensor


@register
class DeepHunter(Fuzzer):
    """Shifts, turns, blurs and adds noise, and builds on the mutants that add coverage. It needs no gradients.

    Each seed has a queue of its own, and all share the run's coverage.
    """

    name = "deephunter"
    title = "DeepHunter"
    paper = "Xie et al., DeepHunter"
    usual_iterations = 5
    seeds_at_once = 0.25
    criterion: Criterion = option(NC(), help="The coverage that guides it.")
    mutants: int = option(20, low=1, high=200, help="Mutants of each queue entry.")
    wide: bool = option(False, help="Use CovTesting's ranges, which can change what an image shows.")
    single_shot: bool = option(False, help="One unchecked mutation per seed and no feedback, as in CovTesting's code.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        return [paper_settings("covtesting", wide=True, single_shot=True)]

    @property
    def own_threat(self) -> LpBall:
        return Unbounded()

    def passes(self, shape: tuple[int, ...]) -> float:
        return 2 if self.single_shot else 2 * self.mutants * (self.iterations or self.usual_iterations)

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        return Campaign(model, self.criterion, x, threat, ctx)

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        draws = MutationDraws(ctx.rng("mutations"), ctx.device, self.wide)
        queues = [[_Entry(x, x)] for x in seeds.x]
        per_seed = 1 if self.single_shot else self.mutants
        rows = torch.arange(len(queues), device=ctx.device).repeat_interleave(per_seed)
        _, hits = campaign.observe(seeds.x, ctx)
        campaign.tracker.add(hits)
        while True:
            parents = []
            for queue in queues:
                parents += [_pick(queue, draws.rng)] * per_seed
            x, references, steps, valid = self._mutate(parents, draws)
            x = campaign.confine(x, seeds.x[rows])
            predictions, hits = campaign.observe(x, ctx)
            wrong = predictions != seeds.y[rows]

            passing = (valid & ~wrong).nonzero()[:, 0]
            gains = campaign.tracker.add(hits[passing])
            kept = gains > 0 if self.guided else draws.uniform(0, 1, len(passing)) < _UNGUIDED_SHARE
            chains = [(*parent.chain, step) for parent, step in zip(parents, steps, strict=True)]
            for place in passing[kept].tolist():
                warped = parents[place].warped or steps[place].startswith(AFFINE)
                entry = _Entry(x[place].clone(), references[place].clone(), chains[place], warped)
                queues[place // per_seed].append(entry)
            yield [Mutants(rows, x, valid & wrong, chains.__getitem__, valid)]
            if self.single_shot:
                return

    def mutated(self, x: Tensor, ctx: Context) -> Tensor:
        """Return one mutant of each image, whatever any model makes of it."""
        draws = MutationDraws(ctx.rng("mutations"), ctx.device, self.wide)
        return self._mutate([_Entry(image, image) for image in x], draws).images

    def _mutate(self, parents: list[_Entry], draws: MutationDraws) -> _Mutated:
        """Mutate each parent, and try again where a pixel mutation went too far. A lineage is warped only once."""
        before = torch.stack([parent.image for parent in parents])
        references = torch.stack([parent.reference for parent in parents])
        choices = torch.tensor([len(PIXEL) if parent.warped else len(_NAMES) for parent in parents])
        x = before.clone()
        steps = [""] * len(parents)
        left = torch.arange(len(parents))
        for _ in range(_TRIES):
            drawn = (torch.rand(len(left), generator=draws.rng) * choices[left]).long()
            for number in drawn.unique().tolist():
                name = _NAMES[number]
                places = left[drawn == number]
                rows = places.to(draws.device)
                if name in AFFINE:
                    warp, amounts = affine(name, before[rows], draws)
                    x[rows] = warp(before[rows])
                    references[rows] = warp(references[rows])
                    labels = [f"{name} {amount:.2g}" for amount in amounts.tolist()]
                else:
                    x[rows] = PIXEL[name](before[rows], draws)
                    labels = [name] * len(places)
                for place, label in zip(places.tolist(), labels, strict=True):
                    steps[place] = label

            rows = left.to(draws.device)
            x[rows] = to_levels(x[rows].clamp(0, 1))
            if self.single_shot:
                left = left[:0]
            else:
                is_pixel_mutation = drawn < len(PIXEL)
                left = left[is_pixel_mutation & ~is_valid(x[rows], references[rows]).cpu()]
            if len(left) == 0:
                break
        valid = torch.ones(len(x), dtype=torch.bool).index_fill(0, left, False)
        return _Mutated(x, references, steps, valid.to(draws.device))


def _pick(queue: list[_Entry], rng: torch.Generator) -> _Entry:
    """Draw an entry, favouring those picked least."""
    weights = torch.tensor([max(_MIN_WEIGHT, _FIRST_WEIGHT - entry.picked / _PICKS_PER_WEIGHT) for entry in queue])
    entry = queue[int(torch.multinomial(weights, 1, generator=rng))]
    entry.picked += 1
    return entry
