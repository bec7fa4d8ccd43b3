"""Images of more than 8 bits. Their files do not say which value is white, so a whole data set's values decide."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from faultlens.core.base.caveats import Caveat, Code
from faultlens.core.base.errors import UserError
from faultlens.core.engine.pixels import LEVELS

ROUNDING = 1e-5  # how far outside [0, 1] float arithmetic may have left a pixel

_TYPE_WHITES = {"float": 1.0, "integer": 65535.0}
_KIND_NAMES = {"float": "float", "integer": "16- or 32-bit"}
_SENSOR_WHITES = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)  # 8, 10, 12, 14 and 16 bits
_LEAST_BYTE_FLOAT = 2.0  # floats that end below this may as well be 0 to 1 with some overshoot
_TWELVE_BITS = 4095
_DARK = 64  # the high byte of 14 bits stays below this

_PHOTOMETRIC = 262  # the TIFF tag
_WHITE_IS_ZERO = 0  # one of its values

Whites = dict[str, float]  # for each kind of deep image, float or integer


class NotANumber(UserError):
    """One image is unusable, which says nothing of the others."""


def counts_from_white(image: Image.Image) -> bool:
    """Say whether it is a deep TIFF in which zero is white. Pillow turns only those of 8 bits round."""
    return deep_kind(image) is not None and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO


def deep_kind(image: Image.Image) -> str | None:
    if image.mode == "F":
        return "float"
    return "integer" if image.mode.startswith("I") else None


def is_deep_colour(image: Image.Image) -> bool:
    """Say whether a file that is not yet decoded has 16-bit channels, of which Pillow keeps the high 8 bits."""
    if deep_kind(image) is not None or image.format not in ("PNG", "TIFF"):
        return False
    tiles = getattr(image, "tile", [])
    return bool(tiles) and ";16" in str(tiles[0].args)


def to_8_bits(image: Image.Image, whites: Whites) -> Image.Image:
    """Scale a deep image. `convert` would clip it to 255 instead."""
    if (kind := deep_kind(image)) is None:
        return image
    white = whites.get(kind, _TYPE_WHITES[kind])
    values = np.array(image, dtype=np.float32)
    if not (values.min() >= -ROUNDING and values.max() <= white * (1 + ROUNDING)):
        raise UserError(f"An image runs from {values.min():g} to {values.max():g}, past white at {white:g}.")
    values *= LEVELS / white
    return Image.fromarray(values.round(out=values).astype(np.uint8))


@dataclass
class DepthSurvey:
    """The highest value of each kind of deep image, with the name of the image that has it."""

    pixel_max: float | None = None  # white, if the user has said
    _highest: dict[str, tuple[float, str]] = field(default_factory=dict)
    _dim: list[str] = field(default_factory=list)  # the images of integers that would fit in 12 bits
    _highest_colour: int | None = None

    def add(self, image: Image.Image, name: str, deep_colour: bool = False) -> None:
        if deep_colour:
            self._highest_colour = max(self._highest_colour or 0, int(np.asarray(image.convert("RGB")).max()))
        if (kind := deep_kind(image)) is None:
            return
        values = np.asarray(image)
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
        whites = self.whites()
        notes = []
        if self.pixel_max is None:
            for kind, white in whites.items():
                high, _ = self._highest[kind]
                notes.append(
                    f"The range of the {_KIND_NAMES[kind]} images of {what} is ambiguous: their values reach {high:g}, "
                    f"so {white:g} was taken for white. Give the right value as --pixel-max."
                )
        if self._dim and self.pixel_max is None and "integer" not in whites:
            _, brightest = self._highest["integer"]
            notes.append(
                f"Some images of {what} ({len(self._dim):,}), such as {self._dim[0]}, would fit in 12 bits, but "
                f"{brightest} needs 16. All were read as 16-bit, so those come out nearly black. If that is right, "
                "give --pixel-max 65535."
            )
        has_other_white = self.pixel_max not in (None, _TYPE_WHITES["integer"])
        if self._highest_colour is not None and (self._highest_colour < _DARK or has_other_white):
            notes.append(
                f"The 16-bit colour images of {what} were read with 65535 as white, and seem to use less of that "
                "range, as 12-bit images do. They then come out dark: save them with 8 bits."
            )
        return [Caveat(Code.GUESSED_WHITE, text) for text in notes]

    def _white(self, kind: str) -> float:
        high, name = self._highest[kind]
        if self.pixel_max is not None:
            choices: tuple[float, ...] = (self.pixel_max,)
        elif kind == "float":
            choices = (1.0, 255.0) if high >= _LEAST_BYTE_FLOAT else (1.0,)
        else:
            choices = _SENSOR_WHITES
        for white in choices:
            if high <= white * (1 + ROUNDING):
                return white
        raise UserError(f"{name} has values up to {high:g}, so its range is not known. Give white as --pixel-max.")
