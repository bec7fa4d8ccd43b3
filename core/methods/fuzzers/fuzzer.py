"""What every fuzzer shares: budgets, batches of seeds, and the handing of suspects to the driver."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Batch, Classifier, Context, Generator, LpBall, Samples, Threat
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.methods.coverage.criterion import Criterion
from faultlens.core.methods.coverage.meter import Meter

_MAX_ON_A_CPU = 256  # images; with more, one round would outlast a short time budget
RELATIVE_BOUND = 0.5  # the gradient fuzzers' longest change in L2, as a share of the seed's own length
UNGUIDED_KEEP_SHARE = 0.5  # of mutants that join the queue when a coin decides in place of the guidance


class QueueEntry(NamedTuple):
    """An entry of a seed's queue."""

    image: Tensor
    chain: tuple[str, ...] = ()  # the mutations that led here


class Mutants(NamedTuple):
    """The images [M, C, H, W] that one step of a fuzzer made, whatever became of them."""

    rows: Tensor  # [M]: the seed of each, as a row of the batch
    images: Tensor
    suspect: Tensor  # [M] bool: valid, and seemingly wrong
    chain: Callable[[int], tuple[str, ...]]  # of the mutant at a position
    valid: Tensor | None = None  # [M] bool: it passes the fuzzer's own test of a fair mutant; None if all do


def steps_label(steps: int, kind: str) -> str:
    """Return a link of a chain, such as "2 FOL steps"."""
    noun = "step" if steps == 1 else "steps"
    return f"{steps} {kind} {noun}"


class Campaign:
    """What lasts from one batch of seeds to the next: the model's neurons, and the run's coverage."""

    def __init__(self, model: Classifier, criterion: Criterion, x: Tensor, threat: LpBall, ctx: Context) -> None:
        self.model = model
        self.threat = threat
        self.criterion = criterion
        self.meter = Meter(model, [criterion], x, ctx.without_progress())
        self.tracker = criterion.tracker()
        self.tried = 0

    def observe(self, x: Tensor, ctx: Context) -> tuple[Tensor, Tensor]:
        """Return the predictions and the criterion's hits."""
        predictions = []
        hits = []
        for part in x.split(ctx.batch_size):
            trace, by_criterion = self.meter.read(part)
            predictions.append(trace.predictions)
            hits.append(by_criterion[self.criterion.name])
        return torch.cat(predictions), torch.cat(hits)

    def confine(self, x: Tensor, seeds: Tensor) -> Tensor:
        """Clip mutants, and hold them to a budget that the user gave. A fuzzer's own bound rejects instead."""
        return self.threat.project(x, seeds) if self.threat.is_budget else x.clamp(0, 1)


@dataclass(frozen=True, kw_only=True)
class Fuzzer(Generator):
    """Mutates each seed again and again, and builds on the mutants that its guidance favours.

    Subclass it, set `usual_iterations`, implement `start` and `fuzz`, and `register` the class. Give it an
    `own_threat` unless it always takes a budget. Batches, time budgets and the counting of mutants are done here.

    Attributes:
        usual_iterations: How many iterations a batch of seeds gets, unless the user sets `iterations`.
        seeds_at_once: The seeds in a batch, as a share of the batch size. Lower it if each has many mutants at once.
    """

    kind: ClassVar[str] = "fuzzer"
    runs_campaign: ClassVar[bool] = True
    usual_iterations: ClassVar[int]
    seeds_at_once: ClassVar[float] = 1.0
    iterations: int | None = option(
        None, low=1, help="Queue entries to mutate per seed. Auto: the usual number, and again while --seconds last."
    )
    guided: bool = option(True, help="Off, the same loop runs without its guidance: the control.")

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        """Set up what lasts for the whole run. It is called once, and the fuzzer itself must keep no state.

        Args:
            model: The model under test, which must not be changed.
            x: A few seeds [N, C, H, W], to try the model on.
            threat: The user's budget, or else `own_threat`.
            ctx: The run's context.

        Returns:
            A `Campaign` with the criterion whose coverage is reported, or a subclass that holds more.
        """
        raise NotImplementedError

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        """Mutate one batch of seeds, for as long as any has something to try. The caller stops it, so it need not end.

        Pass mutants through `campaign.confine`, and add their hits to `campaign.tracker`. Where `guided` is off, run
        the same loop without the guidance.

        Args:
            campaign: What `start` returned.
            seeds: Images `x` [N, C, H, W] that the model gets right, and their classes `y` [N], on the device.
            ctx: Its random streams are this batch's own, and differ each time that the seeds come round.

        Yields:
            All mutants of one iteration. Each counts as tried, and the driver judges those marked `suspect`.
        """
        raise NotImplementedError

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        assert isinstance(threat, LpBall)
        ctx.check()
        campaign = self.start(model, seeds.first(ctx.device), threat, ctx)
        iterations = self.iterations or self.usual_iterations
        for lap in self._laps(ctx):
            for batch in seeds.batches(self._batch_size(ctx), ctx.device):
                ctx.check()
                batch_ctx = ctx.child(self.name, lap, batch.ids[0])
                for found in islice(self.fuzz(campaign, batch, batch_ctx), iterations):
                    yield self._suspects(campaign, batch, found)
                    ctx.check()
                yield Candidates(batch.x, batch, self.name, last=True, chains=[""] * len(batch.x))

    def one_each(self, model: Classifier, seeds: Samples, threat: LpBall, ctx: Context) -> Iterator[Candidates]:
        """Yield each seed's last valid mutant of one iteration, wrong or not. A seed without any is left out."""
        campaign = self.start(model, seeds.first(ctx.device), threat, ctx)
        for batch in seeds.batches(self._batch_size(ctx), ctx.device):
            ctx.check()
            latest: dict[int, Tensor] = {}
            for mutants in next(self.fuzz(campaign, batch, ctx.child(self.name, 0, batch.ids[0]))):
                kept = slice(None) if mutants.valid is None else mutants.valid
                latest.update(zip(mutants.rows[kept].tolist(), mutants.images[kept], strict=True))
            if rows := sorted(latest):
                images = torch.stack([latest[row] for row in rows])
                yield Candidates(images, batch.take(torch.tensor(rows)), self.name)

    def _laps(self, ctx: Context) -> Iterable[int]:
        """Number the passes over all seeds: one, or as many as a time budget allows."""
        if self.iterations is None and ctx.deadline is not None:
            return count()
        return range(1)

    def _batch_size(self, ctx: Context) -> int:
        images = ctx.batch_size if ctx.backend.is_accelerator else min(ctx.batch_size, _MAX_ON_A_CPU)
        return max(1, int(images * self.seeds_at_once))

    def _suspects(self, campaign: Campaign, seeds: Batch, found: list[Mutants]) -> Candidates:
        # Empty tensors first, since there may be no mutants to join.
        rows = [seeds.y[:0]]
        images = [seeds.x[:0]]
        chains = []
        for mutants in found:
            places = mutants.suspect.nonzero()[:, 0]
            rows.append(mutants.rows[places])
            images.append(mutants.images[places])
            chains += [" → ".join(mutants.chain(place)) for place in places.tolist()]
            campaign.tried += len(mutants.rows)
        stats = {"mutants": campaign.tried, "criterion": campaign.criterion.name, "coverage": campaign.tracker.value()}
        their_seeds = seeds.take(torch.cat(rows))
        return Candidates(torch.cat(images), their_seeds, self.name, last=False, chains=chains, fuzzer_stats=stats)
