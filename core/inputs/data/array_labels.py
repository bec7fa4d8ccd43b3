"""Labels that arrive as an array: indices, one-hot rows or names."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data import tags
from faultlens.core.inputs.data.arrays import NUMBER_KINDS, as_array
from faultlens.core.inputs.data.class_names import ClassMap, class_map, indexed_class_map, whole_numbers


def as_written(labels: Any, what: str) -> list[str]:
    """Return a text for each image, as a label file would have it."""
    array = as_array(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif _is_one_hot(array):
        array = array.argmax(1)
    elif array.ndim == 2 and array.dtype.kind in NUMBER_KINDS and np.isin(array, (0, 1)).all():
        names = list(map(str, range(array.shape[1])))
        return [tags.of_columns(names, row) for row in array.tolist()]
    if array.ndim == 1 and array.dtype.kind == "S":
        return [label.decode(errors="backslashreplace") for label in array.tolist()]
    if array.ndim == 1 and array.dtype.kind in "UO" and all(isinstance(label, str) for label in array.tolist()):
        return [label.strip() for label in array.tolist()]
    numeric = array.ndim == 1 and array.dtype.kind in NUMBER_KINDS and np.isfinite(array).all()
    if not numeric or (array != np.floor(array.astype(float))).any():
        raise UserError(f"The labels for {what} must be class indices 0, 1, 2, ... or names, one for each image.")
    return [str(int(label)) for label in array.tolist()]


def _is_one_hot(array: NDArray[Any]) -> bool:
    if array.ndim != 2 or array.dtype.kind not in NUMBER_KINDS:
        return False
    return bool(np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all())


def matched(
    labels: Sequence[str],
    own_classes: Sequence[str] | None,
    wanted: DataRequirements,
    shape: tuple[int, ...],
    what: str,
) -> tuple[Tensor, ClassMap]:
    """Return each image's class in the model. `own_classes` are the names that the data gives its indices."""
    count_outputs = partial(wanted.count_outputs, shape)
    own = list(own_classes or ())
    distinct = set(labels)
    if tagged := tags.tag_map(distinct, replace(wanted, classes=wanted.classes or tuple(own)), what, count_outputs):
        return torch.tensor([tagged.indices[label] for label in labels]), tagged
    numbers = whole_numbers(distinct)
    all_index_own = all(label in numbers and numbers[label] < len(own) for label in distinct)
    if all_index_own and len(set(own)) == len(own):
        labels = [own[numbers[label]] for label in labels]
        found = indexed_class_map(own, wanted.classes, what, count_outputs)
    else:
        found = class_map(labels, wanted.classes, what, count_outputs)
    return torch.tensor([found.indices[label] for label in labels]), found
