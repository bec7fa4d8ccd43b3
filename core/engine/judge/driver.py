"""The one judge. Generators propose changes; only the unmodified model, asked here, says which are failures."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, Rate
from faultlens.core.base.errors import BudgetSpent
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.judge.rounding import Failures, Seen, round_to_8_bits, without_float_dust
from faultlens.core.engine.kinds.generators import Candidates, Generator
from faultlens.core.engine.pixels import to_levels
from faultlens.core.engine.predictor import Predictor
from faultlens.core.engine.runtime.checkpoints import Checkpoint, CheckpointFolder
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.threat import Threat
from faultlens.core.engine.transfers import to_device

_CLASSIFYING_SHARE = 0.05  # of the progress bar
_MAX_LOGITS_KEPT = 1 << 21  # of clean images, which saves a pass for each case
# A fuzzer's curves get a point after this many seconds, or after this share of the time so far if that is longer.
_SHORTEST_CURVE_GAP = 0.5
_CURVE_GAP_SHARE = 1 / 30
_MIN_SHARD = 8  # seeds for one worker

Scorer = Callable[[Classifier, Failures, Context], dict[str, Tensor]]


@dataclass(frozen=True)
class FailureSink:
    """Where the failures that survive 8 bits go, and where the work of finding them is saved."""

    add: Callable[[Failures], None]
    checkpoints: CheckpointFolder | None = None
    score: Scorer | None = None  # the part of `add` that needs the model, which a worker can do in its place

    def under(self, method: str) -> "FailureSink":
        """Return one that files its failures under another method's name."""
        return replace(self, add=lambda failures: self.add(replace(failures, method=method)))

    def add_packed(self, found: list[Failures], device: torch.device) -> None:
        for failures in found:
            self.add(failures.unpacked(device))


@dataclass(frozen=True)
class ShardSink:
    """The part of a sink that travels to a worker. The failures travel back with the worker's result."""

    score: Scorer | None

    def packing(self, into: list[Failures], model: Classifier, ctx: Context) -> FailureSink:
        def add(failures: Failures) -> None:
            into.append(replace(failures, scores=self.score(model, failures, ctx) if self.score else {}).packed())

        return FailureSink(add)


def predict(model: Predictor, samples: Samples, ctx: Context, into: Tensor | None = None) -> Tensor:
    """Return the model's class [N] for every image, on the CPU. Their logits are written `into` [N, K], if given."""
    if into is None and len(samples) and (workers := ctx.workers_for(model)):
        return torch.cat([classes for _, classes in workers.map(predict, samples, ctx, step=ctx.batch_size)])
    # One tensor for all: a small one for each batch pins the freed batches in the heap, and memory then grows.
    found = torch.empty(len(samples), dtype=torch.long, device=ctx.device)
    done = 0
    for batch in samples.batches(ctx.batch_size, ctx.device):
        ctx.check()
        rows = slice(done, done + len(batch.y))
        logits = model.logits(batch.x)
        found[rows] = predicted(logits)
        if into is not None:
            into[rows] = logits
        done += len(batch.y)
        ctx.progress(done, len(samples))
    return found.cpu()


def accuracy(model: Predictor, samples: Samples, ctx: Context) -> Rate:
    right = predict(model, samples, ctx) == samples.labels
    return samples.rate(right)


