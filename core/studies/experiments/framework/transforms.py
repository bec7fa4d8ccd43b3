"""Images that are changed without being judged."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.samples import InMemory
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.nc import NC

Change = Callable[[Tensor, Tensor, Context], Tensor]  # from images and their labels to images

_CAGFUZZ_CRITERION = NC(mode="scale_first", threshold=0.1)


def mapped(samples: Samples, change: Change, ctx: Context) -> Samples:
    """Return every image changed once, whether or not the change fools anything."""
    changed = []
    for batch in samples.batches(ctx.batch_size, ctx.device):
        images = change(batch.x, batch.y, ctx.child(batch.ids[0]))
        changed.append(to_bytes(images.clamp(0, 1)).cpu())
    return replace(samples, source=InMemory(torch.cat(changed)), rows=torch.arange(len(samples)))


def wakes_more_neurons(model: Classifier, images: Tensor, seeds: Tensor, ctx: Context) -> Tensor:
    """Say which 8-bit images pass CAGFuzz's coverage test against their seeds."""
    if not len(images):
        return torch.zeros(0, dtype=torch.bool)
    meter = Meter(model, [_CAGFUZZ_CRITERION], to_unit(images[:2]).to(ctx.device), ctx)

    def active_neurons(pixels: Tensor) -> Tensor:
        counts = []
        for batch in pixels.split(ctx.batch_size):
            hits = meter.read(to_unit(batch).to(ctx.device))[1]
            counts.append(hits[NC.name].sum(1))
        return torch.cat(counts)

    return (active_neurons(images) > active_neurons(seeds)).cpu()
