"""How an ONNX graph wants a batch of images laid out."""

import math
from dataclasses import dataclass

from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.inputs.models.onnx.graph import Dimensions


@dataclass(frozen=True)
class Layout:
    image: tuple[int, ...]  # the shape of one image
    channels_last: bool = False
    flat: bool = False
    batch: int | None = None  # the only number of images that it takes at once
    has_batch_axis: bool = True

    def arranged(self, x: Tensor) -> Tensor:
        """Return images [N, C, H, W] as [N, *image]."""
        if self.channels_last:
            x = x.permute(0, 2, 3, 1)
        return x.reshape(len(x), *self.image)


def layout_for(dimensions: Dimensions | None, shape: tuple[int, ...], file: str) -> Layout:
    """Return the layout in which images of `shape` [C, H, W] fit the graph's input."""
    if dimensions is None:
        return Layout(shape)
    # [3, 224, 224] is one colour image sooner than three grey ones.
    looks_like_one_image = len(dimensions) == 3 and dimensions[0] == 3
    readings = (False, True) if looks_like_one_image else (True, False)
    for has_batch_axis in readings:
        if layout := _fitting(dimensions, shape, has_batch_axis):
            return layout
    sides = ", ".join(str(side or "any") for side in dimensions)
    advice = "Give its size as --resize"
    if fixed := _fixed_shape(dimensions):
        advice = f"Give --resize {fixed[1]}x{fixed[2]}, or the --resize and --crop that it was trained with"
    raise UserError(f"{file} takes [{sides}], which images of shape {shape} do not fit. {advice}.")


def _fitting(dimensions: Dimensions, shape: tuple[int, ...], has_batch_axis: bool) -> Layout | None:
    wanted = dimensions[1:] if has_batch_axis else dimensions
    batch = dimensions[0] if has_batch_axis else 1
    channels, height, width = shape
    forms = [(shape, False), ((height, width, channels), True)]
    if channels == 1:
        forms.append(((height, width), False))
    for image, channels_last in forms:
        if len(image) == len(wanted) and all(side in (None, own) for side, own in zip(wanted, image, strict=True)):
            return Layout(image, channels_last, batch=batch, has_batch_axis=has_batch_axis)
    if [side for side in wanted if side != 1] == [math.prod(shape)]:
        row = tuple(side or 1 for side in wanted)
        return Layout(row, flat=True, batch=batch, has_batch_axis=has_batch_axis)
    return None


def _fixed_shape(dimensions: Dimensions) -> tuple[int, ...] | None:
    """Return channels, height and width, if the input is a batch of images that states them all."""
    sides = [side for side in dimensions[1:] if side is not None]
    if len(dimensions) != 4 or len(sides) != 3 or sides.count(1) > 1:
        return None
    first, middle, last = sides
    is_channels_last = first not in (1, 3) and last in (1, 3)
    return (last, first, middle) if is_channels_last else (first, middle, last)
