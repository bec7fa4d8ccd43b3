"""Image files as upright 8-bit pixels at the model's size. Resizing and cropping happen here, once."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from faultlens.core.base import UserError, brief, limits
from faultlens.core.base.errors import as_user_error
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import is_small
from faultlens.core.inputs.data.depth import DepthSurvey, Whites, counts_from_white, to_8_bits

# Not EPS, which Pillow hands to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_PNG_ORIENTATIONS = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")
_JPEG_END = b"\xff\xd9"
_MAX_THREADS = 8


class Inspection(NamedTuple):
    channels: int
    height: int
    width: int
    has_frames: bool  # more than the first, which is the one that is read


def without_size_warnings() -> AbstractContextManager[object]:
    """Silence Pillow's own limit on pixels, since ours is checked. Not for use inside threads."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def open_picture(file: BinaryIO) -> Image.Image:
    """It takes no path: Pillow maps a named file into memory, which scrambles a TIFF that lies on its side."""
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > limits.PIXELS:
        raise ValueError(f"it has more than {limits.PIXELS:,} pixels")
    return image


def is_grey(image: Image.Image) -> bool:
    return image.mode in _GREY


def inspect(path: Path, survey: DepthSurvey) -> Inspection:
    """Return what a file holds, or raise if it is damaged. Where it can, this decodes nothing."""
    if path.exists() and not path.is_file():
        raise ValueError("it is not a file")  # reading a pipe would never end
    with path.open("rb") as file, open_picture(file) as image:
        channels = 1 if is_grey(image) else 3
        width, height = image.size
        has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        is_plain = not survey.looks_into(image)
        survey.add(image, path.name)
        if image.format in ("JPEG", "MPO") and _ends_as_jpeg(path):
            if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
                width, height = height, width
        elif image.format == "PNG" and is_plain and not _may_be_turned(path):
            image.verify()
        else:
            ImageOps.exif_transpose(image, in_place=True)
            width, height = image.size
    return Inspection(channels, height, width, has_frames)


def to_pixels(image: Image.Image, channels: int, steps: Preprocessing, whites: Whites) -> Tensor:
    """Return uint8 [C, H, W]."""
    is_inverted = counts_from_white(image)
    image = ImageOps.exif_transpose(to_8_bits(image, whites))
    if is_inverted:
        image = ImageOps.invert(image)
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary, and no viewer shows it
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "RGB" if channels == 3 else "L"
    if image.mode != mode:
        image = image.convert(mode)
    pixels = np.atleast_3d(np.array(steps.fitted(image)))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous()


@dataclass(frozen=True)
class Files:
    """A source that holds names only, and decodes a batch when it is asked for."""

    root: Path
    names: tuple[str, ...]
    shape: tuple[int, ...]
    steps: Preprocessing
    whites: Whites
    most_pixels: int  # of one file
    sides: Tensor  # [N]: the square root of each file's number of pixels

    @property
    def reads_ahead(self) -> bool:
        """True unless Pillow would warn of a file's size, which another thread must not silence."""
        return self.most_pixels <= (Image.MAX_IMAGE_PIXELS or limits.PIXELS)

    def read(self, rows: Tensor) -> Tensor:
        threads = min(_MAX_THREADS, torch.get_num_threads(), limits.PIXELS // self.most_pixels)
        with nullcontext() if self.reads_ahead else without_size_warnings():
            if is_small(self.shape) or threads < 2:
                return torch.stack([self._decode(row) for row in rows.tolist()])
            with ThreadPoolExecutor(threads) as pool:
                return torch.stack(list(pool.map(self._decode, rows.tolist())))

    def _decode(self, row: int) -> Tensor:
        path = self.root / self.names[row]
        with (
            as_user_error(lambda error: f"Cannot decode {path}. Remove it. {brief(error)}", reword_ours=True),
            path.open("rb") as file,
            open_picture(file) as image,
        ):
            pixels = to_pixels(image, self.shape[0], self.steps, self.whites)
        if pixels.shape != self.shape:
            raise UserError(f"{path} has changed since the run began.")
        return pixels


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_JPEG_END), os.SEEK_END)
        return file.read() == _JPEG_END


def _may_be_turned(png: Path) -> bool:
    """The orientation may follow the pixels, where Pillow finds it only by decoding them."""
    content = png.read_bytes()
    return any(mark in content for mark in _PNG_ORIENTATIONS)
