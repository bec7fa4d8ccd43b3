"""How a model wants its images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from PIL import Image

from faultlens.core.base import UserError, limits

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
    pad: bool = False  # a crop may be larger than the image, and is then filled with black
    round_down: bool = False  # an odd margin is split as in transformers; torchvision rounds to an even number

    def resized_size(self, height: int, width: int) -> Size:
        if not self.resize:
            return height, width
        if "x" in self.resize:
            return _size(self.resize)
        side = int(self.resize)
        if height <= width:
            return side, int(side * width / height)
        return int(side * height / width), side

    def oversize(self, height: int, width: int) -> str | None:
        """Say why an image of this size cannot be resized, if it cannot."""
        down, across = self.resized_size(height, width)
        if down * across <= limits.PIXELS:
            return None
        return f"--resize {self.resize} would make its {height}x{width} more than {limits.PIXELS:,} pixels"

    def layout(self, height: int, width: int) -> tuple[Size, tuple[int, int, int, int]]:
        """Return the size to resize to, and the top, left, bottom and right of the crop from that."""
        if cause := self.oversize(height, width):
            raise UserError(f"An image is too long and thin: {cause}.")
        height, width = self.resized_size(height, width)
        down, across = _size(self.crop) if self.crop else (height, width)
        if (down > height or across > width) and not self.pad:
            raise UserError(
                f"A crop of {down}x{across} does not fit an image of {height}x{width}. Give a larger --resize."
            )
        top = self._margin(height - down)
        left = self._margin(width - across)
        return (height, width), (top, left, top + down, left + across)

    def fitted(self, image: Image.Image) -> Image.Image:
        """Return the image resized and cropped."""
        (height, width), (top, left, bottom, right) = self.layout(image.height, image.width)
        resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        return resized.crop((left, top, right, bottom))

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
        advice = "Give --resize 256 --crop 224, or your model's own."
        if len(results) > 1:
            examples = " and ".join(f"{name} is {h}x{w}" for (h, w), name in list(results.items())[:2])
            raise UserError(f"The images of {what} differ in size: {examples}. {advice}")
        (height, width), example = results.popitem()
        if height * width > limits.INPUT_PIXELS or (self.resize and max(height, width) > limits.INPUT_SIDE):
            raise UserError(
                f"{example} would reach the model as {height}x{width}, and the limit is "
                f"{limits.INPUT_SIDE}x{limits.INPUT_SIDE}. {advice}"
            )
        return self, (height, width)

    def require_channels(self, channels: int) -> None:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if values and len(values) not in (1, channels):
                raise UserError(f"{name} has {len(values)} values, but the images have {channels} channels.")

    def _margin(self, spare: int) -> int:
        return int(spare / 2) if self.round_down or spare < 0 else round(spare / 2)


def _size(text: str) -> Size:
    height, _, width = text.partition("x")
    return int(height), int(width or height)
