"""The three accuracies of every before and after, on test images that training has not touched."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from faultlens.core.base import Caveat, Code, Rate, UserError
from faultlens.core.engine import Classifier, Context, LpBall, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.evaluation.blind_spots import search_blind_spots
from faultlens.core.evaluation.cases import as_samples, collect
from faultlens.core.evaluation.ensemble import EnsembleResult
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.methods.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.results.studies import Accuracies
from faultlens.core.store.cases import CaseSet

_FRESH_ATTACK = PGD(steps=40, early_stop=True)
_REPLAY_SHARE = 0.05  # of the progress bar
_PGD_SHARE_IN_FULL = 0.15


class FreshAccuracy(NamedTuple):
    clean: Rate
    fresh: Rate


def fresh_accuracy(model: Classifier, images: Samples, threat: LpBall, ctx: Context) -> FreshAccuracy:
    """Return the accuracy on `images` as they are, and under an attack made anew against this model."""
    outcome = driver.generate(model, _FRESH_ATTACK, images, threat, ctx)
    return FreshAccuracy(outcome.clean, outcome.survived)


@dataclass(frozen=True)
class AccuracySuite:
    images: Samples
    replay: Samples  # the original model's failures on `images`
    threat: LpBall

    @classmethod
    def of(
        cls, original: Classifier, images: Samples, threat: LpBall, ctx: Context, folder: Path, **about: Any
    ) -> Self:
        _, failures = collect(original, FGSMAndPGD(), images, threat, ctx.child("replay"), folder, **about)
        return cls(images, as_samples(failures), threat)

    def measure(self, model: Classifier, ctx: Context) -> Accuracies:
        """Return the accuracies to steer training by, for which PGD alone will do."""
        return self._under_pgd(model, ctx)[0]

    def measure_each(self, model: Classifier, ctx: Context, *, in_full: bool) -> tuple[Accuracies, Outcome]:
        """Return the accuracies to report, and what the fresh attack made of each image.

        `in_full`, an image must also survive the whole search of `evaluate`.
        """
        end = _PGD_SHARE_IN_FULL if in_full else 1
        found, outcome = self._under_pgd(model, ctx.phase(0, end))
        ctx = ctx.phase(end, 1)
        result = EnsembleResult.of(outcome.survivors)
        if in_full:
            result = worst_case(model, self.images, self.threat, ctx, None, outcome.right)
        elif sanity.has_gradients(model, self.images, ctx):
            search_blind_spots(model, result, self.images, self.threat, ctx)
        outcome.broken |= result.broken
        outcome.finished &= ~result.untested
        return found | {"fresh": outcome.survived}, outcome

    def _under_pgd(self, model: Classifier, ctx: Context) -> tuple[Accuracies, Outcome]:
        replayed = driver.accuracy(model, self.replay, ctx.phase(0, _REPLAY_SHARE))
        outcome = driver.generate(model, _FRESH_ATTACK, self.images, self.threat, ctx.phase(_REPLAY_SHARE, 1))
        return {"clean": outcome.clean, "replayed": replayed, "fresh": outcome.survived}, outcome


def as_rows(accuracies: Accuracies, **labels: Any) -> list[dict[str, Any]]:
    return [{**labels, "measure": measure, **rate} for measure, rate in accuracies.items()]


def without_seeds_of(cases: CaseSet | None, images: Samples, ctx: Context) -> Samples:
    """Return the test images from which none of the cases to be trained on was made."""
    if cases is None:
        return images
    seeds = set(as_samples(cases, seeds=True).digests())
    unseen = images.take(torch.tensor([digest not in seeds for digest in images.digests()]))
    if len(unseen) == 0:
        raise UserError("The cases were made from all the test images, so none is left. Generate with --split train.")
    if len(unseen) < len(images):
        text = (
            f"The cases were made from {len(images) - len(unseen):,} of the test images, which are left out of every "
            f"figure. The other {len(unseen):,} are not a fair sample. Generate cases from training images instead, "
            "with --split train."
        )
        ctx.warn(Caveat(Code.CASES_FROM_TEST_IMAGES, text))
    return unseen
