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

from faultlens.core.base.errors import UserError
from faultlens.core.data.array_labels import as_written, matched
from faultlens.core.data.arrays import Values, as_array, channels_first, resized
from faultlens.core.data.listings.listing import part_named
from faultlens.core.data.npz import OnDisk, arrays_in
from faultlens.core.engine.data import Data, Wanted
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import InMemory, Samples, Source

_ROLES = {"images": "images|image|imgs|inputs|data|arr_0|x", "labels": "labels|label|targets|target|arr_1|y"}
_CLASS_NAMES = ("classes", "class_names", "label_names")
_DIVIDER = re.compile(r"split|subset|fold|partition|(train|val|test).*(id|ind|mask)|is_(train|val|test)", re.IGNORECASE)
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class _Keys:
    images: str
    labels: str | None


def read_npz(file: BinaryIO, name: str, wanted: Wanted) -> Data:
    with arrays_in(file, name) as arrays:
        return from_arrays(arrays, name, wanted)


def from_arrays(arrays: Mapping[str, Any], name: str, wanted: Wanted) -> Data:
    """Read `x` and `y`, or such a pair for each split: `x_train`, `val_images`. Images alone have no labels."""
    keys, notes = _keys_by_split(arrays, name)
    what = {split: f"{pair.images} of {name}" if len(arrays) > 2 else name for split, pair in keys.items()}
    wholes = _sources({split: arrays[pair.images] for split, pair in keys.items()}, what, wanted, notes)
    written, sources, steps = dict[str, list[str]](), dict[str, Source](), dict[str, Preprocessing]()
    for split, (whole, count) in wholes.items():
        key = keys[split].labels
        written[split] = as_written(arrays[key], what[split]) if key else ["0"] * count
        if count != len(written[split]):
            raise UserError(f"{what[split]} has {count:,} images but {len(written[split]):,} labels.")
        own, size = wanted.preprocessing.for_sizes({(whole.shape[1], whole.shape[2]): what[split]}, name)
        sources[split] = _Resized(whole, own, (whole.shape[0], *size)) if own.resize or own.crop else whole
        steps[split] = own
    shapes = {source.shape for source in sources.values()}
    if len(shapes) > 1:
        raise UserError(f"The training and test images of {name} differ in shape.")

    labelled = all(pair.labels for pair in keys.values())
    offered = [as_array(arrays[key]) for key in arrays if key in _CLASS_NAMES]
    own_classes = next((as_written(names, name) for names in offered if names.ndim == 1), None)
    every = [label for labels in written.values() for label in labels]
    indices, found = matched(every, own_classes, wanted if labelled else Wanted(), shapes.pop(), name)
    splits, digest = dict[str, Samples](), hashlib.sha256()
    for (split, (whole, count)), labels in zip(
        wholes.items(), indices.split([n for _, n in wholes.values()]), strict=True
    ):
        splits[split] = Samples.of(sources[split], labels, split)
        digest.update(repr((sources[split].shape, steps[split].resize, steps[split].crop)).encode())
        for rows in torch.arange(count).split(max(1, _VALUES_AT_ONCE // math.prod(whole.shape))):
            digest.update(whole.read(rows).numpy().data)
        digest.update(labels.numpy().data)
    are_indices = all(label == str(index) for label, index in found.indices.items())
    return Data(
        name=name,
        test=splits["test"] if "test" in splits else splits["train"],
        train=splits.get("train") if "test" in splits else None,
        classes=found.classes,
        fingerprint=digest.hexdigest(),
        only_training="test" not in splits,
        labelled=labelled,
        written_labels={} if are_indices else found.indices,
        notes=tuple(notes + found.notes),
    )


def _keys_by_split(arrays: Mapping[str, Any], name: str) -> tuple[dict[str, _Keys], list[str]]:
    """Return the keys of the test images, then of the training images, as far as there are any; and warnings."""
    found: dict[tuple[str, str], str] = {}
    for key in arrays:
        if (meaning := _meaning(str(key))) and found.setdefault(meaning, key) != key:
            raise UserError(f"{name} has both {found[meaning]} and {key}, and either could be its {meaning[0]}.")
    parts = {
        part: _Keys(found["images", part], found.get(("labels", part)))
        for part in ("test", "val", "", "train")
        if ("images", part) in found
    }
    listed = ", ".join(map(str, arrays)) or "nothing"
    if not parts:
        raise UserError(f"{name} needs x_train, y_train, x_test and y_test, or x and y. It has: {listed}.")
    # Test images without labels give way to val.
    testing = sorted((part for part in parts if part != "train"), key=lambda part: parts[part].labels is None)
    chosen = {"test": parts[testing[0]]} if testing else {}
    if "train" in parts:
        chosen["train"] = parts["train"]
    for pair in chosen.values():
        if pair.labels is None and len(arrays) > 1:
            raise UserError(f"{name} has {pair.images} but no labels for it, such as y or y_test. It has: {listed}.")
    used = [pair.images for pair in chosen.values()]
    unused = [str(key) for key in arrays if key not in used and re.search(r"^x|_x$|image", str(key), re.IGNORECASE)]
    unused += [pair.images for pair in parts.values() if pair.images not in used + unused]
    notes = [f"{used[0]} of {name} is measured, and {', '.join(unused)} is not used."] if unused else []
    if dividers := [str(key) for key in arrays if _meaning(str(key)) is None and _DIVIDER.search(str(key))]:
        notes.append(
            f"{dividers[0]} of {name} may say which images are for testing, but is not used. To measure only those, "
            "save them as x_test and y_test."
        )
    return chosen, notes


def _meaning(key: str) -> tuple[str, str] | None:
    """Return whether a key holds images or labels, and of which part: train, val, test, or "" for all."""
    for role, words in _ROLES.items():
        for pattern in (rf"(?:{words})[_ -]?(.*)", rf"(.*?)[_ -]?(?:{words})"):
            if match := re.fullmatch(pattern, key.lower()):
                part = part_named(match[1]) if match[1] else ""
                if part is not None and not (role == "images" and re.search(_ROLES["labels"], match[1])):
                    return role, part
    return None


def _sources(
    images: dict[str, Any], what: dict[str, str], wanted: Wanted, notes: list[str]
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
            sources[split] = _Stored(array), len(array)
            continue
        together = reduce(operator.or_, (values[other] for other in held if held[other].dtype == held[split].dtype))
        notes += together.notes(what[split], wanted)
        sources[split] = InMemory(together.scale(wanted).pixels(held[split], what[split])), len(held[split])
    return sources


@dataclass(frozen=True)
class _Stored:
    images: OnDisk

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.read(torch.zeros(1, dtype=torch.long)).shape[1:])

    def read(self, rows: Tensor) -> Tensor:
        if len(rows) == 0:
            return torch.empty(0, *self.shape, dtype=torch.uint8)
        return torch.from_numpy(np.ascontiguousarray(channels_first(self.images.rows(rows.tolist()), "The array")))


@dataclass(frozen=True)
class _Resized:
    whole: Source
    steps: Preprocessing
    shape: tuple[int, ...]

    def read(self, rows: Tensor) -> Tensor:
        return resized(self.whole.read(rows), self.steps).contiguous()
