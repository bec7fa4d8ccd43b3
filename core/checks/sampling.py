"""Which images the slow checks get. It follows from the seed and the images alone, so that two audits can be paired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.checks.check import AuditInput
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.samples import is_small
from faultlens.core.results.counting import EXTRA_IMAGES, Ledger, extras_of

_RARE_THUMBNAILS = 60  # of each guarded class; a recall then has an interval of about ±12 points at worst
_RARE_PHOTOGRAPHS = 24


@dataclass(frozen=True)
class Sample:
    places: Tensor  # among the audit's images, in order
    images: Samples
    is_extra: Tensor  # [len(images)]: it was added for its rare class, and counts only for that class
    ledger: Ledger


def draw_sample(audit: AuditInput, measure: str, count: int, ctx: Context) -> Sample:
    """Return about `count` images, and beside them enough of each guarded class: at most as many again."""
    samples = audit.samples
    order = in_order_of_lots(audit.images["digest"].tolist(), samples.groups, ctx)
    chosen = _first(order, count, samples)
    extra = torch.zeros_like(chosen)
    guarded = audit.setup.guarded
    enough = _RARE_THUMBNAILS if is_small(samples.shape) else _RARE_PHOTOGRAPHS
    for label in guarded:
        own = order[samples.labels[order] == label]
        extra |= _first(own, min(enough, max(1, count // len(guarded))), samples) & (samples.labels == label) & ~chosen
    places = (chosen | extra).nonzero()[:, 0]
    extras = {measure: set(samples.take(extra).ids)}
    if extra.any():
        every = extras_of(audit.out.run) | extras
        rows = [{"image": image, "measure": name} for name, images in every.items() for image in sorted(images)]
        audit.out.table(EXTRA_IMAGES, pd.DataFrame(rows))
    return Sample(places, samples.take(places), extra[places], replace(audit.setup.ledger, extras=extras))


def in_order_of_lots(digests: Sequence[str], groups: Tensor | None, ctx: Context) -> Tensor:
    """Return the places of all images. Each draws a lot by its content, and a group goes by that of one image."""
    if groups is not None:
        digests = pd.Series(digests).groupby(groups.numpy()).transform("min").tolist()
    return torch.tensor([ctx.derive("audit sample", digest) for digest in digests]).argsort(stable=True)


def _first(order: Tensor, count: int, samples: Samples) -> Tensor:
    """Return a mask of the first `count` images, and of the rest of their groups."""
    if samples.groups is not None:
        return torch.isin(samples.groups, samples.groups[order[:count]])
    return torch.zeros(len(samples), dtype=torch.bool).index_fill(0, order[:count], True)
