"""Image files as upright 8-bit pixels at the model's size. Resizing and cropping happen here, once."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, brief
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import is_small

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # not EPS, which Pillow hands to another program
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_SIDEWAYS = (5, 6, 7, 8)


def open_picture(file: Path | BinaryIO) -> Image.Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's own limit on pixels; ours is checked below
        image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > limits.PIXELS:
        image.close()
        raise ValueError(f"it has more than {limits.PIXELS:,} pixels")
    return image


def inspect(path: Path) -> tuple[int, int, int]:
    """Return a file's channels, height and width, or raise if it is damaged. Where it can, this decodes nothing."""
    with open_picture(path) as image:
        channels, (width, height) = 1 if image.mode in _GREY else 3, image.size
        if ("exif" in image.info or image.format == "TIFF") and image.getexif().get(
            ExifTags.Base.Orientation
        ) in _SIDEWAYS:
            width, height = (width, height) if image.format == "TIFF" else (height, width)
            image.load()
        elif image.format == "PNG":
            image.verify()
        elif image.format != "JPEG" or not _ends_as_jpeg(path):
            image.load()
    return channels, height, width


def to_pixels(image: Image.Image, channels: int, steps: Preprocessing) -> Tensor:
    """Return uint8 [C, H, W]."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these to 255, not scale them
        values = np.asarray(image, dtype=np.float64)
        image = Image.fromarray(
            (values / (1 if image.mode == "F" else 65535) * 255).round().clip(0, 255).astype(np.uint8)
        )
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary, and no viewer shows it
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")
    (height, width), (top, left, bottom, right) = steps.layout(image.height, image.width)
    image = image.resize((width, height), Image.Resampling[steps.interpolation.upper()]).crop(
        (left, top, right, bottom)
    )
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()


@dataclass(frozen=True)
class Files:
    """A source that holds names only, and decodes a batch when it is asked for."""

    root: Path
    names: tuple[str, ...]
    shape: tuple[int, ...]
    steps: Preprocessing

    def read(self, rows: Tensor) -> Tensor:
        if is_small(self.shape):
            return torch.stack([self._decode(row) for row in rows.tolist()])
        with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
            return torch.stack(list(pool.map(self._decode, rows.tolist())))

    def _decode(self, row: int) -> Tensor:
        try:
            with open_picture(self.root / self.names[row]) as image:
                pixels = to_pixels(image, self.shape[0], self.steps)
        except Exception as error:
            raise UserError(f"Cannot decode {self.root / self.names[row]}. Remove it. {brief(error)}") from error
        if pixels.shape != self.shape:
            raise UserError(f"{self.root / self.names[row]} has changed since the run began.")
        return pixels


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-2, 2)
        return file.read() == b"\xff\xd9"
