"""Arrays that divide one array of images into training and test images: indices, masks, or a word for each image."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.inputs.data.arrays import NUMBER_KINDS, as_array
from faultlens.core.inputs.data.listings.listing import part_named
from faultlens.core.inputs.data.npz import OnDisk

_ROWS = r"idxs?|ixs?|inds?|index|indexes|indices|ids?|masks?|rows|flags?"
_OF_ONE_PART = re.compile(rf"(?:(?:is|in|{_ROWS})[_ -]?)?(.+?)(?:[_ -]?(?:{_ROWS}))?")
_SHORT_PARTS = {"tr": "train", "trn": "train", "va": "val", "te": "test", "tst": "test"}
_MAY_DIVIDE = re.compile(
    r"split|subset|fold(?!er)|partition|^(set|phase|usage)s?$"
    rf"|(^|_)(train|val|test)[a-z]*_(.*_)?({_ROWS}|size|count|frac|fraction)(_|\d|$)"
    rf"|(^n|^num|^is|{_ROWS})_(train|val(?!id$)|test)"
)
_NO_PARTS = ("valid", "dev_id")  # these more often mean a sound row, and a device
_ID = re.compile(r"(^|_)ids?$")

Mask = NDArray[np.bool_]


def may_divide(key: str) -> bool:
    return _part_of(key) is not None or bool(_MAY_DIVIDE.search(key.lower()))


def divide(
    arrays: Mapping[str, Any], others: list[str], count: int, name: str, notes: list[Caveat]
) -> dict[str, Mask] | None:
    """Return which of `count` images are for testing and which for training; None if the `others` keys do not say.

    As with folders, test comes before val. Where only one side is given, the rest of the images are the other.
    """
    found: dict[str, Mask] = {}
    unread = []
    dividers = {key: _values(arrays, key) for key in others if may_divide(key)}
    has_own_ids = any(_ID.search(key.lower()) for key in others if key not in dividers)
    first_row = _first_row([values for key, values in dividers.items() if _part_of(key)], count)
    for key, values in dividers.items():
        if values is None:
            continue
        part = _part_of(key)
        if part is None:
            masks = _by_word(values, count)
        elif has_own_ids and _ID.search(key.lower()):  # which it lists, and not rows
            masks = None
        else:
            mask = _as_mask(values, count, first_row)
            masks = None if mask is None else {part: mask}
        if masks is None or any(not np.array_equal(found.get(part, mask), mask) for part, mask in masks.items()):
            unread.append(key)
        else:
            found |= masks
    # Beside a split that was read, an array such as the folds of the training images says nothing against it.
    if doubtful := [key for key in unread if not found or _part_of(key)]:
        notes.append(unread_divider(doubtful[0], name))
    if not found:
        return None
    train = found.get("train", ~np.logical_or.reduce(list(found.values())))
    test = next((found[part] for part in ("test", "val") if part in found and found[part].any()), ~train)
    return {split: mask for split, mask in (("test", test), ("train", train)) if mask.any()}


def unread_divider(key: str, name: str) -> Caveat:
    return Caveat(
        Code.GUESSED_SPLIT,
        f"{key} of {name} may say which images are for testing, but could not be followed. Save the test images as "
        "x_test and y_test, or their rows as test_idx, counting from 0.",
    )


def _part_of(key: str) -> str | None:
    """Return the part whose images a key such as `test_idx` or `is_train` lists."""
    match = _OF_ONE_PART.fullmatch(key.lower())
    if match is None or key.lower() in _NO_PARTS:
        return None
    is_alone = match[1] == key.lower()
    return part_named(match[1]) or (None if is_alone else _SHORT_PARTS.get(match[1]))


def _values(arrays: Mapping[str, Any], key: str) -> NDArray[Any] | None:
    """Return an array without its axes of length 1; None for pictures, such as masks of segmentation."""
    try:
        stored = arrays[key]
        values = None if isinstance(stored, OnDisk) else np.atleast_1d(as_array(stored).squeeze())
    except UserError:  # it is pickled, or ragged
        return np.array([None])
    return values if values is not None and values.ndim < 3 else None


def _are_whole(values: NDArray[Any]) -> bool:
    return values.ndim == 1 and values.dtype.kind in NUMBER_KINDS and bool((values.astype(float) % 1 == 0).all())


def _is_mask(values: NDArray[Any], count: int) -> bool:
    return len(values) == count and bool(np.isin(values, (0, 1)).all())


def _first_row(listed: list[NDArray[Any] | None], count: int) -> int:
    """Return 1 if indices count from there, as those of MATLAB and R do: none is 0, and one is past the last row."""
    indices = [values for values in listed if values is not None and _are_whole(values) and not _is_mask(values, count)]
    every = np.concatenate([[], *indices])
    return 1 if len(every) and every.min() >= 1 and every.max() == count else 0


def _as_mask(values: NDArray[Any], count: int, first_row: int) -> Mask | None:
    if not _are_whole(values):
        return None
    if _is_mask(values, count):
        return values.astype(bool)
    rows = values.astype(np.int64) - first_row
    if values.dtype == bool or ((rows < 0) | (rows >= count)).any() or len(np.unique(rows)) < len(rows):
        return None
    return np.isin(np.arange(count), rows)


def _by_word(values: NDArray[Any], count: int) -> dict[str, Mask] | None:
    """Read train, val or test for each image, or one such word for all."""
    if values.dtype.kind not in "USO" or values.shape not in ((1,), (count,)):
        return None
    words = np.broadcast_to(values.astype(str), count)
    parts = {word: part_named(word) for word in set(words.tolist())}
    if None in parts.values():
        return None
    of_images = np.array([parts[word] for word in words.tolist()])
    return {part: of_images == part for part in ("train", "val", "test") if part in parts.values()}
