"""Which value is white. Files of more than 8 bits do not say, so --pixel-max or a whole data set's values decide."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine.pixels import LEVELS

ROUNDING = 1e-5  # how far outside [0, 1] float arithmetic may have left a pixel

_TYPE_WHITES = {"float": 1.0, "integer": 65535.0, "byte": 255.0}
_KIND_NAMES = {"float": "float", "integer": "16- or 32-bit"}
_SENSOR_WHITES = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)  # 8, 10, 12, 14 and 16 bits
_MIN_BYTE_FLOAT = 2.0  # floats that end below this may as well be 0 to 1 with some overshoot
_TWELVE_BITS = 4095
_SCALED_BY_PILLOW = ("PPM", "JPEG2000", "AVIF")  # whose deeper colours arrive as 8 bits

_WHITE_IS_ZERO = 0  # a value of the TIFF tag PhotometricInterpretation
_PLANES_APART = 2  # and of PlanarConfiguration

Whites = dict[str, float]  # for each kind of image: float, integer or byte


class NotANumber(UserError):
    """One image is unusable, which says nothing of the others."""


def counts_from_white(image: Image.Image) -> bool:
    """Say whether it is a deep TIFF in which zero is white. Pillow turns only those of 8 bits round."""
    return kind_of(image) != "byte" and _tag(image, ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO


def kind_of(image: Image.Image) -> str:
    if image.mode == "F":
        return "float"
    return "integer" if image.mode.startswith("I") or _is_deep_colour(image) else "byte"


def to_8_bits(image: Image.Image, whites: Whites) -> Image.Image:
    """Scale an image so that its white is 255. `convert` would clip a deep one instead."""
    kind = kind_of(image)
    pillow_scales = kind == "byte" or (_is_deep_colour(image) and not _has_planes_apart(image))
    if image.mode == "1" or (pillow_scales and kind not in whites):
        return image
    white = whites.get(kind, _TYPE_WHITES[kind])
    stored, alpha = _stored_values(image)
    values = stored.astype(np.float32)
    if not (values.min() >= -ROUNDING and values.max() <= white * (1 + ROUNDING)):
        raise UserError(f"An image runs from {values.min():g} to {values.max():g}, past white at {white:g}.")
    values *= LEVELS / white
    scaled = Image.fromarray(values.round(out=values).astype(np.uint8))
    if alpha is not None:
        opaque = white if alpha.max() <= white else _TYPE_WHITES[kind]
        scaled.putalpha(Image.fromarray((alpha * (LEVELS / opaque)).round().astype(np.uint8)))
    if orientation := image.getexif().get(ExifTags.Base.Orientation):
        scaled.getexif()[ExifTags.Base.Orientation] = orientation
    return scaled


def _tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)


def _has_planes_apart(image: Image.Image) -> bool:
    return bool(_tag(image, ExifTags.Base.PlanarConfiguration) == _PLANES_APART)


def _is_deep_colour(image: Image.Image) -> bool:
    """Say whether a file that is not yet decoded has 16-bit channels, of which Pillow would keep the high 8 bits."""
    tiles = getattr(image, "tile", [])
    if not tiles or image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "TIFF":
        return 16 in _tag(image, ExifTags.Base.BitsPerSample)
    return image.format == "PNG" and ";16" in str(tiles[0].args)


def _stored_values(image: Image.Image) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the grey levels [H, W] or colours [H, W, 3] that a file holds, and its alpha."""
    has_alpha = image.has_transparency_data
    if _is_deep_colour(image):
        values = _deep_colours(image)
    elif kind_of(image) == "byte" and image.mode not in ("L", "RGB"):
        values = np.asarray(image.convert("RGBA" if has_alpha else "RGB"))
    else:
        return np.asarray(image), None
    channels = values.shape[2]
    alpha = values[..., -1] if has_alpha and channels in (2, 4) else None
    return (values[..., 0] if channels == 2 else values[..., :3]), alpha


