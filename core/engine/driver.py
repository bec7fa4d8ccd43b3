"""The one judge. Generators propose images; only the unmodified model, asked here, says which are failures."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.rates import Rate, rate
from faultlens.core.engine.classifier import Classifier, answers
from faultlens.core.engine.context import Context
from faultlens.core.engine.kinds import Candidates, Generator
from faultlens.core.engine.rounding import Failures, round_to_8_bits
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.threat import Threat, per_image


@dataclass
class Outcome:
    """What became of each image, judged in floating point: rounding first would shrink the budget."""

    right: Tensor  # [N] bool: before the attack
    unfit: Tensor  # the method cannot take it, as when the target is its own class
    broken: Tensor  # right at first, and then made wrong
    reached: Tensor  # made the class that was aimed at
    finished: Tensor  # the generator did all that it meant to
    aimed: bool = False
    stored: int = 0
    lost_to_rounding: int = 0
    duplicates: int = 0
    pairs: set[tuple[int, int]] = field(default_factory=set)  # true and predicted class of the stored cases
    standing: dict[str, Any] = field(default_factory=dict)  # a fuzzer's last word on its mutants and coverage

    @property
    def clean(self) -> Rate:
        return rate(int(self.right.sum()), len(self.right))

    @property
    def success(self) -> Rate:
        return rate(int(self.broken.sum()), int((self.right & ~self.unfit).sum()))

    @property
    def survivors(self) -> Tensor:
        return self.right & self.finished & ~self.broken

    @property
    def survived(self) -> Rate:
        return rate(int(self.survivors.sum()), len(self.right))

    @property
    def untested(self) -> int:
        return int((self.right & ~self.unfit & ~self.finished & ~self.broken).sum())


def predict(model: Classifier, samples: Samples, ctx: Context) -> Tensor:
    """Return the model's class [N] for every image, on the CPU."""
    # One tensor for all: a small one for each batch pins the freed batches in the heap, and memory then grows.
    found = torch.empty(len(samples), dtype=torch.long, device=ctx.device)
    for number, batch in enumerate(samples.batches(ctx.batch_size, ctx.device), start=1):
        ctx.check()
        found[(number - 1) * ctx.batch_size :][: len(batch.y)] = answers(model.verdict(batch.x))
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
    keep: Callable[[Failures], None] | None = None,
    *,
    known_right: bool = False,
) -> Outcome:
    """Run `generator` on the images that `model` gets right, and hand `keep` the failures that survive 8 bits.

    A time budget starts once clean accuracy is known. The seeds that it cuts off are untested, not robust.
    """
    seconds, unfit = ctx.seconds_left, ~generator.fit_seeds(samples.labels, len(model.info.classes))
    right = (
        torch.ones_like(unfit)
        if known_right
        else predict(model, samples, ctx.within(None).phase(0, 0.05)) == samples.labels
    )
    outcome = Outcome(right, unfit, torch.zeros_like(right), torch.zeros_like(right), torch.zeros_like(right))
    places = (right & ~unfit).nonzero()[:, 0]
    if seconds is not None:  # so that the seeds reached are a fair sample of data sorted by class
        places = places[torch.randperm(len(places), generator=ctx.rng("order"))]
    if len(places) == 0:
        return outcome
    judge, ctx = _Judge(model, threat, outcome, places, keep), ctx.phase(0.05, 1).within(seconds)
    with suppress(BudgetSpent):
        for candidates in generator.propose(model, samples.take(places), threat, ctx):
            if len(candidates.images):
                judge.rule(candidates, ctx)
            judge.report(candidates, ctx)
            timed = 0.0 if seconds is None else 1 - (ctx.seconds_left or 0) / max(seconds, 1e-9)
            lapping = seconds is not None and generator.kind == "fuzzer"
            ctx.progress(timed if lapping else max(timed, int(outcome.finished.sum()) / len(places)), 1)
    judge.report(None, ctx)
    return outcome


class _Judge:
    def __init__(
        self,
        model: Classifier,
        threat: Threat,
        outcome: Outcome,
        places: Tensor,
        keep: Callable[[Failures], None] | None,
    ) -> None:
        self.model, self.threat, self.outcome, self.places, self.keep = model, threat, outcome, places, keep
        self._seen: set[str] = set()
        self._started = self._reported = time.monotonic()

    def rule(self, candidates: Candidates, ctx: Context) -> None:
        batch, outcome = candidates.seeds, self.outcome
        finite = candidates.images.flatten(1).isfinite().all(1)
        ctx.warn(f"{candidates.method} gave NaN for some images, which count as untested.", when=~finite.all())
        images = self.threat.project(torch.where(per_image(finite), candidates.images.detach(), batch.x), batch.x)
        said = torch.cat([answers(self.model.verdict(part)) for part in images.split(ctx.batch_size)])
        wrong = said != batch.y
        reached = torch.zeros_like(wrong) if candidates.targets is None else said == candidates.targets
        wrong_here, reached_here, finite_here = torch.stack([wrong, reached, finite]).cpu()
        outcome.broken[self.places[batch.places[wrong_here]]] = True
        outcome.reached[self.places[batch.places[reached_here]]] = True
        outcome.finished[self.places[batch.places[finite_here]]] |= candidates.last
        outcome.aimed |= candidates.targets is not None
        for rows in wrong.nonzero()[:, 0].split(ctx.batch_size) if self.keep and wrong_here.any() else ():
            failures = round_to_8_bits(self.model, candidates, images, rows, self.threat, ctx)
            outcome.lost_to_rounding += len(rows) - len(failures.labels)
            self._store(failures)

    def _store(self, failures: Failures) -> None:
        if failures.chains is not None:  # a fuzzer may come upon the same image again
            new = [name not in self._seen and not self._seen.add(name) for name in failures.names]  # type: ignore[func-returns-value]
            self.outcome.duplicates += new.count(False)
            failures = failures.take([row for row, fresh in enumerate(new) if fresh])
        if self.keep and len(failures.labels):
            self.outcome.stored += len(failures.labels)
            self.outcome.pairs |= set(zip(failures.labels.tolist(), failures.logits.argmax(1).tolist(), strict=True))
            self.keep(failures)

    def report(self, candidates: Candidates | None, ctx: Context) -> None:
        """Add a point to a fuzzer's curves, now and then and at the end."""
        outcome, now = self.outcome, time.monotonic()
        outcome.standing = (candidates and candidates.standing) or outcome.standing
        if outcome.standing and (candidates is None or now - self._reported > max(0.5, (now - self._started) / 30)):
            self._reported = now
            found = {"findings": outcome.stored, "seeds_broken": int(outcome.broken.sum())}
            ctx.record("fuzzing", {"seconds": now - self._started, **found, **outcome.standing})
