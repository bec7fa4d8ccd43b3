"""How an ONNX graph wants a batch of images laid out."""

import math
from dataclasses import dataclass

from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.models.onnx.graph import Dimensions


@dataclass(frozen=True)
class Layout:
    image: tuple[int, ...]  # the shape of one image
    channels_last: bool = False
    flat: bool = False
    batch: int | None = None  # the only number of images that it takes at once
    has_batch_axis: bool = True

    def arranged(self, x: Tensor) -> Tensor:
        """Return images [N, C, H, W] as [N, *image]."""
        return (x.permute(0, 2, 3, 1) if self.channels_last else x).reshape(len(x), *self.image)


def layout_for(dimensions: Dimensions | None, shape: tuple[int, ...], file: str) -> Layout:
    """Return the layout in which images of `shape` [C, H, W] fit the graph's input."""
    if dimensions is None:
        return Layout(shape)
    channels, height, width = shape
    forms = [(shape, False), ((height, width, channels), True)] + ([((height, width), False)] if channels == 1 else [])
    # [3, 224, 224] is one colour image sooner than three grey ones.
    for has_batch_axis in (False, True) if len(dimensions) == 3 and dimensions[0] == 3 else (True, False):
        wanted, batch = (dimensions[1:], dimensions[0]) if has_batch_axis else (dimensions, 1)
        for image, channels_last in forms:
            if len(image) == len(wanted) and all(side in (None, own) for side, own in zip(wanted, image, strict=True)):
                return Layout(image, channels_last, batch=batch, has_batch_axis=has_batch_axis)
        if [side for side in wanted if side != 1] == [math.prod(shape)]:
            row = tuple(side or 1 for side in wanted)
            return Layout(row, flat=True, batch=batch, has_batch_axis=has_batch_axis)
    sides = ", ".join(str(side or "any") for side in dimensions)
    advice = "Give its size as --resize"
    if fixed := fixed_shape(dimensions):
        advice = f"Give --resize {fixed[1]}x{fixed[2]}, or the --resize and --crop that it was trained with"
    raise UserError(f"{file} takes [{sides}], which images of shape {shape} do not fit. {advice}.")


def fixed_shape(dimensions: Dimensions | None) -> tuple[int, ...] | None:
    """Return channels, height and width, if the input is a batch of images that states them all."""
    sides = [side for side in (dimensions or ())[1:] if side is not None]
    if len(dimensions or ()) != 4 or len(sides) != 3 or sides.count(1) > 1:
        return None
    return (sides[2], sides[0], sides[1]) if sides[0] not in (1, 3) and sides[2] in (1, 3) else tuple(sides)
