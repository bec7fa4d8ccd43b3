"""Images that arrive as arrays: their axes, the range of their values, and resizing."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError, brief
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data.depth import ROUNDING

NUMBER_KINDS = "buif"  # NumPy's codes for bool, unsigned, signed and float
_TOO_LOW_FOR_BYTES = 2  # floats that are whole numbers count as bytes only if they go beyond this


@dataclass(frozen=True)
class Values:
    """What is known of a data set's numbers. They are judged together: one pale image says nothing."""

    low: float
    high: float
    integer_type: bool
    whole: bool  # all are whole numbers

    @classmethod
    def of(cls, array: NDArray[Any], what: str) -> Self:
        if array.dtype.kind not in NUMBER_KINDS:
            raise UserError(f"{what} must hold numbers, not {array.dtype}.")
        low = float(array.min())
        high = float(array.max())
        if not np.isfinite([low, high]).all():
            raise UserError(f"{what} holds NaN or infinite values.")
        whole = array.dtype.kind != "f" or all(bool((image == np.floor(image)).all()) for image in array)
        return cls(low, high, integer_type=array.dtype.kind in "ui", whole=whole)

    def __or__(self, other: Self) -> Self:
        return replace(
            self,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            integer_type=self.integer_type and other.integer_type,
            whole=self.whole and other.whole,
        )

    def scale(self, wanted: DataRequirements) -> "Scale":
        if wanted.pixel_max not in (None, LEVELS) or (wanted.pixel_max and not self.whole):
            return Scale(white=wanted.pixel_max)
        are_levels = self.integer_type or (self.whole and self.high > _TOO_LOW_FOR_BYTES)
        if are_levels and self.low >= 0 and self.high <= LEVELS:
            return Scale(is_bytes=True)
        is_unit = self.low >= -ROUNDING and self.high <= 1 + ROUNDING
        return Scale(normalised_by=None if is_unit else wanted.preprocessing)

    def notes(self, what: str, wanted: DataRequirements) -> list[Caveat]:
        if self.integer_type and self.high == 1 and wanted.pixel_max is None:
            text = f"{what} holds only 0 and 1, which is black on a range of 0 to 255. Give white as --pixel-max."
            return [Caveat(Code.GUESSED_WHITE, text)]
        return []


@dataclass(frozen=True)
class Scale:
    """How a data set's numbers become pixels. With no field set, they are floats from 0 to 1 already."""

    is_bytes: bool = False
    white: float | None = None
    normalised_by: Preprocessing | None = None

    def pixels(self, array: NDArray[Any], what: str) -> Tensor:
        """Return images [N, C, H, W], as uint8 or as floats in [0, 1]. Nothing is clipped."""
        low = array.min()
        high = array.max()
        if self.white:
            if high > self.white * (1 + ROUNDING):
                raise UserError(f"{what} has values up to {high:g}, past the white of --pixel-max {self.white:g}.")
            array = array.astype(np.float32) / self.white
        elif steps := self.normalised_by:
            steps.require_channels(array.shape[1])
            mean = np.reshape(steps.mean or 0.0, (-1, 1, 1))
            std = np.reshape(steps.std or 1.0, (-1, 1, 1))
            array = array * std + mean
            if steps.bgr:
                array = array[:, ::-1]
        top = LEVELS if self.is_bytes else 1
        if not (array.min() >= -ROUNDING and array.max() <= top + ROUNDING):
            raise UserError(
                f"{what} runs from {float(low):.3g} to {float(high):.3g}, so it looks normalised, or has more than 8 "
                "bits. Give plain pixels (uint8, or floats from 0 to 1), the mean and std that it was normalised "
                "with, or the value of white as --pixel-max."
            )
        if self.is_bytes:
            return torch.from_numpy(np.array(array, dtype=np.uint8, order="C"))
        return torch.from_numpy(np.array(array, dtype=np.float32, order="C")).clamp_(0, 1)


def as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        if values.is_floating_point():
            values = values.float()
        return values.numpy()  # type: ignore[no-any-return]
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return as_array(torch.stack(list(values)))
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"The data does not form an array. Are all images of one size? {brief(error)}") from error


def channels_first(array: NDArray[Any], what: str) -> NDArray[Any]:
    if array.ndim not in (3, 4) or array.size == 0:
        raise UserError(f"{what} must be images [N, C, H, W], [N, H, W, C] or [N, H, W], not {list(array.shape)}.")
    if array.ndim == 3:
        return array[:, None]
    _, first, _, last = array.shape
    channels_last = first not in (1, 3) and (last in (1, 3) or last < first)
    return array.transpose(0, 3, 1, 2) if channels_last else array


def resized(pixels: Tensor, steps: Preprocessing) -> Tensor:
    """Return images [N, C, H, W] resized and cropped, in their own type."""
    (height, width), (top, left, bottom, right) = steps.layout(*pixels.shape[2:])
    if (height, width) != pixels.shape[2:]:
        scaled = _interpolated(pixels.float(), height, width, steps.interpolation)
        pixels = scaled.clamp(0, 1) if pixels.is_floating_point() else scaled.round().clamp(0, LEVELS).byte()
    return F.pad(pixels, (-left, right - width, -top, bottom - height))  # which crops where a margin is negative


def _interpolated(images: Tensor, height: int, width: int, interpolation: str) -> Tensor:
    if interpolation in ("bilinear", "bicubic"):
        return F.interpolate(images, (height, width), mode=interpolation, antialias=True)
    method = Image.Resampling[interpolation.upper()]
    planes = [Image.fromarray(plane).resize((width, height), method) for plane in images.flatten(0, 1).numpy()]
    return torch.from_numpy(np.stack([np.asarray(plane) for plane in planes])).view(len(images), -1, height, width)
