"""Image files as upright 8-bit pixels at the model's size. Resizing and cropping happen here, once."""

import hashlib
import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import PIL
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from faultlens.core.base import UserError, brief, limits
from faultlens.core.base.errors import as_user_error
from faultlens.core.engine.pillow import on_every_core
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data.depth import DepthSurvey, Whites, counts_from_white, to_8_bits
from faultlens.core.inputs.data.pixel_cache import PixelCache

# Not EPS, which Pillow hands to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_PNG_ORIENTATIONS = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")
_SETTINGS_BYTES = 8
_JPEG_END = b"\xff\xd9"
_DECODING = 1  # a part of each cached image's key: raise it whenever `to_pixels` gives other pixels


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
    """A source that holds names only. It decodes a file when that is first asked for, and then finds it in `cache`."""

    root: Path
    names: tuple[str, ...]
    shape: tuple[int, ...]
    steps: Preprocessing
    whites: Whites
    most_pixels: int  # of one file
    sides: Tensor  # [N]: the square root of each file's number of pixels
    cache: PixelCache | None = None
    _hashes: dict[int, tuple[int, bytes]] = field(default_factory=dict, repr=False)  # by row, with the file's stamp

    @property
    def reads_ahead(self) -> bool:
        """True unless Pillow would warn of a file's size, which another thread must not silence."""
        return self.most_pixels <= (Image.MAX_IMAGE_PIXELS or limits.PIXELS)

    def read(self, rows: Tensor) -> Tensor:
        fitting = replace(self.steps, mean=None, std=None, bgr=False)  # the model applies those itself
        settings = (_DECODING, PIL.__version__, self.shape, fitting, sorted(self.whites.items()))
        how = hashlib.sha256(repr(settings).encode()).digest()[:_SETTINGS_BYTES]
        keys = [self.content_hash(row) + how for row in rows.tolist()]
        known = self.cache.get(keys) if self.cache else {}
        missing = {key: row for key, row in zip(keys, rows.tolist(), strict=True) if key not in known}
        if missing:
            with nullcontext() if self.reads_ahead else without_size_warnings():
                known |= zip(missing, on_every_core(self._decode, missing.values(), self.most_pixels), strict=True)
            if self.cache:  # but for a file that changed while it was read
                self.cache.put({key: known[key] for key, row in missing.items() if key == self.content_hash(row) + how})
        pixels = np.frombuffer(bytearray().join(known[key] for key in keys), dtype=np.uint8)
        return torch.from_numpy(pixels).view(len(keys), *self.shape)

    def content_hash(self, row: int) -> bytes:
        """Return the SHA-256 of a file, which is read again only once it has changed."""
        path = os.path.join(self.root, self.names[row])
        try:
            status = os.stat(path)
            stamp = hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            if self._hashes.get(row, (None,))[0] != stamp:
                with open(path, "rb") as file:
                    self._hashes[row] = stamp, hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise _unreadable(path, error) from error
        return self._hashes[row][1]

    def _decode(self, row: int) -> bytes:
        path = self.root / self.names[row]
        with (
            as_user_error(lambda error: str(_unreadable(path, error)), reword_ours=True),
            path.open("rb") as file,
            open_picture(file) as image,
        ):
            pixels = to_pixels(image, self.shape[0], self.steps, self.whites)
        if pixels.shape != self.shape:
            raise UserError(f"{path} has changed since the run began.")
        return pixels.numpy().tobytes()


def _unreadable(path: str | Path, error: BaseException) -> UserError:
    return UserError(f"Cannot decode {path}. Remove it. {brief(error)}")


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_JPEG_END), os.SEEK_END)
        return file.read() == _JPEG_END


def _may_be_turned(png: Path) -> bool:
    """The orientation may follow the pixels, where Pillow finds it only by decoding them."""
    content = png.read_bytes()
    return any(mark in content for mark in _PNG_ORIENTATIONS)
