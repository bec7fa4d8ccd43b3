"""DeepHunter."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.base.presets import PaperSettings, paper_settings
from faultlens.core.coverage.criterion import Criterion
from faultlens.core.coverage.nc import NC
from faultlens.core.engine.balls import (
    LpBall,
    Unbounded,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch
from faultlens.core.fuzzers.fuzzer import Campaign, Fuzzer, Mutants
from faultlens.core.fuzzers.mutations import AFFINE, PIXEL, Dice, affine, is_valid

_NAMES = (*PIXEL, *AFFINE)
_TRIES, _UNGUIDED_SHARE = 50, 0.05


@dataclass
class _Entry:
    image: Tensor
    reference: Tensor  # the seed, under the lineage's one affine mutation
    chain: tuple[str, ...] = ()
    warped: bool = False
    picked: int = 0


@register
class DeepHunter(Fuzzer):
    """Shifts, turns, blurs and adds noise, and builds on the mutants that add coverage. It needs no gradients.

    Each seed has a queue of its own, and all share the run's coverage.
    """

    name, title, paper = "deephunter", "DeepHunter", "Xie et al., DeepHunter"
    usual_iterations, seeds_at_once = 5, 0.25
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
        dice, queues = Dice(ctx.rng("mutations"), ctx.device, self.wide), [[_Entry(x, x)] for x in seeds.x]
        each = 1 if self.single_shot else self.mutants
        rows = torch.arange(len(queues), device=ctx.device).repeat_interleave(each)
        campaign.tracker.add(campaign.observe(seeds.x, ctx)[1])
        while True:
            parents = [entry for queue in queues for entry in [_pick(queue, dice.rng)] * each]
            x, references, steps, valid = self._mutate(parents, dice)
            x = campaign.confine(x, seeds.x[rows])
            predictions, hits = campaign.observe(x, ctx)
            wrong = predictions != seeds.y[rows]
            passing = (valid & ~wrong).nonzero()[:, 0]
            gains = campaign.tracker.add(hits[passing])
            kept = gains > 0 if self.guided else dice.uniform(0, 1, len(passing)) < _UNGUIDED_SHARE
            chains = [(*parent.chain, step) for parent, step in zip(parents, steps, strict=True)]
            for place in passing[kept].tolist():
                warped = parents[place].warped or steps[place].startswith(AFFINE)
                queues[place // each].append(_Entry(x[place].clone(), references[place].clone(), chains[place], warped))
            yield [Mutants(rows, x, valid & wrong, chains.__getitem__)]
            if self.single_shot:
                return

    def mutated(self, x: Tensor, ctx: Context) -> Tensor:
        """Return one mutant of each image, whatever any model makes of it."""
        return self._mutate([_Entry(image, image) for image in x], Dice(ctx.rng("mutations"), ctx.device, self.wide))[0]

    def _mutate(self, parents: list[_Entry], dice: Dice) -> tuple[Tensor, Tensor, list[str], Tensor]:
        """Return a mutant of each parent, its reference image, the mutation's name, and whether it is valid."""
        before, references = (torch.stack([getattr(one, name) for one in parents]) for name in ("image", "reference"))
        choices = torch.tensor([len(PIXEL) if parent.warped else len(_NAMES) for parent in parents])
        x, steps, left = before.clone(), [""] * len(parents), torch.arange(len(parents))
        for _ in range(_TRIES):
            drawn = (torch.rand(len(left), generator=dice.rng) * choices[left]).long()
            for number in drawn.unique().tolist():
                name, places = _NAMES[number], left[drawn == number]
                here, labels = places.to(dice.device), [name] * len(places)
                if name in AFFINE:
                    warp, amounts = affine(name, before[here], dice)
                    x[here], references[here] = warp(before[here]), warp(references[here])
                    labels = [f"{name} {amount:.2g}" for amount in amounts.tolist()]
                else:
                    x[here] = PIXEL[name](before[here], dice)
                for place, label in zip(places.tolist(), labels, strict=True):
                    steps[place] = label
            here = left.to(dice.device)
            x[here] = (x[here].clamp(0, 1) * LEVELS).round() / LEVELS
            left = left[(drawn < len(PIXEL)) & ~is_valid(x[here], references[here]).cpu() & (not self.single_shot)]
            if len(left) == 0:
                break
        return x, references, steps, torch.ones(len(x), dtype=torch.bool).index_fill(0, left, False).to(dice.device)


def _pick(queue: list[_Entry], rng: torch.Generator) -> _Entry:
    weights = torch.tensor([max(0.3, 0.8 - entry.picked / 5) for entry in queue])
    entry = queue[int(torch.multinomial(weights, 1, generator=rng))]
    entry.picked += 1
    return entry
