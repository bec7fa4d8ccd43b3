"""What storing and sending an image lose."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from faultlens.core.corruptions.filters import separable
from faultlens.core.engine.methods.corruption import Corruption, constant
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pillow import after_jpeg
from faultlens.core.engine.runtime.context import Context


@register
class Pixelate(Corruption):
    """An image that was made small and then enlarged."""

    name = "pixelate"
    title = "Pixelation"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        scale = constant(x, severity, small=(0.95, 0.9, 0.85, 0.75, 0.65), large=(0.6, 0.5, 0.4, 0.3, 0.25))
        return separable(x, _box_matrix(x.shape[2], scale), _box_matrix(x.shape[3], scale))


@register
class Jpeg(Corruption):
    """Strong compression, as a phone or a messenger applies it."""

    name = "jpeg"
    title = "JPEG"

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        quality = constant(x, severity, small=(80, 65, 58, 50, 40), large=(25, 18, 15, 10, 7))
        return after_jpeg(x, quality)


def _box_matrix(length: int, scale: float) -> Tensor:
    """Return the weight [length, length] of each pixel of a line in each pixel after Pillow's box filter, both ways."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    small = identity.resize((length, max(1, int(length * scale))), Image.Resampling.BOX)
    return torch.from_numpy(np.array(small.resize(identity.size, Image.Resampling.BOX)))
