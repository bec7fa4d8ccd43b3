"""Batches of images through Pillow, on the CPU."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from faultlens.core.base import limits
from faultlens.core.engine.pixels import to_bytes, to_unit

T = TypeVar("T")
R = TypeVar("R")

_COLOURS = 3
_WORTH_A_THREAD = 128 * 128  # pixels; on fewer, most of the time is Python's own


def on_every_core(work: Callable[[T], R], images: Iterable[T], pixels: int) -> list[R]:
    """Return `work` of each image, which has up to so many `pixels`. Pillow lets other threads run while it works."""
    threads = min(torch.get_num_threads(), limits.PIXELS // pixels)
    if pixels < _WORTH_A_THREAD or threads < 2:
        return list(map(work, images))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, images))


def through_pillow(change: Callable[[Image.Image], Image.Image], x: Tensor) -> Tensor:
    """Return images [N, C, H, W] after `change`, which gets each in colour, or else one channel at a time."""
    pixels = to_bytes(x).cpu()
    colour = x.shape[1] == _COLOURS
    planes = pixels.permute(0, 2, 3, 1) if colour else pixels.flatten(0, 1)
    each = on_every_core(lambda plane: np.asarray(change(Image.fromarray(plane))), planes.numpy(), x[0, 0].numel())
    changed = torch.from_numpy(np.stack(each))
    images = changed.permute(0, 3, 1, 2) if colour else changed.view(x.shape)
    return to_unit(images.contiguous().to(x.device))


def after_jpeg(x: Tensor, quality: int) -> Tensor:
    """Return the images once compressed. torchvision's codec is deprecated."""

    def compressed(image: Image.Image) -> Image.Image:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality)
        return Image.open(buffer, formats=["JPEG"])

    return through_pillow(compressed, x)