def _deep_colours(image: Any) -> NDArray[Any]:
    import imagecodecs

    image.fp.seek(0)
    content = image.fp.read()
    if image.format == "PNG":
        return np.asarray(imagecodecs.png_decode(content))
    values = np.asarray(imagecodecs.tiff_decode(content))
    return np.moveaxis(values, 0, -1) if _has_planes_apart(image) else values


@dataclass
class DepthSurvey:
    """The highest value of each kind of image, with the name of the image that has it."""

    pixel_max: float | None = None  # white, if the user has said
    _highest: dict[str, tuple[float, str]] = field(default_factory=dict)
    _dim: list[str] = field(default_factory=list)  # the images of integers that would fit in 12 bits
    _unscaled: dict[str | None, str] = field(default_factory=dict)  # an 8-bit image of each format, below `pixel_max`

    def looks_into(self, image: Image.Image) -> bool:
        """Say whether `add` decodes this image."""
        return kind_of(image) != "byte" or (image.mode != "1" and (self.pixel_max or LEVELS) < LEVELS)

    def add(self, image: Image.Image, name: str) -> None:
        if not self.looks_into(image):
            if (self.pixel_max or LEVELS) > LEVELS:
                self._unscaled.setdefault(image.format, name)
            return
        kind = kind_of(image)
        values, _ = _stored_values(image)
        low = float(values.min())
        high = float(values.max())
        if not np.isfinite([low, high]).all():
            raise NotANumber(f"{name} holds NaN or infinite values")
        if low < -ROUNDING:
            raise UserError(
                f"{name} runs from {low:g} to {high:g}, so black and white are not known. Save it with 8 bits, scaled "
                "as for training."
            )
        self._highest[kind] = max(self._highest.get(kind, (0.0, name)), (high, name))
        if kind == "integer" and 0 < high <= _TWELVE_BITS:
            self._dim.append(name)

    def whites(self) -> Whites:
        """Return white for each kind where it is not the type's own: 1.0 for floats, 65535 for integers."""
        found = {kind: self._white(kind) for kind in self._highest}
        return {kind: white for kind, white in found.items() if white != _TYPE_WHITES[kind]}

    def notes(self, what: str) -> list[Caveat]:
        if self.pixel_max is not None:
            return [self._left_unscaled(format, name, what) for format, name in self._unscaled.items()]
        whites = self.whites()
        notes = []
        for kind, white in whites.items():
            high, _ = self._highest[kind]
            text = (
                f"The range of the {_KIND_NAMES[kind]} images of {what} is ambiguous: their values reach {high:g}, "
                f"so {white:g} was taken for white. Give the right value as --pixel-max."
            )
            notes.append(Caveat(Code.GUESSED_WHITE, text))
        if self._dim and "integer" not in whites:
            _, brightest = self._highest["integer"]
            text = (
                f"Some images of {what} ({len(self._dim):,}), such as {self._dim[0]}, would fit in 12 bits, but "
                f"{brightest} needs 16. All were read as 16-bit, so those come out nearly black."
            )
            notes.append(Caveat(Code.DATA_NOTE, text))
        return notes

    def _left_unscaled(self, format: str | None, name: str, what: str) -> Caveat:
        start = f"--pixel-max {self.pixel_max:g} is beyond the 8 bits"
        if format in _SCALED_BY_PILLOW:
            text = f"{start} that are read of {format} files such as {name}. Save deeper ones as PNG or TIFF."
            return Caveat(Code.GUESSED_WHITE, text)
        return Caveat(Code.DATA_NOTE, f"{start} of some images of {what}, such as {name}, so their white is 255.")

    def _white(self, kind: str) -> float:
        high, name = self._highest[kind]
        if self.pixel_max is not None:
            if high > self.pixel_max * (1 + ROUNDING):
                raise UserError(f"{name} has values up to {high:g}, past the white of --pixel-max {self.pixel_max:g}.")
            return self.pixel_max
        choices: tuple[float, ...] = _SENSOR_WHITES
        if kind == "float":
            choices = (1.0, 255.0) if high >= _MIN_BYTE_FLOAT else (1.0,)
        for white in choices:
            if high <= white * (1 + ROUNDING):
                return white
        raise UserError(f"{name} has values up to {high:g}, so its range is not known. Give white as --pixel-max.")
