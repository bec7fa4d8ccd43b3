"""The edits with which the benchmarks plant copies. Each takes and returns a PIL image."""

import io
import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

Edit = Callable[[Image.Image, random.Random], Image.Image]


def _jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer).copy()


def _noisy(image: Image.Image, rng: random.Random) -> Image.Image:
    pixels = np.asarray(image) + np.random.default_rng(rng.randrange(10**9)).normal(0, 8, np.shape(image))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _shifted(image: Image.Image, rng: random.Random, most: float) -> Image.Image:
    across, down = (round(rng.choice((-1, 1)) * rng.uniform(most / 2, most) * side) for side in image.size)
    return image.rotate(0, translate=(across, down))


def _resized(image: Image.Image, share: float) -> Image.Image:
    return image.resize((round(image.width * share), round(image.height * share))).resize(image.size)


def _cropped(image: Image.Image, rng: random.Random, across: float, down: float) -> Image.Image:
    left, top = rng.uniform(0, 1 - across) * image.width, rng.uniform(0, 1 - down) * image.height
    return image.resize(image.size, box=(left, top, left + across * image.width, top + down * image.height))


def _captioned(image: Image.Image, _: random.Random) -> Image.Image:
    image = image.copy()
    image.paste("white", (image.width * 2 // 3, image.height * 7 // 8, image.width - 1, image.height - 1))
    return image


def _watermarked(image: Image.Image, rng: random.Random) -> Image.Image:
    mark = image.copy()
    left, top = rng.randrange(image.width * 2 // 3), rng.randrange(image.height * 3 // 4)
    mark.paste("white", (left, top, left + image.width // 3, top + image.height // 5))
    return ImageEnhance.Sharpness(Image.blend(image, mark, 0.4)).enhance(2)


EDITS: dict[str, Edit] = {
    "JPEG 60": lambda image, _: _jpeg(image, 60),
    "noise": _noisy,
    "lighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "shifted": lambda image, rng: _shifted(image, rng, 0.07),
    "resized": lambda image, _: _resized(image, 0.6),
    "cropped": lambda image, rng: _cropped(image, rng, 0.88, 0.88),
    "captioned": _captioned,
}
# These had no part in choosing the search's limits.
HELD_OUT_EDITS: dict[str, Edit] = {
    "turned by up to 12°": lambda image, rng: image.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR),
    "turned by 90°": lambda image, _: image.rotate(90),
    "cropped unevenly": lambda image, rng: _cropped(image, rng, rng.uniform(0.75, 0.95), rng.uniform(0.75, 0.95)),
    "blurred": lambda image, _: image.filter(ImageFilter.GaussianBlur(image.width / 32)),
    "grey, with a gamma": lambda image, _: (
        image.convert("L").point(lambda v: 255 * (v / 255) ** 0.6).convert(image.mode)
    ),
    "watermarked and sharpened": _watermarked,
    "mirrored, cropped, JPEG 40": lambda image, rng: _jpeg(_cropped(ImageOps.mirror(image), rng, 0.9, 0.9), 40),
}