def generate(
    model: Classifier,
    generator: Generator,
    samples: Samples,
    threat: Threat,
    ctx: Context,
    sink: FailureSink | None = None,
    *,
    known_right: bool = False,
) -> Outcome:
    """Run `generator` on the images that `model` gets right, and hand `sink` the failures that survive 8 bits.

    A time budget starts once clean accuracy is known. The seeds that it cuts off are untested, not robust.
    """
    seconds = ctx.seconds_left
    unfit = ~generator.fit_seeds(samples.labels, len(model.info.classes))
    clean_logits = None
    if known_right:
        right = torch.ones_like(unfit)
    else:
        classifying = ctx.within(None).phase(0, _CLASSIFYING_SHARE)
        if sink is not None and len(samples) * len(model.info.classes) <= _MAX_LOGITS_KEPT:
            clean_logits = torch.empty(len(samples), len(model.info.classes), device=ctx.device)
        right = predict(model, samples, classifying, clean_logits) == samples.labels
    outcome = Outcome.before_attack(right, unfit)

    places = outcome.seeds.nonzero()[:, 0]
    if seconds is not None:  # so that the seeds reached are a fair sample of data sorted by class
        places = places[torch.randperm(len(places), generator=ctx.rng("order"))]
    ctx = ctx.phase(_CLASSIFYING_SHARE, 1).within(seconds)
    checkpoint = _checkpoint_for(generator, threat, places, sink, ctx)
    if saved := checkpoint.restore():
        outcome.restore(saved)
    left = places[outcome.seeds_done :]
    if len(left) == 0:
        return outcome

    timeline = _Timeline(outcome, ctx)
    if not generator.runs_campaign and (workers := ctx.workers_for(model)):
        work = partial(_generate_on_shard, generator, threat, ShardSink(sink.score) if sink else None)
        for shard_places, (shard, found) in workers.map(work, samples.take(left), ctx, step=_MIN_SHARD):
            if sink:
                sink.add_packed(found, ctx.device)
            outcome.take_in(shard, left[shard_places])
            checkpoint.offer(outcome.state, last=outcome.seeds_done == len(places))
        timeline.finish()
        return outcome

    judge = _Judge(model, threat, outcome, left, sink, clean_logits)
    with suppress(BudgetSpent):
        for candidates in generator.propose(model, samples.take(left), threat, replace(ctx, is_searching=True)):
            outcome.notes |= candidates.notes or {}
            if len(candidates.images):
                judge.rule(candidates, ctx)
            timeline.update(candidates)
            if candidates.last:
                outcome.seeds_done += len(candidates.images)
                checkpoint.offer(outcome.state, last=outcome.seeds_done == len(places))
            ctx.progress(_share_done(generator, outcome.seeds_done / len(places), seconds, ctx), 1)
    timeline.finish()
    return outcome


def _generate_on_shard(
    generator: Generator,
    threat: Threat,
    shard_sink: ShardSink | None,
    model: Classifier,
    seeds: Samples,
    ctx: Context,
) -> tuple[Outcome, list[Failures]]:
    found: list[Failures] = []
    sink = shard_sink.packing(found, model, ctx) if shard_sink else None
    return generate(model, generator, seeds, threat, ctx, sink, known_right=True), found


def _checkpoint_for(
    generator: Generator, threat: Threat, places: Tensor, sink: FailureSink | None, ctx: Context
) -> Checkpoint:
    # A fuzzer carries its coverage from batch to batch, so it cannot take up in the middle.
    if sink is None or sink.checkpoints is None or generator.runs_campaign:
        return Checkpoint(None, ctx)
    return Checkpoint(sink.checkpoints, ctx, generator, threat, places.tolist())


def _share_done(generator: Generator, share_of_seeds: float, seconds: float | None, ctx: Context) -> float:
    """Return how far the work has come. `seconds` is its whole time budget."""
    if seconds is None:
        return share_of_seeds
    share_of_time = 1 - (ctx.seconds_left or 0) / max(seconds, 1e-9)
    if generator.runs_campaign:  # it goes round the seeds again while time lasts
        return share_of_time
    return max(share_of_time, share_of_seeds)


