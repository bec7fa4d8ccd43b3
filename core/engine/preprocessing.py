"""How a model wants its images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from faultlens.core.base.errors import UserError

Size = tuple[int, int]  # height, width


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resizing and cropping are done once, at load. The rest is the model's first layer: BGR, then mean and std."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    resize: str | None = None  # "256" is the shorter side; "256x256" is height and width
    crop: str | None = None
    interpolation: str = "bilinear"

    def layout(self, height: int, width: int) -> tuple[Size, tuple[int, int, int, int]]:
        """Return the size to resize to, and the top, left, bottom and right of the crop from that."""
        if self.resize and "x" in self.resize:
            height, width = _size(self.resize)
        elif self.resize:
            side = int(self.resize)
            height, width = (
                (side, int(side * width / height)) if height <= width else (int(side * height / width), side)
            )
        down, across = _size(self.crop) if self.crop else (height, width)
        if down > height or across > width:
            raise UserError(
                f"A crop of {down}x{across} does not fit an image of {height}x{width}. Give a larger --resize."
            )
        top, left = round((height - down) / 2), round((width - across) / 2)
        return (height, width), (top, left, top + down, left + across)

    def for_sizes(self, sizes: Mapping[Size, str], what: str) -> tuple[Self, Size]:
        """Return the steps for images of these sizes, each with an example's name, and the one size that results.

        Images that are all at the final size already, such as exported cases, are left as they are.
        """
        if self.crop and set(sizes) == {_size(self.crop)}:
            return replace(self, resize=None, crop=None), _size(self.crop)
        results: dict[Size, str] = {}
        for size, example in sizes.items():
            top, left, bottom, right = self.layout(*size)[1]
            results.setdefault((bottom - top, right - left), example)
        if len(results) > 1:
            examples = " and ".join(f"{name} is {h}x{w}" for (h, w), name in list(results.items())[:2])
            raise UserError(
                f"The images of {what} differ in size: {examples}. Give --resize 256 --crop 224, or your model's own."
            )
        return self, next(iter(results))

    def require_channels(self, channels: int) -> None:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if values and len(values) not in (1, channels):
                raise UserError(f"{name} has {len(values)} values, but the images have {channels} channels.")


def _size(text: str) -> Size:
    height, _, width = text.partition("x")
    return int(height), int(width or height)
