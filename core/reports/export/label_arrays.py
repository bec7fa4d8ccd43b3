"""Changes labels in an `.npz` file, and leaves every other array of it alone."""

import io
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import UserError
from faultlens.core.store import files

_LABEL_KEY = re.compile(r"label|target|arr_1|^y|y$", re.IGNORECASE)
_CLASS_NAMES = ("classes", "class_names", "label_names")


def with_new_labels(path: Path, labels: "pd.Series[str]", new_labels: dict[str, str]) -> bytes:
    """Return the file with the new labels. `labels` has those that were audited, by ids such as test/12."""
    split = str(labels.index[0]).partition("/")[0]
    with files.reading(path), np.load(path) as arrays:
        keys = sorted(filter(_LABEL_KEY.search, arrays.files), key=lambda key: _unlikeness(key, split))
        key = next((key for key in keys if _holds(_values(arrays[key]), labels)), None)
        if key is None:
            raise UserError(f"The labels in {path} are no longer those that were audited. Audit it again.")
        names: list[str] = next((arrays[key].astype(str).tolist() for key in _CLASS_NAMES if key in arrays), [])
        array = arrays[key]

    values = _values(array).tolist()
    value_of = {label: values[_row(image)] for image, label in labels.items()}
    for image, label in new_labels.items():
        values[_row(image)] = value_of[label] if label in value_of else _new_value(label, array, names, path)
    content = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(content, "w") as copy:
        for member in source.infolist():
            with source.open(member) as old, copy.open(_like(member), "w", force_zip64=True) as new:
                if member.filename == f"{key}.npy":
                    np.save(new, _as_array_like(array, values))
                else:
                    shutil.copyfileobj(old, new)
    return content.getvalue()


def _like(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    twin = zipfile.ZipInfo(member.filename, member.date_time)
    twin.compress_type = member.compress_type
    return twin


def _row(image: object) -> int:
    return int(str(image).partition("/")[2])


def _unlikeness(key: str, split: str) -> tuple[bool, bool, int]:
    """Two splits may have the same labels in the same order, so the name comes first."""
    return ("train" in key.lower()) != (split == "train"), "test" not in key.lower(), len(key)


def _is_one_hot(array: NDArray[Any]) -> bool:
    return array.ndim == 2 and array.shape[1] > 1


def _values(array: NDArray[Any]) -> NDArray[Any]:
    return array.argmax(1) if _is_one_hot(array) else array.ravel()


def _holds(values: NDArray[Any], labels: "pd.Series[str]") -> bool:
    """Say whether images with the same value always have the same label."""
    rows = [_row(image) for image in labels.index]
    if max(rows) >= len(values):
        return False
    pairs = set(zip(values[rows].tolist(), labels, strict=True))
    return len(pairs) == len({value for value, _ in pairs})


def _new_value(label: str, array: NDArray[Any], names: list[str], path: Path) -> str | bytes | int:
    """Return what the array would hold for a class that none of its audited images has."""
    if array.dtype.kind in "SU":
        return label.encode() if array.dtype.kind == "S" else label
    index = int(label) if label.isdecimal() else None
    if label in names:
        index = names.index(label)
    if index is None or (_is_one_hot(array) and index >= array.shape[1]):
        raise UserError(f"An image was relabelled as {label!r}, for which the labels of {path.name} have no number.")
    return index


def _as_array_like(array: NDArray[Any], values: list[Any]) -> NDArray[Any]:
    if _is_one_hot(array):
        return np.asarray(np.arange(array.shape[1]) == np.array(values)[:, None], dtype=array.dtype)
    changed = np.array(values).reshape(array.shape)
    as_before = changed.astype(array.dtype)
    return as_before if np.array_equal(as_before, changed) else changed  # a longer name, or a larger number
