"""Images with several labels each. One label is tested at a time, as a question of yes or no.

Their labels travel as one text for each image, like any other label. Its first character says which form it has.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from faultlens.core.base import UserError
from faultlens.core.base.class_lookup import class_index
from faultlens.core.engine.data import DataRequirements, yes_and_no
from faultlens.core.inputs.data.class_names import ClassMap, indexed_class_map
from faultlens.core.inputs.data.text import folded

_COLUMNS = "\x1f"  # then, for every column, + or - and its name, with this between them
_LIST = "\x1e"  # then the cell, as it was written
_NAMES_SHOWN = 5
_TRUTH = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", ""), False),
}


def truth_of(cell: str) -> bool | None:
    """Read a cell of a label's own column; None if it says neither yes nor no."""
    return _TRUTH.get(cell.strip().casefold())


def of_columns(names: Sequence[str], present: Iterable[object]) -> str:
    return "".join(f"{_COLUMNS}{'+' if is_there else '-'}{name}" for name, is_there in zip(names, present, strict=True))


def of_list(cell: str) -> str:
    return _LIST + cell


def are_tags(label: str) -> bool:
    return label.startswith((_COLUMNS, _LIST))


def tag_map(
    labels: Iterable[str], wanted: DataRequirements, what: str, count_outputs: Callable[[int], int]
) -> ClassMap | None:
    """Map each image's labels to 1 if the positive class is among them. Return None for ordinary labels."""
    distinct = sorted(set(labels))
    if not any(map(are_tags, distinct)):
        return _of_corrected_file(distinct, wanted)
    if not all(label[0] == distinct[0][0] for label in distinct):
        raise UserError(f"The label files of {what} do not all give their labels in the same form.")
    known = wanted.classes or ()
    if distinct[0].startswith(_COLUMNS):
        cells = {label: label.split(_COLUMNS)[1:] for label in distinct}
        names = [cell[1:] for cell in cells[distinct[0]]]
        present = {label: [cell[1:] for cell in own if cell[0] == "+"] for label, own in cells.items()}
        if known and names == list(map(str, range(len(known)))):  # an array's columns are the model's outputs
            names = list(known)
            present = {label: [known[int(name)] for name in own] for label, own in present.items()}
        elif all(len(own) == 1 for own in present.values()):  # one-hot, so these are ordinary classes
            classes = indexed_class_map(names, known, what, count_outputs)
            return classes._replace(indices={label: classes.indices[own[0]] for label, own in present.items()})
    else:
        present = _split(distinct, known)
        names = sorted({folded(tag): tag for own in present.values() for tag in own}.values())
    if wanted.positive is None:
        raise UserError(
            f"The images of {what} can have several labels each, and one is tested at a time. Choose it with "
            f"--positive, such as {', '.join(names[:_NAMES_SHOWN])}."
        )
    outputs = known or names
    name = outputs[class_index(wanted.positive, outputs, "positive class")]
    if folded(name) not in map(folded, names):
        raise UserError(f"No image of {what} has the label {name}. Its labels begin {', '.join(names[:_NAMES_SHOWN])}.")
    indices = {label: int(folded(name) in map(folded, own)) for label, own in present.items()}
    return ClassMap(indices, yes_and_no(name), [], tags=tuple(outputs))


def _of_corrected_file(labels: list[str], wanted: DataRequirements) -> ClassMap | None:
    """An audit of one label writes its corrected labels as that label, or "not" and that label."""
    if wanted.positive is None:
        return None
    name = next((label for label in labels if folded(label) == folded(wanted.positive)), wanted.positive)
    classes = yes_and_no(name)
    if classes[0] not in labels or not set(labels) <= set(classes) or classes[0] in (wanted.classes or classes):
        return None
    return ClassMap({label: classes.index(label) for label in labels}, classes, [], tags=wanted.classes or ())


def _split(labels: list[str], known: Sequence[str]) -> dict[str, list[str]]:
    """The whole column decides what separates tags. Spaces do so only if nothing else does, and no name has one."""
    cells = {label: label.removeprefix(_LIST) for label in labels}
    marks = [mark for mark in ";|," if any(mark in cell for cell in cells.values())]
    separator = re.escape(marks[0]) if marks else "$" if any(" " in name for name in known) else " "
    found = {}
    for label, cell in cells.items():
        tags = re.split(separator, cell.strip("[]"))
        with suppress(ValueError):
            tags = list(map(str, json.loads(cell))) if cell.startswith("[") else tags
        found[label] = [tag for tag in (tag.strip(" '\"") for tag in tags) if tag]
    return found
