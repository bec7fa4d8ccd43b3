"""Judges images under corruptions. Nothing searches here: each variant is rendered once and shown to the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from faultlens.core.base import Rate, UserError, rate
from faultlens.core.base.errors import QueriesSpent
from faultlens.core.base.formats import DRAWS
from faultlens.core.base.rates import clustered_rate
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge.driver import FailureSink, ShardSink
from faultlens.core.engine.judge.rounding import Failures
from faultlens.core.engine.kinds.corruption import Corruption
from faultlens.core.engine.losses import firmly_wrong
from faultlens.core.engine.pixels import per_image, to_levels
from faultlens.core.engine.predictor import Predictor
from faultlens.core.engine.runtime.checkpoints import Checkpoint
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch, Samples

_MIN_AT_ONCE = 4


@dataclass(frozen=True)
class Variants:
    """Which images the model gets right, as they are and under each corruption at each severity. On the CPU."""

    corruptions: tuple[Corruption, ...]
    severities: tuple[int, ...]  # rising
    tested: Tensor  # [N] bool: time did not run out before it
    clean: Tensor  # [N] bool
    right: Tensor  # [N, corruptions, severities] bool
    watched: Tensor  # likewise, the probability of one class; without columns if none was asked for

    @classmethod
    def untested(
        cls, count: int, corruptions: tuple[Corruption, ...], severities: tuple[int, ...], watched: int | None
    ) -> "Variants":
        return cls(
            corruptions,
            severities,
            tested=torch.zeros(count, dtype=torch.bool),
            clean=torch.zeros(count, dtype=torch.bool),
            right=torch.zeros(count, len(corruptions), len(severities), dtype=torch.bool),
            watched=torch.zeros(count, 0 if watched is None else len(corruptions), len(severities)),
        )

    @property
    def by_image(self) -> dict[str, Tensor]:
        return {"tested": self.tested, "clean": self.clean, "right": self.right, "watched": self.watched}

    @property
    def clean_rate(self) -> Rate:
        return rate(int(self.clean[self.tested].sum()), int(self.tested.sum()))

    def among(self, images: Tensor) -> "Variants":
        """Return the same, as if only these images [N] had been tested."""
        return replace(self, tested=self.tested & images)

    def rate(self, names: Sequence[str] | None = None) -> Rate:
        """Return the accuracy over these corruptions, or all. Its interval is over images, not over variants."""
        columns = [place for place, one in enumerate(self.corruptions) if names is None or one.name in names]
        right_variants = self.right[self.tested][:, columns].sum((1, 2))
        return clustered_rate(right_variants.tolist(), len(columns) * len(self.severities))


def judge_variants(
    model: Predictor,
    samples: Samples,
    corruptions: Sequence[Corruption],
    severities: Sequence[int],
    ctx: Context,
    sink: FailureSink | None = None,
    watched: int | None = None,
) -> Variants:
    """Show `model` every variant of every image. `sink` gets the mildest failing one of each image and corruption.

    The draws follow from `ctx.seed` and the images' ids alone. Under a time budget, an image is tested wholly or not
    at all, and the first batch always is.
    """
    variants = Variants.untested(len(samples), tuple(corruptions), tuple(sorted(severities)), watched)
    state = variants.by_image
    folder = sink.checkpoints if sink else None
    checkpoint = Checkpoint(folder, ctx, variants.corruptions, variants.severities, samples.ids, DRAWS)
    for name, saved in (checkpoint.restore() or {}).items():
        state[name].copy_(saved)

    # Shuffled, so that the images reached in time are a fair sample of data sorted by class.
    order = torch.arange(len(samples))
    each = 1 + len(corruptions) * len(severities)  # queries
    if ctx.deadline is not None or model.queries_left < each * len(samples):
        order = torch.randperm(len(samples), generator=ctx.rng("order"))
    left = order[~variants.tested[order]]
    done = len(samples) - len(left)
    size = _batch_size(ctx) if model.queries_left >= each * len(left) else 1  # so that the last queries are used too
    if workers := ctx.workers_for(model):  # each gets one of the batches below, so the result is the same
        shard_sink = ShardSink(sink.score) if sink else None
        work = partial(_judge_shard, variants.corruptions, variants.severities, watched, shard_sink)
        for places, (shard, found) in workers.map(work, samples.take(left), ctx, step=size, most=size):
            if sink:
                sink.add_packed(found, ctx.device)
            for name, values in shard.by_image.items():
                state[name][left[places]] = values
            checkpoint.offer(lambda: state, last=bool(variants.tested.all()))
        return variants
    for batch in samples.batches(size, ctx.device, left):
        own = ctx.within(None).phase(done / len(samples), (done + len(batch.y)) / len(samples))
        try:
            _judge_batch(model, batch, variants, own.for_images(batch.ids), sink, watched)
        except QueriesSpent:
            break
        done += len(batch.y)
        checkpoint.offer(lambda: state, last=done == len(samples))
        if ctx.seconds_left is not None and ctx.seconds_left <= 0:
            break
    return variants


def _batch_size(ctx: Context) -> int:
    """A smaller batch stays in a processor's cache. It also ends sooner, and the clock is read only between two."""
    if ctx.backend.is_accelerator and ctx.deadline is None:
        return ctx.batch_size
    return max(ctx.batch_size // 3, min(ctx.batch_size, _MIN_AT_ONCE))


def _judge_shard(
    corruptions: tuple[Corruption, ...],
    severities: tuple[int, ...],
    watched: int | None,
    shard_sink: ShardSink | None,
    model: Classifier,
    samples: Samples,
    ctx: Context,
) -> tuple[Variants, list[Failures]]:
    variants = Variants.untested(len(samples), corruptions, severities, watched)
    found: list[Failures] = []
    batch = samples.load(torch.arange(len(samples)), ctx.device)
    sink = shard_sink.packing(found, model, ctx) if shard_sink else None
    _judge_batch(model, batch, variants, ctx.for_images(batch.ids), sink, watched)
    return variants, found


def _judge_batch(
    model: Predictor, batch: Batch, variants: Variants, ctx: Context, sink: FailureSink | None, watched: int | None
) -> None:
    clean_logits = model.logits(batch.x)
    seeds = batch._replace(x=to_levels(batch.x))
    seed_logits = clean_logits if seeds.x.equal(batch.x) else model.logits(seeds.x)  # floats are stored rounded
    right = torch.empty(len(batch.y), *variants.right.shape[1:], dtype=torch.bool, device=ctx.device)
    probabilities = torch.empty(len(batch.y), *variants.watched.shape[1:], device=ctx.device)
    answers = _answers(model, seeds.x, variants, ctx)
    for place, corruption in enumerate(variants.corruptions):
        mildest = _MildestFailures(seeds, seed_logits)
        for column, severity in enumerate(variants.severities):
            images, logits = next(answers)
            right[:, place, column] = predicted(logits) == batch.y
            if watched is not None:
                probabilities[:, place, column] = model.rule.probabilities(logits)[:, watched]
            mildest.consider(images, logits, severity)
        if not mildest.all_finite:
            raise UserError(f"The corruption {corruption.name} gave NaN, so the model cannot be measured under it.")
        if sink is not None and (failures := mildest.failures(corruption.name)):
            sink.add(failures)
        ctx.progress(place + 1, len(variants.corruptions))
    variants.clean[batch.places] = (predicted(clean_logits) == batch.y).cpu()
    variants.right[batch.places] = right.cpu()
    variants.watched[batch.places] = probabilities.cpu()
    variants.tested[batch.places] = True


def _answers(model: Predictor, x: Tensor, variants: Variants, ctx: Context) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each variant of the images `x` with its logits. As many share a call as it has room for."""
    planned = list(product(variants.corruptions, variants.severities))
    at_once = cost.copies_for_free(model, x, ctx)
    for first in range(0, len(planned), at_once):
        ctx.check()
        images = [corruption.render(x, severity, ctx) for corruption, severity in planned[first : first + at_once]]
        logits = model.logits(images[0] if len(images) == 1 else torch.cat(images))
        yield from zip(images, logits.split(len(x)), strict=True)


class _MildestFailures:
    """Keeps, for each seed that the model has right, the first variant that it gets wrong."""

    def __init__(self, seeds: Batch, seed_logits: Tensor) -> None:
        self._seeds = seeds
        self._seed_logits = seed_logits
        self._open = predicted(seed_logits) == seeds.y
        self._images = seeds.x
        self._logits = seed_logits
        self._severities = torch.zeros_like(seeds.y)  # 0 where none has failed
        self.all_finite: Tensor | bool = True

    def consider(self, images: Tensor, logits: Tensor, severity: int) -> None:
        self.all_finite = images.sum().isfinite() & self.all_finite
        failing = self._open & firmly_wrong(logits, self._seeds.y)
        self._open = self._open & ~failing
        self._images = torch.where(per_image(failing), images, self._images)
        self._logits = torch.where(failing[:, None], logits, self._logits)
        self._severities = self._severities.masked_fill(failing, severity)

    def failures(self, corruption: str) -> Failures | None:
        rows = self._severities.nonzero()[:, 0]
        if len(rows) == 0:
            return None
        seeds = self._seeds.take(rows)
        severities = self._severities[rows].tolist()
        return Failures(
            images=self._images[rows],
            seeds=seeds.x,
            labels=seeds.y,
            logits=self._logits[rows],
            seed_logits=self._seed_logits[rows],
            repaired=torch.zeros_like(rows, dtype=torch.bool),
            seed_ids=seeds.ids,
            method=corruption,
            details={
                "chain": [f"severity {severity}" for severity in severities],
                "corruption": [corruption] * len(rows),
                "severity": severities,
            },
        )
