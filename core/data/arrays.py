"""Images and labels that arrive as arrays: from an `.npz` file, or live."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, brief
from faultlens.core.data.npz import OnDisk, arrays_in
from faultlens.core.engine.data import Data
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import InMemory, Samples, Source

_ROUNDING = 1e-5  # how far outside [0, 1] float arithmetic may have left a pixel


def read_npz(file: BinaryIO, name: str, steps: Preprocessing) -> Data:
    return from_arrays(arrays_in(file, name), name, steps)


def from_arrays(arrays: Mapping[str, Any], name: str, steps: Preprocessing) -> Data:
    """Read `x_train`, `y_train`, `x_test` and `y_test`, or `x` and `y`. `x` alone has no labels."""
    labelled = set(arrays) != {"x"}
    arrays = arrays if labelled else {**arrays, "y": np.zeros(len(arrays["x"]))}
    splits: dict[str, Samples] = {}
    digest = hashlib.sha256()
    for split, suffix in (("test", ""), ("test", "_test"), ("train", "_train")):
        if f"x{suffix}" not in arrays:
            continue
        what = f"x{suffix} of {name}" if len(arrays) > 2 else name
        if f"y{suffix}" not in arrays:
            raise UserError(f"{name} has x{suffix} but no labels y{suffix}.")
        images, labels = arrays[f"x{suffix}"], as_labels(arrays[f"y{suffix}"], what)
        whole: Source = _Stored(images) if isinstance(images, OnDisk) else InMemory(as_pixels(images, what, steps))
        count = len(whole.pixels if isinstance(whole, InMemory) else images)
        if count != len(labels):
            raise UserError(f"{what} has {count:,} images but {len(labels):,} labels.")
        own, size = steps.for_sizes({(whole.shape[1], whole.shape[2]): what}, name)
        source = _Resized(whole, own, (whole.shape[0], *size)) if own.resize or own.crop else whole
        splits[split] = Samples.of(source, labels, split)
        digest.update(repr((source.shape, own.resize, own.crop)).encode())
        for rows in torch.arange(count).split(max(1, (1 << 20) // math.prod(whole.shape))):
            digest.update(whole.read(rows).numpy().data)
        digest.update(labels.numpy().data)
    if not splits:
        raise UserError(f"{name} needs x_train, y_train, x_test and y_test, or x and y. It has: {', '.join(arrays)}.")
    if len({samples.shape for samples in splits.values()}) > 1:
        raise UserError(f"The training and test images of {name} differ in shape.")
    count = max(2, 1 + max(int(samples.labels.max()) for samples in splits.values()))
    test = splits.pop("test") if "test" in splits else splits.pop("train")
    classes = tuple(map(str, range(count)))
    return Data(
        name=name,
        test=test,
        train=splits.get("train"),
        classes=classes,
        fingerprint=digest.hexdigest(),
        labelled=labelled,
    )


def resized(pixels: Tensor, steps: Preprocessing) -> Tensor:
    """Return images [N, C, H, W] resized and cropped, in their own type."""
    size, (top, left, bottom, right) = steps.layout(*pixels.shape[2:])
    if size != pixels.shape[2:]:
        mode = "bicubic" if steps.interpolation == "bicubic" else "bilinear"
        scaled = F.interpolate(pixels.float(), size, mode=mode, antialias=True)
        pixels = scaled.clamp(0, 1) if pixels.is_floating_point() else scaled.round().clamp(0, 255).to(torch.uint8)
    return pixels[:, :, top:bottom, left:right]


@dataclass(frozen=True)
class _Stored:
    images: OnDisk

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.read(torch.zeros(1, dtype=torch.long)).shape[1:])

    def read(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(_upright(self.images.rows(rows.tolist()))))


@dataclass(frozen=True)
class _Resized:
    whole: Source
    steps: Preprocessing
    shape: tuple[int, ...]

    def read(self, rows: Tensor) -> Tensor:
        return resized(self.whole.read(rows), self.steps).contiguous()


def as_pixels(images: Any, what: str, steps: Preprocessing) -> Tensor:
    """Return images [N, C, H, W], as uint8 or as floats in [0, 1]. Normalised ones are undone; nothing is clipped."""
    array = _channels_first(_as_array(images), what)
    if array.dtype.kind not in "buif":
        raise UserError(f"{what} must hold numbers, not {array.dtype}.")
    low, high = float(array.min()), float(array.max())
    whole = array.dtype.kind in "ui" or (high > 2 and bool((array == np.floor(array)).all()))
    if whole and low >= 0 and high <= 255:
        return torch.from_numpy(np.array(array, dtype=np.uint8, order="C"))
    if not np.isfinite([low, high]).all():
        raise UserError(f"{what} holds NaN or infinite values.")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        steps.require_channels(array.shape[1])
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in (steps.mean or 0.0, steps.std or 1.0))
        array = (array * std + mean)[:, :: -1 if steps.bgr else 1]
        if array.min() < -_ROUNDING or array.max() > 1 + _ROUNDING:
            raise UserError(
                f"{what} runs from {low:.3g} to {high:.3g}, so it looks normalised. Give plain pixels (uint8, or "
                "floats from 0 to 1), or the mean and std that it was normalised with."
            )
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C")).clamp_(0, 1)


def as_labels(labels: Any, what: str) -> Tensor:
    """Return class indices [N], also from a column of them or from one-hot rows."""
    array = _as_array(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    numeric = array.ndim == 1 and array.dtype.kind in "buif"
    if not numeric or not ((array >= 0) & (array < limits.CLASSES) & (array == np.floor(array.astype(float)))).all():
        raise UserError(f"The labels for {what} must be class indices 0, 1, 2, ..., one for each image.")
    return torch.from_numpy(array.astype(np.int64))


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()  # type: ignore[no-any-return]
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return _as_array(torch.stack(list(values)))
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"The data does not form an array. Are all images of one size? {brief(error)}") from error


def _channels_first(array: NDArray[Any], what: str) -> NDArray[Any]:
    if array.ndim not in (3, 4) or array.size == 0:
        raise UserError(f"{what} must be images [N, C, H, W], [N, H, W, C] or [N, H, W], not {list(array.shape)}.")
    return _upright(array)


def _upright(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 3:
        return array[:, None]
    first, last = array.shape[1], array.shape[3]
    channels_last = first not in (1, 3) and (last in (1, 3) or last < first)
    return array.transpose(0, 3, 1, 2) if channels_last else array
