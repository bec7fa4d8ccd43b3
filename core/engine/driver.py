"""The one judge. Generators propose images; only the unmodified model, asked here, says which are failures."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.rates import Rate, rate
from faultlens.core.engine.classifier import Classifier, answers
from faultlens.core.engine.context import Context
from faultlens.core.engine.kinds import Generator
from faultlens.core.engine.rounding import Failures, round_to_8_bits
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.threat import Threat, per_image
from faultlens.core.engine.tuning import tuned_copy


@dataclass
class Outcome:
    """What became of each image, judged in floating point: rounding first would shrink the budget."""

    right: Tensor  # [N] bool: before the attack
    broken: Tensor  # right at first, and then made wrong
    finished: Tensor  # the generator did all that it meant to
    stored: int = 0
    lost_to_rounding: int = 0

    @property
    def clean(self) -> Rate:
        return rate(int(self.right.sum()), len(self.right))

    @property
    def success(self) -> Rate:
        return rate(int(self.broken.sum()), int(self.right.sum()))

    @property
    def survivors(self) -> Tensor:
        return self.right & self.finished & ~self.broken

    @property
    def survived(self) -> Rate:
        return rate(int(self.survivors.sum()), len(self.right))

    @property
    def untested(self) -> int:
        return int((self.right & ~self.finished & ~self.broken).sum())


def predict(model: Classifier, samples: Samples, ctx: Context) -> Tensor:
    """Return the model's class [N] for every image, on the CPU."""
    found = [torch.empty(0, dtype=torch.long, device=ctx.device)]
    for number, batch in enumerate(samples.batches(ctx.batch_size, ctx.device), start=1):
        ctx.check()
        found.append(answers(model.verdict(batch.x)))
        ctx.progress(number * ctx.batch_size, len(samples))
    return torch.cat(found).cpu()


def accuracy(model: Classifier, samples: Samples, ctx: Context) -> Rate:
    return rate(int((predict(model, samples, ctx) == samples.labels).sum()), len(samples))


def generate(
    model: Classifier,
    generator: Generator,
    samples: Samples,
    threat: Threat,
    ctx: Context,
    keep: Callable[[Failures], None] | None = None,
) -> Outcome:
    """Run `generator` on the images that `model` gets right, and hand `keep` the failures that survive 8 bits.

    A time budget starts once clean accuracy is known. The seeds that it cuts off are untested, not robust.
    """
    seconds = ctx.seconds_left
    right = predict(model, samples, ctx.within(None).phase(0, 0.05)) == samples.labels
    outcome = Outcome(right, torch.zeros_like(right), torch.zeros_like(right))
    places = right.nonzero()[:, 0]
    if seconds is not None:  # so that the seeds reached are a fair sample of data sorted by class
        places = places[torch.randperm(len(places), generator=ctx.rng("order"))]
    if len(places) == 0:
        return outcome
    seeds, ctx = samples.take(places), ctx.phase(0.05, 1)
    tuned = tuned_copy(model, samples.load(places[:4], ctx.device).x)
    with suppress(BudgetSpent):
        for candidates in generator.propose(tuned, seeds, threat, ctx.within(seconds)):
            batch = candidates.seeds
            finite = candidates.images.flatten(1).isfinite().all(1)
            ctx.warn(f"{candidates.method} gave NaN for some images, which count as untested.", when=~finite.all())
            images = threat.project(torch.where(per_image(finite), candidates.images.detach(), batch.x), batch.x)
            wrong = answers(model.verdict(images)) != batch.y
            wrong_here, finite_here = torch.stack([wrong, finite]).cpu()
            outcome.broken[places[batch.places[wrong_here]]] = True
            outcome.finished[places[batch.places[finite_here]]] |= candidates.last
            if keep and wrong_here.any():
                failures = round_to_8_bits(model, tuned, images, batch, wrong, threat, candidates.method, ctx)
                outcome.stored += len(failures.labels)
                outcome.lost_to_rounding += int(wrong_here.sum()) - len(failures.labels)
                if len(failures.labels):
                    keep(failures)
            ctx.progress(int(outcome.finished.sum()), len(seeds))
    return outcome
