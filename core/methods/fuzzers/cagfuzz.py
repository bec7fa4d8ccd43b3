"""CAGFuzz."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.base.method import ModelName
from faultlens.core.base.model_names import CYCLEGAN
from faultlens.core.engine import Batch, Classifier, Context, LpBall, register
from faultlens.core.engine.balls import Unbounded
from faultlens.core.engine.pixels import to_levels
from faultlens.core.engine.transfers import random_on, to_device
from faultlens.core.inputs.models.cyclegan import CycleGAN
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.fuzzers.cyclegans import load_cyclegan
from faultlens.core.methods.fuzzers.fuzzer import UNGUIDED_KEEP_SHARE, Campaign, Fuzzer, Mutants
from faultlens.core.methods.fuzzers.quick_cyclegan import quick_copy
from faultlens.core.methods.fuzzers.semantic_features import SemanticFeatures

_MAX_DRAWS = 3  # of one entry
_BINS = 50
_PASSES_PER_MUTANT = 8
# What makes a mutant worth judging, from the least to the most.
_PROMISING, _COVERS_MORE, _WRONG = range(1, 4)
_CRITERION = NC(mode="scale_first", threshold=0.1)


@dataclass
class _Entry:
    image: Tensor
    features: Tensor
    active_neurons: int
    joined: int  # at this iteration
    trips: int = 0
    draws: int = 0


@dataclass(frozen=True)
class _Brood:
    """The mutants of one parent after another, with the class and the features of each one's seed."""

    x: Tensor
    y: Tensor
    seed_features: Tensor
    parents: list[_Entry]
    each: int  # mutants of a parent

    @property
    def places(self) -> Tensor:
        return torch.arange(len(self.x), device=self.x.device)

    def best(self, scores: Tensor, count: int) -> Tensor:
        """Return the places of each parent's `count` mutants with the highest scores."""
        order = scores.view(-1, self.each).argsort(dim=1, descending=True, stable=True)
        return self.places.view(-1, self.each).gather(1, order[:, :count]).flatten()


class _Tested(NamedTuple):
    """What the model under test makes of some mutants."""

    places: Tensor  # in the brood
    hits: Tensor
    wrong: Tensor
    promising: Tensor


class _Judged(NamedTuple):
    """What the judge of meaning makes of some mutants."""

    places: Tensor  # among those tested
    features: Tensor
    similarity: Tensor  # to the parent; -1 for one that is too unlike its seed


