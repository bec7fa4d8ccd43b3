"""Images as lossless PNGs: JPEG or smoothing would blur the very change being shown."""

import base64
import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Picture = NDArray[np.uint8]  # [C, H, W]


def as_image(pixels: Picture) -> Image.Image:
    """An image with neither 1 nor 3 channels shows them stacked, top to bottom."""
    plane = pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels.reshape(-1, pixels.shape[2])
    return Image.fromarray(np.ascontiguousarray(plane))


def png(pixels: Picture) -> bytes:
    buffer = io.BytesIO()
    as_image(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def data_uri(pixels: Picture) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(pixels)).decode()}"


def difference(image: Picture, seed: Picture) -> tuple[Picture, float]:
    """Return the change around mid-grey, amplified as far as fits, and the factor."""
    change = image.astype(np.int16) - seed
    largest = int(np.abs(change).max())
    factor = 1 if largest == 0 else math.floor(127 / largest) or 0.5
    return np.floor(128 + factor * change).astype(np.uint8), factor
