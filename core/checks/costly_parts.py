"""The parts of an audit that make cases: clean mistakes, everyday changes and attacks. They share one time budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import torch

from faultlens.core.base.caveats import Caveat, Code
from faultlens.core.base.rates import rate
from faultlens.core.checks.sampling import sample_places
from faultlens.core.checks.scorecard import Scorecard
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.engine.judge.unchanged import judge_unchanged
from faultlens.core.engine.judge.variants import judge_variants
from faultlens.core.engine.kinds.corruption import SEVERITIES, Corruption
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples, is_small
from faultlens.core.evaluation import everyday
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.store.writer import RunWriter

_MOST_VALUES_STORED = 1 << 27  # of clean mistakes: 891 photographs, or 43,690 of CIFAR-10's
# Of the time that is left when each begins. The corruptions come last, and have the rest.
_TIME_FOR_MISTAKES = 0.2
_TIME_FOR_ATTACKS = 0.6
_THUMBNAILS_AGAINST_THE_CLOCK = 64


@dataclass(frozen=True)
class CostlyParts:
    model: Classifier
    samples: Samples
    images: pd.DataFrame  # of the clean pass; `attack` fills its column `robust`
    card: Scorecard
    sink: FailureSink

    def store_mistakes(self, mistakes: list[int], ctx: Context) -> None:
        most = _MOST_VALUES_STORED // math.prod(self.samples.shape)
        chosen = self.samples.take(torch.tensor(mistakes[:most], dtype=torch.long))
        stored = judge_unchanged(self.model, chosen, _with_share_of_time(ctx, _TIME_FOR_MISTAKES), self.sink)
        if stored < len(mistakes):
            self.card.notes.append(
                f"{stored:,} of the {len(mistakes):,} clean mistakes are stored as cases, the most suspect first. The "
                "others were left for want of time or room, or are too near a tie to fail again for sure."
            )

    def corrupt(self, corruptions: Sequence[Corruption], count: int, ctx: Context, out: RunWriter) -> None:
        card = self.card
        names = [corruption.name for corruption in corruptions]
        untried = [corruption.name for corruption in BUILT_IN if corruption.name not in names]
        card.leave_out(untried, "It is not among the corruptions that were chosen.")
        if count == 0:
            card.leave_out(["corrupted", *names], "The option corrupted_images is 0.")
            return
        few = self.samples.take(sample_places(self.images["digest"].tolist(), count, ctx))
        if ctx.deadline is not None:  # a batch goes through every variant before the clock is read
            most = _THUMBNAILS_AGAINST_THE_CLOCK if is_small(few.shape) else 1
            ctx = replace(ctx, batch_size=min(ctx.batch_size, most))
        variants = judge_variants(self.model, few, corruptions, SEVERITIES, ctx, self.sink)
        everyday.store_tables(variants, self.model, few, ctx.within(None), out)
        tested = int(variants.tested.sum())
        text = f"Time ran out: everyday changes were tried on {tested:,} of a sample of {count:,} images."
        ctx.warn(Caveat(Code.OUT_OF_TIME, text, only=("corrupted", *names)), when=tested < count)
        card.sample_clean["corrupted"] = variants.clean_rate
        card.score("corrupted", variants.rate(), sample=tested)
        for name in names:
            card.score(name, variants.rate([name]), sample=tested)

    def attack(self, threat: LpBall, count: int, gradients: bool, ctx: Context) -> int:
        """Return how many images of the sample were left untested."""
        card = self.card
        if count == 0:
            card.leave_out(["robust"], "The option attacked_images is 0.")
            return 0
        if not gradients:
            card.leave_out(["robust"], "The model gives no usable gradients. `faultlens evaluate` searches without.")
            return 0
        places = sample_places(self.images["digest"].tolist(), count, ctx)
        right = torch.tensor(self.images["clean"].to_numpy())[places]
        timed = _with_share_of_time(ctx, _TIME_FOR_ATTACKS)
        result = worst_case(self.model, self.samples.take(places), threat, timed, self.sink, right)
        tested = ~result.untested
        self.images.loc[places[tested].numpy(), "robust"] = result.alive[tested].numpy()
        untested = int(result.untested.sum())
        if 0 < untested == int(right.sum()):
            card.leave_out(["robust"], "Time ran out before any image was searched to the end.")
            return untested
        card.sample_clean["robust"] = rate(int(right.sum()), count)
        card.score("robust", result.robust, sample=count)
        return untested


def _with_share_of_time(ctx: Context, share: float) -> Context:
    left = ctx.seconds_left
    return ctx if left is None else ctx.within(share * left)