class _CAGCampaign(Campaign):
    def __init__(self, fuzzer: "CAGFuzz", model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> None:
        super().__init__(model, _CRITERION, x, threat, ctx)
        self.gan = quick_copy(fuzzer.mutator(x.shape[1], ctx), ctx.device)
        self.features = SemanticFeatures(model, fuzzer.features, fuzzer.feature_layer, x, ctx)
        self.threshold = self.features.usual_threshold(ctx) if fuzzer.similarity is None else fuzzer.similarity
        self._histogram = torch.zeros(_BINS, dtype=torch.long, device=ctx.device)  # of similarities, over [0, 1]

    def judge(self, brood: _Brood, places: Tensor, ctx: Context) -> _Judged:
        if len(places) == 0:
            return _Judged(places, brood.seed_features[:0], places.float())
        features = self.features(brood.x[places])
        parent_features = torch.stack([parent.features for parent in brood.parents])
        to_parent = (features * parent_features[places // brood.each]).sum(1)
        to_seed = (features * brood.seed_features[places]).sum(1)
        self._record(torch.minimum(to_parent, to_seed), ctx)
        return _Judged(places, features, to_parent.masked_fill(to_seed <= self.threshold, -1))

    def _record(self, similarities: Tensor, ctx: Context) -> None:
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
    similarity test applies to the seed as well as the parent. The paper judges the meaning of every mutant and tests
    the most similar. Most change nothing, so by default all are tested first, and the few that matter are judged.
    """

    name = "cagfuzz"
    title = "CAGFuzz"
    paper = "Zhang et al., CAGFuzz, algorithm 1"
    helper_model = CYCLEGAN
    usual_iterations = 2
    seeds_at_once = 1 / 16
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
    keep: int = option(5, low=1, help="The most of those that can become cases or entries.")
    screen: bool = option(
        True,
        help="Test all mutants, and judge the meaning of those that matter. Off, the paper's slower order.",
    )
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
            rows = to_device(torch.tensor(active), ctx.device).repeat_interleave(self.mutants)
            x = campaign.confine(self._round_trips(campaign, parents, rng), seeds.x[rows])
            brood = _Brood(x, seeds.y[rows], seed_features[rows], parents, self.mutants)
            goes_on = iteration < (self.iterations or self.usual_iterations)
            if self.screen:
                tested, judged = self._test_then_judge(campaign, brood, goes_on, rng, ctx)
            else:
                tested, judged = self._judge_then_test(campaign, brood, rng, ctx)

            valid = judged.similarity > campaign.threshold
            campaign.tracker.add(tested.hits[judged.places] & valid[:, None])
            joining = (valid & tested.promising[judged.places]).nonzero()[:, 0]
            places = judged.places[joining]
            found = zip(tested.places[places].tolist(), tested.hits[places].sum(1).tolist(), strict=True)
            for (place, active_neurons), features in zip(found, judged.features[joining], strict=True):
                number = place // self.mutants
                entry = _Entry(x[place].clone(), features, active_neurons, iteration, parents[number].trips + 1)
                pools[active[number]].append(entry)

            passed = torch.zeros_like(tested.wrong).index_put((judged.places,), valid)
            chains = [("round trip",) * (parents[place // self.mutants].trips + 1) for place in tested.places.tolist()]
            yield [Mutants(rows[tested.places], x[tested.places], tested.wrong & passed, chains.__getitem__, passed)]

    @property
    def _kept(self) -> int:
        """How many of a parent's mutants get both tests."""
        return min(self.keep, self.mutants)

    def _round_trips(self, campaign: _CAGCampaign, parents: list[_Entry], rng: torch.Generator) -> Tensor:
        """Return the 8-bit mutants of one parent after another."""
        images = torch.stack([parent.image for parent in parents])
        return to_levels(campaign.gan.round_trips(images, self.mutants, self.noise, rng).flatten(0, 1))

    def _judge_then_test(
        self, campaign: _CAGCampaign, brood: _Brood, rng: torch.Generator, ctx: Context
    ) -> tuple[_Tested, _Judged]:
        """The paper's order: only the mutants that are most like their parent reach the model."""
        every = campaign.judge(brood, brood.places, ctx)
        best = brood.best(every.similarity, self._kept)
        judged = _Judged(brood.places[: len(best)], every.features[best], every.similarity[best])
        return self._test(campaign, brood, best, rng, ctx), judged

    def _test_then_judge(
        self, campaign: _CAGCampaign, brood: _Brood, goes_on: bool, rng: torch.Generator, ctx: Context
    ) -> tuple[_Tested, _Judged]:
        """Judge only mutants that could matter: first the wrong, then those that cover more, then the promising."""
        tested = self._test(campaign, brood, brood.places, rng, ctx)
        worth = torch.zeros_like(brood.places)
        if goes_on:
            worth.masked_fill_(tested.promising, _PROMISING)
        worth.masked_fill_(campaign.tracker.gain(tested.hits) > 0, _COVERS_MORE)
        worth.masked_fill_(tested.wrong, _WRONG)
        best = brood.best(worth, self._kept)
        return tested, campaign.judge(brood, best[worth[best] > 0], ctx)

    def _test(
        self, campaign: _CAGCampaign, brood: _Brood, places: Tensor, rng: torch.Generator, ctx: Context
    ) -> _Tested:
        predictions, hits = campaign.observe(brood.x[places], ctx)
        promising = random_on(ctx.device, torch.rand, places.shape, rng) < UNGUIDED_KEEP_SHARE
        if self.guided:
            to_beat = to_device(torch.tensor([parent.active_neurons for parent in brood.parents]), ctx.device)
            promising = hits.sum(1) > to_beat[places // brood.each]
        return _Tested(places, hits, predictions != brood.y[places], promising)


def _draw(pool: list[_Entry], rng: torch.Generator) -> _Entry:
    """Draw an entry, favouring the newer ones, and retire it if that was its last draw."""
    weights = torch.tensor([float(entry.joined) for entry in pool]).softmax(0)
    place = int(torch.multinomial(weights, 1, generator=rng))
    entry = pool[place]
    entry.draws += 1
    if entry.draws == _MAX_DRAWS:
        del pool[place]
    return entry