class _Judge:
    """Rules on candidates, notes the rulings in `outcome`, and stores the failures.

    `places` gives the position in `outcome` of each seed that the generator has. `clean_logits`, if they were kept,
    are in the order of `outcome`.
    """

    def __init__(
        self,
        model: Classifier,
        threat: Threat,
        outcome: Outcome,
        places: Tensor,
        sink: FailureSink | None,
        clean_logits: Tensor | None,
    ) -> None:
        self.model = model
        self.threat = threat
        self.outcome = outcome
        self.places = places
        self.sink = sink
        self.clean_logits = clean_logits
        self._stored_names: set[str] = set()

    def rule(self, candidates: Candidates, ctx: Context) -> None:
        seeds = candidates.seeds
        finite = candidates.images.flatten(1).isfinite().all(1)
        text = f"{candidates.method} gave NaN for some images, which count as untested."
        ctx.warn(Caveat(Code.NAN_OUTPUTS, text), when=~finite.all())
        fair = self.threat.enforce(candidates.images.detach().nan_to_num(0, 0, 0), seeds.x)
        images = without_float_dust(self.threat.render(fair, seeds.x))
        if not self.model.capabilities.float_input:  # plain rounding could leave the budget
            images = self.threat.quantize(fair, to_levels(seeds.x))

        logits = torch.cat([self.model.logits(part) for part in images.split(ctx.batch_size)])
        classes = predicted(logits)
        wrong = finite & (classes != seeds.y)
        reached = torch.zeros_like(wrong) if candidates.targets is None else finite & (classes == candidates.targets)
        wrong_on_cpu, reached_on_cpu, finite_on_cpu = torch.stack([wrong, reached, finite]).cpu()  # in one transfer

        places = self.places[seeds.places]
        self.outcome.broken[places[wrong_on_cpu]] = True
        self.outcome.reached[places[reached_on_cpu]] = True
        if candidates.last:
            self.outcome.finished[places[finite_on_cpu]] = True
        if candidates.targets is not None:
            self.outcome.aimed = True

        if self.sink is None or not wrong_on_cpu.any():
            return
        clean_logits = None if self.clean_logits is None else self.clean_logits[to_device(places, ctx.device)]
        seen = Seen(images, logits, clean_logits)
        for rows in wrong.nonzero()[:, 0].split(ctx.batch_size):
            failures = round_to_8_bits(self.model, candidates, fair, rows, self.threat, ctx, seen)
            self.outcome.lost_to_rounding += len(rows) - len(failures.labels)
            self._store(failures, self.sink)

    def _store(self, failures: Failures, sink: FailureSink) -> None:
        if failures.chains is not None:  # a fuzzer may come upon the same image again
            failures = self._without_duplicates(failures)
        if len(failures.labels) == 0:
            return
        self.outcome.stored += len(failures.labels)
        self.outcome.pairs.update(zip(failures.labels.tolist(), predicted(failures.logits).tolist(), strict=True))
        sink.add(failures)

    def _without_duplicates(self, failures: Failures) -> Failures:
        new_rows = []
        for row, name in enumerate(failures.names):
            if name in self._stored_names:
                self.outcome.duplicates += 1
            else:
                self._stored_names.add(name)
                new_rows.append(row)
        return failures.take(new_rows)


class _Timeline:
    """Keeps the outcome's time, and adds a point to a fuzzer's curves now and then, and at the end."""

    def __init__(self, outcome: Outcome, ctx: Context) -> None:
        self._outcome = outcome
        self._ctx = ctx
        self._started = time.monotonic() - outcome.seconds
        self._last_point = 0.0  # in seconds from the start

    def update(self, candidates: Candidates) -> None:
        seconds = time.monotonic() - self._started
        self._outcome.seconds = seconds
        if candidates.fuzzer_stats:
            self._outcome.fuzzer_stats = candidates.fuzzer_stats
        if seconds - self._last_point > max(_SHORTEST_CURVE_GAP, seconds * _CURVE_GAP_SHARE):
            self._add_point()

    def finish(self) -> None:
        self._outcome.seconds = time.monotonic() - self._started
        self._add_point()

    def _add_point(self) -> None:
        outcome = self._outcome
        if not outcome.fuzzer_stats:
            return
        self._last_point = outcome.seconds
        point = {"seconds": outcome.seconds, "findings": outcome.stored, "seeds_broken": int(outcome.broken.sum())}
        self._ctx.record("fuzzing", point | outcome.fuzzer_stats)
