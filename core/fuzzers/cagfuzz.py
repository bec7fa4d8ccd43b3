"""CAGFuzz."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

import torch
from safetensors.torch import load
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import ModelName, option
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
from faultlens.core.fuzzers.meaning import Meaning, family_of
from faultlens.core.models import zoo
from faultlens.core.models.cyclegan import CycleGAN
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.workspace import is_run_id

_DRAWS, _BINS = 3, 50


@dataclass
class _Entry:
    image: Tensor
    features: Tensor
    active: int  # neurons
    joined: int  # at this iteration
    trips: int = 0
    draws: int = 0


class _Campaign(Campaign):
    gan: CycleGAN
    meaning: Meaning
    threshold: float
    similarities: Tensor  # a histogram over [0, 1]


@register
class CAGFuzz(Fuzzer):
    """Mutates by a CycleGAN's round trip, drops mutants whose meaning drifts, and builds on those that wake neurons.

    The paper's generator is deterministic, so noise is added half-way. An entry retires after three draws, and the
    similarity test applies to the seed as well as the parent.
    """

    name, title, paper = "cagfuzz", "CAGFuzz", "Zhang et al., CAGFuzz, algorithm 1"
    helper_model = CycleGAN.NAME
    usual_iterations, seeds_at_once = 2, 1 / 32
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
        return 30 * self.mutants * (self.iterations or self.usual_iterations)

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        campaign = _Campaign(model, NC(mode="scale_first", threshold=0.1), x, threat, ctx)
        campaign.gan = self.mutator(x.shape[1], ctx).to(ctx.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        campaign.meaning = Meaning(model, self.features, self.feature_layer, x, ctx)
        campaign.similarities = torch.zeros(_BINS, dtype=torch.long, device=ctx.device)
        campaign.threshold = campaign.meaning.usual_threshold(ctx) if self.similarity is None else self.similarity
        return campaign

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        assert isinstance(campaign, _Campaign)
        rng, of_seeds = ctx.rng("pool"), campaign.meaning.features(seeds.x)
        counts = campaign.observe(seeds.x, ctx)[1].sum(1).tolist()
        pools = [[_Entry(*entry, joined=0)] for entry in zip(seeds.x, of_seeds, counts, strict=True)]
        time, keep = 0, min(self.keep, self.mutants)
        while active := [row for row, pool in enumerate(pools) if pool]:
            time += 1
            parents, rows = [_draw(pools[row], rng) for row in active], torch.tensor(active, device=ctx.device)
            x = campaign.gan.round_trips(
                torch.stack([parent.image for parent in parents]), self.mutants, self.noise, rng
            )
            x = campaign.confine(
                (x.flatten(0, 1) * LEVELS).round() / LEVELS, seeds.x[rows.repeat_interleave(self.mutants)]
            )
            features = campaign.meaning.features(x).view(len(rows), self.mutants, -1)
            to_parent = (features * torch.stack([parent.features for parent in parents])[:, None]).sum(2)
            to_seed = (features * of_seeds[rows, None]).sum(2)
            self._record(campaign, torch.minimum(to_parent, to_seed), ctx)
            alike, best = to_parent.masked_fill(to_seed <= campaign.threshold, -1).topk(keep)
            places = (best + self.mutants * torch.arange(len(rows), device=ctx.device)[:, None]).flatten()
            x, features, valid = x[places], features.flatten(0, 1)[places], alike.flatten() > campaign.threshold
            rows = rows.repeat_interleave(keep)
            predictions, hits = campaign.observe(x, ctx)
            campaign.tracker.add(hits & valid[:, None])
            coins = (torch.rand(len(x), generator=rng) < 0.5).tolist()
            for place, (count, passed) in enumerate(zip(hits.sum(1).tolist(), valid.tolist(), strict=True)):
                parent = parents[place // keep]
                if passed and (count > parent.active if self.guided else coins[place]):
                    pools[active[place // keep]].append(
                        _Entry(x[place], features[place], count, time, parent.trips + 1)
                    )
            chains = [("round trip",) * (parent.trips + 1) for parent in parents for _ in range(keep)]
            yield [Mutants(rows, x, valid & (predictions != seeds.y[rows]), chains.__getitem__)]

    def _record(self, campaign: _Campaign, similarities: Tensor, ctx: Context) -> None:
        campaign.similarities += (similarities.flatten() * _BINS).long().clamp(0, _BINS - 1).bincount(minlength=_BINS)
        about = {"threshold": campaign.threshold, "features": campaign.meaning.name}
        counts = enumerate(campaign.similarities.tolist())
        ctx.record(
            "similarity", *({"similarity": (n + 0.5) / _BINS, "mutants": c, **about} for n, c in counts), anew=True
        )

    def mutator(self, channels: int, ctx: Context) -> CycleGAN:
        family = family_of(ctx)
        name = self.generator or (
            family if family in zoo.generators() else "cifar10" if channels == 3 else "fashion-mnist"
        )
        if ctx.resources and is_run_id(name):
            run = ctx.resources.workspace.find(name)
            if run.request.model != CycleGAN.NAME or run.status != "done":
                raise UserError(f"Run {name} is not a finished run of `faultlens train --model cyclegan`.")
            weights = load((run.folder / WEIGHTS_FILE).read_bytes())
        elif name in zoo.generators():
            weights = load((files("faultlens.assets") / "weights" / zoo.generators()[name]["file"]).read_bytes())
        else:
            raise UserError(f"generator must be a run's id, or one of {', '.join(zoo.generators())}, not {name!r}.")
        if weights["there.down.0.0.weight"].shape[1] != channels:
            raise UserError(
                f"The generator {name} is not for images with {channels} channels. Train one for this data."
            )
        ctx.warn(
            f"CAGFuzz used the generator trained on {name}. For this data's own: `faultlens train --model cyclegan`.",
            when=self.generator is None and name != family,
        )
        with torch.device("meta"):  # no random weights, which would draw on the caller's random state
            gan = CycleGAN(channels)
        gan.load_state_dict(weights, assign=True)
        return gan.requires_grad_(False)


def _draw(pool: list[_Entry], rng: torch.Generator) -> _Entry:
    """Draw an entry, favouring the newer ones."""
    weights = torch.tensor([float(entry.joined) for entry in pool]).softmax(0)
    place = int(torch.multinomial(weights, 1, generator=rng))
    pool[place].draws += 1
    return pool.pop(place) if pool[place].draws == _DRAWS else pool[place]
