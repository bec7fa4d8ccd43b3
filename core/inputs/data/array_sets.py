"""Data from named arrays: an `.npz` file, or a mapping or a pair handed to the library."""

import hashlib
import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Data, Samples
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import InMemory, Source
from faultlens.core.inputs.data.array_labels import as_written, matched
from faultlens.core.inputs.data.array_splits import divide, may_divide, unread_divider
from faultlens.core.inputs.data.arrays import Scale, Values, as_array, channels_first, resized
from faultlens.core.inputs.data.listings.listing import part_named
from faultlens.core.inputs.data.npz import OnDisk, arrays_in

_ROLES = {"images": "images|image|imgs|inputs|data|arr_0|x", "labels": "labels|label|targets|target|arr_1|y"}
_CLASS_NAMES = ("classes", "class_names", "label_names")
_IMAGE_LIKE = re.compile(r"^x|_x$|image", re.IGNORECASE)
_VALUES_AT_ONCE = 1 << 20
_SURVEYED = 64  # images of an array that stays on disk, from which its range is judged


@dataclass(frozen=True)
class _Keys:
    images: str
    labels: str | None


@dataclass(frozen=True)
class _Split:
    original: Source
    fitted: Source  # at the model's size
    steps: Preprocessing
    labels: list[str]  # as they are written

    def add_images_to(self, digest: "hashlib._Hash") -> None:
        digest.update(repr((self.fitted.shape, self.steps.resize, self.steps.crop)).encode())
        rows_at_once = max(1, _VALUES_AT_ONCE // math.prod(self.original.shape))
        for rows in torch.arange(len(self.labels)).split(rows_at_once):
            digest.update(self.original.read(rows).numpy().data)


def read_npz(file: BinaryIO, name: str, wanted: DataRequirements) -> Data:
    with arrays_in(file, name) as arrays:
        return from_arrays(arrays, name, wanted)


def from_arrays(arrays: Mapping[str, Any], name: str, wanted: DataRequirements) -> Data:
    """Read `x` and `y`, or such a pair for each split: `x_train`, `val_images`. Images alone have no labels."""
    keys, notes = _keys_by_split(arrays, name)
    what = {split: f"{pair.images} of {name}" if len(arrays) > 2 else name for split, pair in keys.items()}
    sources = _sources({split: arrays[pair.images] for split, pair in keys.items()}, what, wanted, notes)
    splits = {}
    for split, (original, count) in sources.items():
        label_key = keys[split].labels
        written = as_written(arrays[label_key], what[split]) if label_key else ["0"] * count
        if count != len(written):
            raise UserError(f"{what[split]} has {count:,} images but {len(written):,} labels.")
        channels, height, width = original.shape
        steps, size = wanted.preprocessing.for_sizes({(height, width): what[split]}, name)
        fitted = _Resized(original, steps, (channels, *size)) if steps.resize or steps.crop else original
        splits[split] = _Split(original, fitted, steps, written)
    shapes = {images.fitted.shape for images in splits.values()}
    if len(shapes) > 1:
        raise UserError(f"The training and test images of {name} differ in shape.")

    labelled = all(pair.labels for pair in keys.values())
    own_classes = _own_classes(arrays, name)
    all_labels = [label for images in splits.values() for label in images.labels]
    indices, class_map = matched(
        all_labels, own_classes, wanted if labelled else DataRequirements(), shapes.pop(), name
    )
    indices_by_split = indices.split([len(images.labels) for images in splits.values()])

    samples = {}
    digest = hashlib.sha256()
    for (split, images), labels in zip(splits.items(), indices_by_split, strict=True):
        samples[split] = Samples.of(images.fitted, labels, split)
        images.add_images_to(digest)
        digest.update(labels.numpy().data)
    samples = _divided(samples, keys, arrays, name, notes, digest)
    only_training = "test" not in samples
    return Data(
        name=name,
        test=samples["train" if only_training else "test"],
        train=None if only_training else samples.get("train"),
        classes=class_map.classes,
        fingerprint=digest.hexdigest(),
        only_training=only_training,
        labelled=labelled,
        written_labels={} if class_map.labels_are_indices else class_map.written,
        tags=class_map.tags,
        notes=tuple(notes + class_map.notes),
    )


def _divided(
    samples: dict[str, Samples],
    keys: dict[str, _Keys],
    arrays: Mapping[str, Any],
    name: str,
    notes: list[Caveat],
    digest: "hashlib._Hash",
) -> dict[str, Samples]:
    """Follow arrays such as `test_idx`. Beside x_test they only tell where its images came from."""
    split, pair = next(iter(keys.items()))
    if _meaning(pair.images) in (("images", "test"), ("images", "val")):
        return samples
    others = [key for key in arrays if isinstance(key, str) and _meaning(key) is None]
    if len(samples) > 1:
        notes += [unread_divider(key, name) for key in others if may_divide(key)]
        return samples
    every = samples[split]
    masks = divide(arrays, others, len(every), name, notes)
    if masks is None:
        return samples
    divided = {}
    for split, mask in masks.items():
        digest.update(split.encode() + mask.tobytes())
        divided[split] = Samples.of(every.source, every.labels, split).take(torch.from_numpy(mask))
    return divided


def _own_classes(arrays: Mapping[str, Any], name: str) -> list[str] | None:
    offered = [as_array(arrays[key]) for key in arrays if key in _CLASS_NAMES]
    return next((as_written(names, name) for names in offered if names.ndim == 1), None)


def _keys_by_split(arrays: Mapping[str, Any], name: str) -> tuple[dict[str, _Keys], list[Caveat]]:
    """Return the keys of the test images, then of the training images, as far as there are any; and warnings."""
    parts = _keys_by_part(arrays, name)
    listed = ", ".join(map(str, arrays)) or "nothing"
    if not parts:
        raise UserError(f"{name} needs x_train, y_train, x_test and y_test, or x and y. It has: {listed}.")
    chosen = {}
    if testing := [pair for part, pair in parts.items() if part != "train"]:
        chosen["test"] = min(testing, key=lambda pair: pair.labels is None)  # those without labels give way to val
    if "train" in parts:
        chosen["train"] = parts["train"]
    for pair in chosen.values():
        if pair.labels is None and len(arrays) > 1:
            raise UserError(f"{name} has {pair.images} but no labels for it, such as y or y_test. It has: {listed}.")

    notes = []
    used = [pair.images for pair in chosen.values()]
    unused = [str(key) for key in arrays if key not in used and _IMAGE_LIKE.search(str(key))]
    unused += [pair.images for pair in parts.values() if pair.images not in used + unused]
    if unused:
        notes.append(Caveat(Code.DATA_NOTE, f"{used[0]} of {name} is measured, and {', '.join(unused)} is not used."))
    return chosen, notes


def _keys_by_part(arrays: Mapping[str, Any], name: str) -> dict[str, _Keys]:
    """Return the keys of each part that has images, the fittest for testing first."""
    by_meaning: dict[tuple[str, str], str] = {}
    for key in arrays:
        meaning = _meaning(str(key))
        if meaning is None:
            continue
        earlier = by_meaning.setdefault(meaning, key)
        if earlier != key:
            role, _ = meaning
            raise UserError(f"{name} has both {earlier} and {key}, and either could be its {role}.")
    return {
        part: _Keys(by_meaning["images", part], by_meaning.get(("labels", part)))
        for part in ("test", "val", "", "train")
        if ("images", part) in by_meaning
    }


def _meaning(key: str) -> tuple[str, str] | None:
    """Return whether a key holds images or labels, and of which part: train, val, test, or "" for all."""
    for role, words in _ROLES.items():
        for pattern in (rf"(?:{words})[_ -]?(.*)", rf"(.*?)[_ -]?(?:{words})"):
            match = re.fullmatch(pattern, key.lower())
            if match is None:
                continue
            rest = match[1]
            if role == "images" and re.search(_ROLES["labels"], rest):
                continue
            part = part_named(rest) if rest else ""
            if part is not None:
                return role, part
    return None


def _sources(
    images: dict[str, Any], what: dict[str, str], wanted: DataRequirements, notes: list[Caveat]
) -> dict[str, tuple[Source, int]]:
    """Return each split's images and their number, all on one scale."""
    sources: dict[str, tuple[Source, int]] = {}
    held = {
        split: channels_first(as_array(array), what[split])
        for split, array in images.items()
        if not isinstance(array, OnDisk)
    }
    values = {split: Values.of(array, what[split]) for split, array in held.items()}
    for split, array in images.items():
        if isinstance(array, OnDisk):
            rows = np.linspace(0, len(array) - 1, _SURVEYED, dtype=int)
            surveyed = Values.of(array.rows(rows.tolist()), what[split])
            notes += surveyed.notes(what[split], wanted)
            sources[split] = _Stored(array, surveyed.scale(wanted), what[split]), len(array)
            continue
        of_same_type = [values[other] for other in held if held[other].dtype == held[split].dtype]
        together = reduce(operator.or_, of_same_type)
        notes += together.notes(what[split], wanted)
        pixels = together.scale(wanted).pixels(held[split], what[split])
        sources[split] = InMemory(pixels), len(pixels)
    return sources


@dataclass(frozen=True)
class _Stored:
    images: OnDisk
    scale: Scale
    what: str

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.read(torch.zeros(1, dtype=torch.long)).shape[1:])

    def read(self, rows: Tensor) -> Tensor:
        if len(rows) == 0:
            return self.read(torch.zeros(1, dtype=torch.long))[:0]
        return self.scale.pixels(channels_first(self.images.rows(rows.tolist()), self.what), self.what)


@dataclass(frozen=True)
class _Resized:
    original: Source
    steps: Preprocessing
    shape: tuple[int, ...]

    def read(self, rows: Tensor) -> Tensor:
        return resized(self.original.read(rows), self.steps).contiguous()
