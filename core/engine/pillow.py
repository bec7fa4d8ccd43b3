"""Batches of images through Pillow, on the CPU."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from faultlens.core.engine.pixels import to_bytes, to_unit

_COLOURS = 3


def through_pillow(change: Callable[[Image.Image], Image.Image], x: Tensor) -> Tensor:
    """Return images [N, C, H, W] after `change`, which gets each in colour, or else one channel at a time."""
    pixels = to_bytes(x).cpu()
    colour = x.shape[1] == _COLOURS
    planes = pixels.permute(0, 2, 3, 1) if colour else pixels.flatten(0, 1)
    changed = torch.from_numpy(np.stack([np.asarray(change(Image.fromarray(plane))) for plane in planes.numpy()]))
    images = changed.permute(0, 3, 1, 2) if colour else changed.view(x.shape)
    return to_unit(images.contiguous().to(x.device))


def after_jpeg(x: Tensor, quality: int) -> Tensor:
    """Return the images once compressed. torchvision's codec is deprecated."""

    def compressed(image: Image.Image) -> Image.Image:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality)
        return Image.open(buffer, formats=["JPEG"])

    return through_pillow(compressed, x)
