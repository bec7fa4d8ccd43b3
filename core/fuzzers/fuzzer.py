"""What every fuzzer shares: budgets, batches of seeds, and the handing of suspects to the driver."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.coverage.criterion import Criterion
from faultlens.core.coverage.meter import Meter
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.kinds import Candidates, Generator
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch, Samples
from faultlens.core.engine.threat import Threat

_MOST_ON_A_CPU = 256  # images; with more, one round would outlast a short time budget


class Item(NamedTuple):
    """An entry of a seed's queue."""

    image: Tensor
    chain: tuple[str, ...] = ()  # the mutations that led here


class Mutants(NamedTuple):
    rows: Tensor  # [M]: the seed of each, as a row of the batch
    images: Tensor
    suspect: Tensor  # [M] bool: valid, and seemingly wrong
    chain: Callable[[int], tuple[str, ...]]  # of the mutant at a position


class Campaign:
    """What lasts from one batch of seeds to the next: the model's neurons, and the run's coverage."""

    def __init__(self, model: Classifier, criterion: Criterion, x: Tensor, threat: LpBall, ctx: Context) -> None:
        self.model, self.threat, self.criterion = model, threat, criterion
        self.meter = Meter(model, [criterion], x, ctx.quiet())
        self.tracker, self.tried = criterion.tracker(), 0

    def observe(self, x: Tensor, ctx: Context) -> tuple[Tensor, Tensor]:
        """Return the predictions and the criterion's hits."""
        read = [self.meter.read(part) for part in x.split(ctx.batch_size)]
        return torch.cat([trace.predictions for trace, _ in read]), torch.cat(
            [hits[self.criterion.name] for _, hits in read]
        )

    def confine(self, x: Tensor, seeds: Tensor) -> Tensor:
        """Clip mutants, and hold them to a budget that the user gave. A fuzzer's own bound rejects instead."""
        return self.threat.project(x, seeds) if self.threat.is_budget else x.clamp(0, 1)


@dataclass(frozen=True, kw_only=True)
class Fuzzer(Generator):
    kind: ClassVar[str] = "fuzzer"
    runs_campaign: ClassVar[bool] = True
    usual_iterations: ClassVar[int]
    seeds_at_once: ClassVar[float] = 1.0  # as a share of the batch size
    iterations: int | None = option(
        None, low=1, help="Queue entries to mutate per seed. Auto: the usual number, and again while --seconds last."
    )
    guided: bool = option(True, help="Off, the same loop runs without its guidance: the control.")

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        raise NotImplementedError

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        """Yield the mutants of each iteration, for as long as any seed has something to try."""
        raise NotImplementedError

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        assert isinstance(threat, LpBall)
        ctx.check()
        campaign = self.start(model, seeds.first(ctx.device), threat, ctx)
        at_once = min(ctx.batch_size, _MOST_ON_A_CPU) if ctx.device.type == "cpu" else ctx.batch_size
        size = max(1, int(at_once * self.seeds_at_once))
        for lap in count() if self.iterations is None and ctx.deadline is not None else range(1):
            for batch in seeds.batches(size, ctx.device):
                ctx.check()
                own = ctx.child(self.name, lap, batch.ids[0])
                for found in islice(self.fuzz(campaign, batch, own), self.iterations or self.usual_iterations):
                    yield self._suspects(campaign, batch, found)
                    ctx.check()
                yield Candidates(batch.x, batch, self.name, chains=[""] * len(batch.x))

    def _suspects(self, campaign: Campaign, seeds: Batch, found: list[Mutants]) -> Candidates:
        rows, images, chains = [seeds.y[:0]], [seeds.x[:0]], []
        for mutants in found:
            places = mutants.suspect.nonzero()[:, 0]
            rows.append(mutants.rows[places])
            images.append(mutants.images[places])
            chains += [" → ".join(mutants.chain(place)) for place in places.tolist()]
            campaign.tried += len(mutants.rows)
        fuzzer_stats = {
            "mutants": campaign.tried,
            "criterion": campaign.criterion.name,
            "coverage": campaign.tracker.value(),
        }
        return Candidates(torch.cat(images), seeds.take(torch.cat(rows)), self.name, False, None, chains, fuzzer_stats)
