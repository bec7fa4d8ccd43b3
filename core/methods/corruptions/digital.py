"""What storing and sending an image lose."""

from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from faultlens.core.engine import Context, Corruption, register
from faultlens.core.engine.kinds.corruption import constant
from faultlens.core.engine.pillow import after_jpeg
from faultlens.core.engine.pixels import LEVELS


@register
class Pixelate(Corruption):
    """An image that was made small and then enlarged."""

    name = "pixelate"
    title = "Pixelation"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        scale = constant(x, severity, small=(0.95, 0.9, 0.85, 0.75, 0.65), large=(0.6, 0.5, 0.4, 0.3, 0.25))
        down, rows = _boxes(x.shape[2], scale, x.device)
        across, columns = _boxes(x.shape[3], scale, x.device)
        sums = down @ (x * LEVELS).round_() @ across.T  # of whole numbers, so exact in any order
        means = sums / (down.sum(1)[:, None] * across.sum(1)) / LEVELS
        return means.index_select(3, columns).index_select(2, rows)


@register
class Jpeg(Corruption):
    """Strong compression, as a phone or a messenger applies it."""

    name = "jpeg"
    title = "JPEG"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        quality = constant(x, severity, small=(80, 65, 58, 50, 40), large=(25, 18, 15, 10, 7))
        return after_jpeg(x, quality)


@lru_cache(maxsize=20)
def _boxes(length: int, scale: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return which pixels of a line Pillow's box filter averages [boxes, length], and the box that each gets back."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    count = max(1, int(length * scale))
    members = np.array(identity.resize((length, count), Image.Resampling.BOX)) > 0
    numbers = Image.fromarray(np.arange(count, dtype=np.float32)[None])
    sources = np.array(numbers.resize((length, 1), Image.Resampling.BOX))[0]
    return torch.from_numpy(members).float().to(device), torch.from_numpy(sources).long().to(device)
