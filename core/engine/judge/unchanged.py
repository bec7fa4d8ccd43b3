"""Judges images as they are: a mistake on an untouched image is a case whose seed is itself."""

import torch

from faultlens.core.base.method import UNCHANGED
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.engine.judge.rounding import Failures
from faultlens.core.engine.losses import firmly_wrong
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.predictor import Predictor
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples


def judge_unchanged(model: Predictor, samples: Samples, ctx: Context, sink: FailureSink) -> int:
    """Hand `sink` those that are firmly wrong in 8 bits, in order, and count them. The first batch always has time."""
    done = 0
    stored = 0
    for batch in samples.batches(ctx.batch_size, ctx.device):
        ctx.within(None).check()
        images = to_unit(to_bytes(batch.x))
        logits = model.logits(images)
        rows = (firmly_wrong(logits, batch.y) & (predicted(logits) >= 0)).nonzero()[:, 0].tolist()
        if rows:
            repaired = torch.zeros_like(batch.y, dtype=torch.bool)
            sink.add(Failures(images, images, batch.y, logits, logits, repaired, batch.ids, UNCHANGED).take(rows))
        stored += len(rows)
        done += len(batch.y)
        ctx.progress(done, len(samples))
        if ctx.seconds_left is not None and ctx.seconds_left <= 0:
            break
    return stored
