"""Wins back clean accuracy by blending trained weights with the original's (Wortsman et al., WiSE-FT)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from faultlens.core.base.rates import FLOAT_SLACK
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.judge import driver
from faultlens.core.methods.training.loop import with_weights
from faultlens.core.results.studies import Blend

_SHARES = tuple(tenths / 10 for tenths in range(10, 0, -1))  # of the trained weights, in the order of trying


def blended(original: Classifier, trained: Classifier, share: float) -> Classifier:
    """Return the model that lies `share` of the way from `original` to `trained`, batch-norm statistics included."""
    old = original.weights()
    return with_weights(original, {key: _between(old[key], new, share) for key, new in trained.weights().items()})


def within_clean_drop(
    original: Classifier, trained: Classifier, images: Samples, limit: float, ctx: Context, guarded: Sequence[int] = ()
) -> tuple[Classifier, Blend]:
    """Return the blend nearest to `trained` that loses at most `limit` of the accuracy on `images`, or `original`.

    The limit holds for the recall of each `guarded` class too.
    """
    parts = [part for part in (images.labels >= 0, *(images.labels == label for label in guarded)) if part.any()]
    right_at_first = _right(original, 0.0, images, ctx)
    for done, share in enumerate(_SHARES):
        ctx.progress(done, len(_SHARES))
        model = blended(original, trained, share)
        lost = right_at_first - _right(model, share, images, ctx)
        drop, *drops = (int(lost[part].sum()) / int(part.sum()) for part in parts)
        if max([drop, *drops]) <= limit + FLOAT_SLACK:
            return model, Blend(share=share, drop=drop, limit=limit, images=len(images))
    return original, Blend(share=0.0, drop=0.0, limit=limit, images=len(images))


def _right(model: Classifier, share: float, images: Samples, ctx: Context) -> Tensor:
    correct = driver.predict(model, images, ctx.without_progress()) == images.labels
    ctx.record("blends", {"share": share, **images.rate(correct)})
    return correct.long()


def _between(old: Tensor, new: Tensor, share: float) -> Tensor:
    if not new.is_floating_point():  # such as a count of batches
        return new
    return torch.where(old == new, new, old.lerp(new, share))  # a mask of infinities would turn into NaN
