"""CAGFuzz."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.base.method import ModelName, option
from faultlens.core.base.model_names import CYCLEGAN
from faultlens.core.coverage.nc import NC
from faultlens.core.engine.balls import LpBall, Unbounded
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import to_levels
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch
from faultlens.core.fuzzers.cyclegans import load_cyclegan
from faultlens.core.fuzzers.fuzzer import UNGUIDED_KEEP_SHARE, Campaign, Fuzzer, Mutants
from faultlens.core.fuzzers.semantic_features import SemanticFeatures
from faultlens.core.models.cyclegan import CycleGAN

_MOST_DRAWS = 3  # of one entry
_BINS = 50
_PASSES_PER_MUTANT = 30
_CRITERION = NC(mode="scale_first", threshold=0.1)


@dataclass
class _Entry:
    image: Tensor
    features: Tensor
    active_neurons: int
    joined: int  # at this iteration
    trips: int = 0
    draws: int = 0


class _CAGCampaign(Campaign):
    def __init__(self, fuzzer: "CAGFuzz", model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> None:
        super().__init__(model, _CRITERION, x, threat, ctx)
        gan = fuzzer.mutator(x.shape[1], ctx)
        self.gan: CycleGAN = gan.to(ctx.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.features = SemanticFeatures(model, fuzzer.features, fuzzer.feature_layer, x, ctx)
        self.threshold = self.features.usual_threshold(ctx) if fuzzer.similarity is None else fuzzer.similarity
        self._histogram = torch.zeros(_BINS, dtype=torch.long, device=ctx.device)  # of similarities, over [0, 1]

    def record(self, similarities: Tensor, ctx: Context) -> None:
        """Add to the run's histogram of how similar the mutants were."""
        bins = (similarities.flatten() * _BINS).long().clamp(0, _BINS - 1)
        self._histogram += bins.bincount(minlength=_BINS)
        about = {"threshold": self.threshold, "features": self.features.name}
        rows = [
            {"similarity": (number + 0.5) / _BINS, "mutants": count, **about}
            for number, count in enumerate(self._histogram.tolist())
        ]
        ctx.record("similarity", *rows, anew=True)


@register
class CAGFuzz(Fuzzer):
    """Mutates by a CycleGAN's round trip, drops mutants whose meaning drifts, and builds on those that wake neurons.

    The paper's generator is deterministic, so noise is added half-way. An entry retires after three draws, and the
    similarity test applies to the seed as well as the parent.
    """

    name = "cagfuzz"
    title = "CAGFuzz"
    paper = "Zhang et al., CAGFuzz, algorithm 1"
    helper_model = CYCLEGAN
    usual_iterations = 2
    seeds_at_once = 1 / 32
    generator: str | None = option(
        None, help="A run of `train --model cyclegan`, or fashion-mnist, mnist or cifar10. Auto suits the data."
    )
    features: ModelName | None = option(
        None, help="The model whose last hidden layer judges meaning, as --model takes it, or vgg19. Auto: a ResNet-18."
    )
    feature_layer: str = option(
        "hidden", choices=("hidden", "output"), help="Take its last hidden layer, or its output."
    )
    similarity: float | None = option(
        None,
        low=-1,
        high=1,
        help="Drop mutants no more similar than this. Auto: 0.9, or less if the judge is stricter.",
    )
    mutants: int = option(20, low=1, high=200, help="Mutants of each drawn entry.")
    keep: int = option(5, low=1, help="How many of the most similar to test.")
    noise: float = option(0.05, low=0, help="The noise added half-way through the round trip.")

    @property
    def own_threat(self) -> LpBall:
        return Unbounded()

    def passes(self, shape: tuple[int, ...]) -> float:
        return _PASSES_PER_MUTANT * self.mutants * (self.iterations or self.usual_iterations)

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        return _CAGCampaign(self, model, x, threat, ctx)

    def mutator(self, channels: int, ctx: Context) -> CycleGAN:
        return load_cyclegan(self.generator, channels, ctx)

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        assert isinstance(campaign, _CAGCampaign)
        rng = ctx.rng("pool")
        seed_features = campaign.features(seeds.x)
        _, hits = campaign.observe(seeds.x, ctx)
        pools = [
            [_Entry(image, features, active_neurons, joined=0)]
            for image, features, active_neurons in zip(seeds.x, seed_features, hits.sum(1).tolist(), strict=True)
        ]
        iteration = 0
        while active := [row for row, pool in enumerate(pools) if pool]:
            iteration += 1
            parents = []
            for row in active:
                parents.append(_draw(pools[row], rng))
            rows = torch.tensor(active, device=ctx.device)
            x = self._round_trips(campaign, parents, rng)
            x = campaign.confine(x, seeds.x[rows.repeat_interleave(self.mutants)])
            x, features, valid = self._most_similar(campaign, x, parents, seed_features[rows], ctx)
            predictions, hits = campaign.observe(x, ctx)
            campaign.tracker.add(hits & valid[:, None])

            coins = (torch.rand(len(x), generator=rng) < UNGUIDED_KEEP_SHARE).tolist()
            chains = []
            for place, (active_neurons, is_valid) in enumerate(zip(hits.sum(1).tolist(), valid.tolist(), strict=True)):
                parent = parents[place // self._tested]
                trips = parent.trips + 1
                chains.append(("round trip",) * trips)
                promising = active_neurons > parent.active_neurons if self.guided else coins[place]
                if is_valid and promising:
                    pool = pools[active[place // self._tested]]
                    pool.append(_Entry(x[place], features[place], active_neurons, iteration, trips))
            rows = rows.repeat_interleave(self._tested)
            yield [Mutants(rows, x, valid & (predictions != seeds.y[rows]), chains.__getitem__)]

    @property
    def _tested(self) -> int:
        """How many of a parent's mutants reach the model."""
        return min(self.keep, self.mutants)

    def _round_trips(self, campaign: _CAGCampaign, parents: list[_Entry], rng: torch.Generator) -> Tensor:
        """Return the 8-bit mutants of one parent after another."""
        images = torch.stack([parent.image for parent in parents])
        return to_levels(campaign.gan.round_trips(images, self.mutants, self.noise, rng).flatten(0, 1))

    def _most_similar(
        self, campaign: _CAGCampaign, x: Tensor, parents: list[_Entry], seed_features: Tensor, ctx: Context
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mutants that are most like each parent, their features, and whether they are similar enough."""
        features = campaign.features(x)
        by_parent = features.view(len(parents), self.mutants, -1)
        parent_features = torch.stack([parent.features for parent in parents])
        to_parent = (by_parent * parent_features[:, None]).sum(2)
        to_seed = (by_parent * seed_features[:, None]).sum(2)
        campaign.record(torch.minimum(to_parent, to_seed), ctx)

        similarity, best = to_parent.masked_fill(to_seed <= campaign.threshold, -1).topk(self._tested)
        first_of_parent = self.mutants * torch.arange(len(parents), device=ctx.device)
        places = (best + first_of_parent[:, None]).flatten()
        return x[places], features[places], similarity.flatten() > campaign.threshold


def _draw(pool: list[_Entry], rng: torch.Generator) -> _Entry:
    """Draw an entry, favouring the newer ones, and retire it if that was its last draw."""
    weights = torch.tensor([float(entry.joined) for entry in pool]).softmax(0)
    place = int(torch.multinomial(weights, 1, generator=rng))
    entry = pool[place]
    entry.draws += 1
    if entry.draws == _MOST_DRAWS:
        del pool[place]
    return entry
