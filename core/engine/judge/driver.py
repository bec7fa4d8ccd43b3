"""The one judge. Generators propose images; only the unmodified model, asked here, says which are failures."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.rates import Rate, rate
from faultlens.core.engine.classifier import Classifier, answers
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.judge.rounding import Failures, round_to_8_bits
from faultlens.core.engine.methods.kinds import Candidates, Generator
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.runtime.checkpoints import Checkpoint, Place
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.threat import Threat


@dataclass(frozen=True)
class FailureSink:
    """Where the failures that survive 8 bits go, and where the work of finding them is saved."""

    add: Callable[[Failures], None]
    checkpoints: Place | None = None

    def under(self, method: str) -> "FailureSink":
        """Return one that files its failures under another method's name."""
        return replace(self, add=lambda failures: self.add(replace(failures, method=method)))


def predict(model: Classifier, samples: Samples, ctx: Context) -> Tensor:
    """Return the model's class [N] for every image, on the CPU."""
    # One tensor for all: a small one for each batch pins the freed batches in the heap, and memory then grows.
    found = torch.empty(len(samples), dtype=torch.long, device=ctx.device)
    for number, batch in enumerate(samples.batches(ctx.batch_size, ctx.device), start=1):
        ctx.check()
        found[(number - 1) * ctx.batch_size :][: len(batch.y)] = answers(model.logits(batch.x))
        ctx.progress(number * ctx.batch_size, len(samples))
    return found.cpu()


def accuracy(model: Classifier, samples: Samples, ctx: Context) -> Rate:
    return rate(int((predict(model, samples, ctx) == samples.labels).sum()), len(samples))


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
    seconds, unfit = ctx.seconds_left, ~generator.fit_seeds(samples.labels, len(model.info.classes))
    right = (
        torch.ones_like(unfit)
        if known_right
        else predict(model, samples, ctx.within(None).phase(0, 0.05)) == samples.labels
    )
    outcome = Outcome.before_attack(right, unfit)
    places = outcome.seeds.nonzero()[:, 0]
    if seconds is not None:  # so that the seeds reached are a fair sample of data sorted by class
        places = places[torch.randperm(len(places), generator=ctx.rng("order"))]
    ctx = ctx.phase(0.05, 1).within(seconds)
    # A fuzzer carries its coverage from batch to batch, so it cannot take up in the middle.
    place = sink.checkpoints if sink and not generator.runs_campaign else None
    checkpoint = Checkpoint(place, ctx, generator, threat, place and places.tolist())
    if saved := checkpoint.restore():
        outcome.restore(saved)
    left = places[outcome.seeds_done :]
    if len(left) == 0:
        return outcome
    judge = _Judge(model, threat, outcome, left, sink)
    with suppress(BudgetSpent):
        for candidates in generator.propose(model, samples.take(left), threat, ctx):
            if len(candidates.images):
                judge.rule(candidates, ctx)
            judge.report(candidates, ctx)
            if candidates.last:
                outcome.seeds_done += len(candidates.images)
                checkpoint.offer(outcome.state, last=outcome.seeds_done == len(places))
            timed = 0.0 if seconds is None else 1 - (ctx.seconds_left or 0) / max(seconds, 1e-9)
            lapping = seconds is not None and generator.runs_campaign
            ctx.progress(timed if lapping else max(timed, outcome.seeds_done / len(places)), 1)
    judge.report(None, ctx)
    return outcome


class _Judge:
    def __init__(
        self,
        model: Classifier,
        threat: Threat,
        outcome: Outcome,
        places: Tensor,
        sink: FailureSink | None,
    ) -> None:
        self.model, self.threat, self.outcome, self.places, self.sink = model, threat, outcome, places, sink
        self._seen: set[str] = set()
        self._started = self._reported = time.monotonic() - outcome.seconds

    def rule(self, candidates: Candidates, ctx: Context) -> None:
        batch, outcome = candidates.seeds, self.outcome
        finite = candidates.images.flatten(1).isfinite().all(1)
        ctx.warn(f"{candidates.method} gave NaN for some images, which count as untested.", when=~finite.all())
        images = self.threat.enforce(torch.where(per_image(finite), candidates.images.detach(), batch.x), batch.x)
        said = torch.cat([answers(self.model.logits(part)) for part in images.split(ctx.batch_size)])
        wrong = said != batch.y
        reached = torch.zeros_like(wrong) if candidates.targets is None else said == candidates.targets
        wrong_here, reached_here, finite_here = torch.stack([wrong, reached, finite]).cpu()
        outcome.broken[self.places[batch.places[wrong_here]]] = True
        outcome.reached[self.places[batch.places[reached_here]]] = True
        outcome.finished[self.places[batch.places[finite_here]]] |= candidates.last
        outcome.aimed |= candidates.targets is not None
        for rows in wrong.nonzero()[:, 0].split(ctx.batch_size) if self.sink and wrong_here.any() else ():
            failures = round_to_8_bits(self.model, candidates, images, rows, self.threat, ctx)
            outcome.lost_to_rounding += len(rows) - len(failures.labels)
            self._store(failures)

    def _store(self, failures: Failures) -> None:
        if failures.chains is not None:  # a fuzzer may come upon the same image again
            new = [name not in self._seen and not self._seen.add(name) for name in failures.names]  # type: ignore[func-returns-value]
            self.outcome.duplicates += new.count(False)
            failures = failures.take([row for row, fresh in enumerate(new) if fresh])
        if self.sink and len(failures.labels):
            self.outcome.stored += len(failures.labels)
            self.outcome.pairs |= set(zip(failures.labels.tolist(), failures.logits.argmax(1).tolist(), strict=True))
            self.sink.add(failures)

    def report(self, candidates: Candidates | None, ctx: Context) -> None:
        """Add a point to a fuzzer's curves, now and then and at the end."""
        outcome, now = self.outcome, time.monotonic()
        outcome.seconds = now - self._started
        outcome.fuzzer_stats = (candidates and candidates.fuzzer_stats) or outcome.fuzzer_stats
        if outcome.fuzzer_stats and (candidates is None or now - self._reported > max(0.5, (now - self._started) / 30)):
            self._reported = now
            found = {"findings": outcome.stored, "seeds_broken": int(outcome.broken.sum())}
            ctx.record("fuzzing", {"seconds": outcome.seconds, **found, **outcome.fuzzer_stats})
