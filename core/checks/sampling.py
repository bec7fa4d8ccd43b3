"""Which images the costly parts get. It follows from the seed and the images alone, so that two audits pair."""

from collections.abc import Sequence

import torch
from torch import Tensor

from faultlens.core.engine.runtime.context import Context


def sample_places(digests: Sequence[str], count: int, ctx: Context) -> Tensor:
    """Return the places of `count` images, in order. Each draws its own lot, so labels and names do not count."""
    lots = torch.tensor([ctx.derive("audit sample", digest) for digest in digests])
    return lots.argsort(stable=True)[:count].sort().values
