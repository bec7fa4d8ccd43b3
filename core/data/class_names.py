"""Class lists, and the map from a data set's own labels to the model's classes."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError
from faultlens.core.data.text import DELIMITERS, folded, read_text, rows_of, whole_number

_HEADERS = {"class", "classes", "name", "names", "label", "labels", "class name", "class names", "category"}
_NUMBERED = re.compile(r"\"?(\d+)\"?\s*[,;:.)\t ]\s*(\S.*)")
_SYNSET = re.compile(r"n\d{8}\b")


def read_class_list(path: Path) -> tuple[str, ...]:
    """Read names in the model's order: one on each line, `index,name` lines, a single row, or JSON."""
    text = read_text(path).strip()
    lines = [line.strip().rstrip(DELIMITERS).strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not re.match(r"sep=|# ", line)]
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        names = _from_json(text, path.name)
    elif len(lines) == 1:
        names = rows_of(lines[0], max(DELIMITERS, key=lines[0].count), path.name)[0][1]
    else:
        names = _from_lines(lines, path.name)
    if len(names) < 2:
        raise UserError(f"{path.name} must name at least two classes, one on each line.")
    return tuple(names)


def class_map(
    labels: Iterable[str], known: Sequence[str] | None, what: str
) -> tuple[dict[str, int], tuple[str, ...], list[str]]:
    """Return the index of each label, the class names, and warnings.

    A label is matched by name to the `known` classes if it can be; otherwise a number is an index.
    """
    found = sorted(set(labels))
    named = _by_name(found, known or ())
    if len(named) == len(found):
        return named, tuple(known or ()), []
    numbers = {label: index for label in found if (index := whole_number(label)) is not None}
    if numbers and len(numbers | named) == len(found):
        count = max(2, 1 + max(numbers.values()))
        if count > limits.CLASSES:
            raise UserError(f"{what} has the label {count - 1}, which is too large for a class index.")
        return named | numbers, tuple(known or map(str, range(count))), []
    if all(_SYNSET.fullmatch(label) for label in found) and len(known or ()) == 1000:
        return _imagenet(found, what), tuple(known or ()), []
    distinct = list({folded(label): label for label in reversed(found)}.values())
    in_order = {folded(label): index for index, label in enumerate(sorted(distinct))}
    strangers = [label for label in found if label not in named and label not in numbers]
    if known and (named or numbers or len(distinct) != len(known)):
        raise UserError(
            f"{what} has {len(strangers):,} labels that are not among the model's classes, such as {strangers[0]!r}. "
            f"The model's begin {', '.join(map(repr, known[:4]))}. Give the names in the model's order as --classes."
        )
    if numbers and len(numbers) > len(strangers):
        raise UserError(
            f"{what} mixes class indices with names, such as {strangers[0]!r}. Use one kind, or give --classes."
        )
    note = f"The labels of {what} are not the model's class names, so they were matched in alphabetical order."
    return {label: in_order[folded(label)] for label in found}, tuple(sorted(distinct)), [note] if known else []


def _by_name(labels: Sequence[str], known: Sequence[str]) -> dict[str, int]:
    places: dict[str, set[int]] = {}
    for index, name in enumerate(known):
        synset = _SYNSET.match(name)
        for key in (name, folded(name), *([synset[0]] if synset else [])):
            places.setdefault(key, set()).add(index)
    found = {label: places.get(label) or places.get(folded(label)) for label in labels}
    for label, indices in found.items():
        if indices and len(indices) > 1:
            raise UserError(f"The model has {len(indices)} classes named {label!r}. Label those images by index.")
    return {label: min(indices) for label, indices in found.items() if indices}


def _imagenet(synsets: Sequence[str], what: str) -> dict[str, int]:
    if len(synsets) < 1000:
        try:
            from timm.data import ImageNetInfo  # type: ignore[attr-defined]
        except ImportError as error:
            raise UserError(
                f"{what} has only some of ImageNet's classes, so their order does not give their indices. "
                "Give all 1,000 ids as --classes, or `pip install timm`, which knows them."
            ) from error
        every = list(ImageNetInfo().label_names())
        if strangers := set(synsets) - set(every):
            raise UserError(f"{what} has {min(strangers)}, which is not one of ImageNet's 1,000 classes.")
        return {synset: every.index(synset) for synset in synsets}
    return {synset: index for index, synset in enumerate(synsets)}


def _from_json(text: str, name: str) -> list[str]:
    try:
        stored = json.loads(text)
    except ValueError as error:
        raise UserError(f"{name} starts like JSON, but is not: {error}.") from error
    if isinstance(stored, list):
        return [str(entry) for entry in stored]
    if all(type(value) is int for value in stored.values()):
        return _in_order([(index, key) for key, index in stored.items()], name)
    if not all(key.isdigit() for key in stored):
        raise UserError(f"{name} must be a list of names, or map indices to names.")
    return _in_order([(int(key), " ".join(v) if isinstance(v, list) else str(v)) for key, v in stored.items()], name)


def _from_lines(lines: list[str], name: str) -> list[str]:
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    start = next((place for place, match in enumerate(matches[:3]) if match), 0)
    numbered = [(int(match[1]), _unquoted(match[2])) for match in matches[start:] if match]
    if numbered and len(numbered) == len(lines) - start and min(numbered)[0] <= 1:
        return _in_order(numbered, name)
    names = [_unquoted(line) for line in lines]
    return names[1:] if names and folded(names[0]) in _HEADERS else names


def _in_order(numbered: list[tuple[int, str]], name: str) -> list[str]:
    indices = sorted(index for index, _ in numbered)
    if indices not in (list(range(len(indices))), list(range(1, len(indices) + 1))):
        raise UserError(f"The indices in {name} skip or repeat a number.")
    return [label for _, label in sorted(numbered)]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
