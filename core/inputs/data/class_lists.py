"""Class lists: the names of a model's classes, in its order."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from faultlens.core.base import Caveat, Code, UserError, limits
from faultlens.core.base.file_names import storable
from faultlens.core.inputs.data.text import (
    DELIMITERS,
    Row,
    folded,
    folded_header,
    open_quote,
    read_text,
    rows_of,
    whole_number,
)

_NAME_HEADERS = (
    "name", "class name", "label name", "display name", "names", "class names", "class", "classes", "label", "labels",
    "category",
)  # fmt: skip
_INDEX_HEADERS = (
    r"(class|label|target|category|output) ?(index|idx|id|number|no)?",
    "index|idx",
    r"id|n[or]\.?|number|",
)
_JSON_KEYS = ("id2label", "label2id", "class_to_idx", "classes", "names", "class_names", "labels", "categories")
_INDEX_FIRST = re.compile(r"(?P<index>\d+(?:\.0+)?)(?:\s*(?:[:)=]|\.(?!\d)|-\s)\s*|\s+)(?P<name>\S.*)")
_INDEX_LAST = re.compile(r"(?P<name>.*?\S)(?:\s*[:=]\s*|\s+)(?P<index>\d+(?:\.0+)?)")
_NOT_CONTENT = re.compile(r"^\s*(```|//).*", re.MULTILINE)  # a code fence or a remark
_NOT_A_ROW = re.compile(r"sep=|# [^,;\t|]*$")  # Excel's hint at the delimiter, or a remark
_LINES_ABOVE = 3  # a title, a remark and a header
_MIN_DISTINCT_SHARE = 0.9  # of names without their numbers; with more repeats, the numbers tell them apart
_BULLET = "- "


class ClassList(NamedTuple):
    names: tuple[str, ...]
    notes: list[Caveat]


def read_class_list(path: Path) -> ClassList:
    """Read a name on each line, a table of indices and names, a single row, or JSON."""
    text, notes = read_text(path)
    text = _NOT_CONTENT.sub("", text).strip()
    if text.startswith("{") or (text.startswith("[") and text.endswith("]")):
        names = _from_json(text, path.name)
    else:
        lines = [line.strip().rstrip(DELIMITERS).strip() for line in text.split("\n")]
        lines = [line for line in lines if line and not _NOT_A_ROW.match(line)]
        _require_few_enough(len(lines) - _LINES_ABOVE, path.name)
        names = _from_lines(lines, path.name, notes)
    _require_few_enough(len(names), path.name)
    if len(names) < 2:
        raise UserError(f"{path.name} must name at least two classes, one on each line.")
    if not all(name.strip() for name in names):
        raise UserError(f"{path.name} leaves a class without a name.")
    return ClassList(tuple(map(storable, names)), notes)


def _require_few_enough(count: int, file: str) -> None:
    if count > limits.CLASSES:
        raise UserError(f"{file} names more than {limits.CLASSES:,} classes, which is the limit.")


def _from_lines(lines: list[str], file: str, notes: list[Caveat]) -> list[str]:
    if len(lines) == 1:
        commonest = max(DELIMITERS, key=lines[0].count)
        return [cell for row in rows_of(lines[0], commonest, file) for cell in row.cells]
    for delimiter in reversed(DELIMITERS):  # the comma last, since it may be a decimal one
        if names := _from_table(lines, delimiter, file, notes):
            return names
    lines = [line for line in lines if not line.startswith("# ")]
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        if names := _from_numbered_lines(lines, pattern, file):
            return names
    names = [_unquoted(line) for line in lines]
    if names and folded(names[0].rstrip(":")) in _NAME_HEADERS:
        names = names[1:]
    if all(name.startswith(_BULLET) for name in names):
        return [_unquoted(name.removeprefix(_BULLET)) for name in names]
    return names


def _from_table(lines: list[str], delimiter: str, file: str, notes: list[Caveat]) -> list[str] | None:
    """Read a table that has a column of indices, or a header that says which column has the names."""
    if not any(delimiter in line for line in lines):
        return None
    rows = rows_of("\n".join(lines), delimiter, file)
    for row in rows:
        if any("\n" in cell for cell in row.cells):
            raise open_quote(file, row)
    for start in range(min(_LINES_ABOVE + 1, len(rows) - 1)):
        body = rows[start:]
        header = folded_header(rows[start - 1]) if start else []
        numeric = _columns_of_numbers(body)
        name_column = _name_column(header, numeric)
        meant = _index_columns(header) if len(header) > 1 else list(numeric)
        candidates = [place for place in meant if place in numeric]
        if name_column is not None:
            names = [_cell(row, name_column, len(header), delimiter) for row in body]
            if not candidates:
                return names
            index_column = _counting_column(candidates, numeric, file)
        elif numeric and all(len(row.cells) > 1 for row in body):
            index_column = _counting_column([*candidates, *numeric], numeric, file)
            names = _beside_the_index(body, index_column, delimiter, file, notes)
        else:
            continue
        return _in_order(list(zip(numeric[index_column], names, strict=True)), file)
    return None


def _name_column(header: list[str], numeric: dict[int, list[int]]) -> int | None:
    if len(header) < 2:
        return None
    places = [header.index(word) for word in _NAME_HEADERS if word in header]
    return next((place for place in places if place not in numeric), None)


def _counting_column(candidates: list[int], numeric: dict[int, list[int]], file: str) -> int:
    """Return the first of the candidates that numbers every row once."""
    for place in candidates:
        if _are_indices(numeric[place]):
            return place
    raise _broken_numbering(file)


def _index_columns(header: list[str]) -> list[int]:
    """Return the columns whose header may mean a class's index, the surest first: an id may be the row's number."""
    found = [place for words in _INDEX_HEADERS for place, name in enumerate(header) if re.fullmatch(words, name)]
    return list(dict.fromkeys(found))


def _columns_of_numbers(rows: list[Row]) -> dict[int, list[int]]:
    """Return the columns that hold a whole number in every row. The last, -1, counts where rows differ in length."""
    widths = {len(row.cells) for row in rows}
    places = list(range(min(widths)))
    if len(widths) > 1:
        places.append(-1)
    found = {}
    for place in places:
        if whole_number(rows[0].cells[place]) is None:  # spares reading a column of names
            continue
        values = [whole_number(row.cells[place]) for row in rows]
        numbers = [value for value in values if value is not None]
        if len(numbers) == len(rows):
            found[place] = numbers
    return found


def _cell(row: Row, place: int, width: int, delimiter: str) -> str:
    """Return a cell. The last column takes the rest of its line, as a name with a comma and no quotes needs."""
    end = None if place == width - 1 else place + 1
    return f"{delimiter} ".join(row.cells[place:end])


def _beside_the_index(rows: list[Row], index: int, delimiter: str, file: str, notes: list[Caveat]) -> list[str]:
    others = [[cell for place, cell in enumerate(row.cells) if place != index % len(row.cells)] for row in rows]
    firsts = [cells[0] for cells in others]
    example = next((cells for cells in others if len(cells) > 1), None)
    if example is None:
        return firsts
    are_columns = len(set(firsts)) == len(firsts)  # or else "Tomato, healthy" and "Tomato, blight" would be one
    names = firsts if are_columns else [f"{delimiter} ".join(cells) for cells in others]
    text = (
        f"{file} has several columns and no header, so its names were taken to be like "
        f"{names[others.index(example)]!r}. A header that calls one column `name` would settle it."
    )
    notes.append(Caveat(Code.DATA_NOTE, text))  # labels that these names do not fit have a caveat of their own
    return names


def _from_numbered_lines(lines: list[str], pattern: re.Pattern[str], file: str) -> list[str] | None:
    """Read lines such as `0: cat` or `cat 0`. The numbers in `1 euro`, `20 mph` and `Grade 1` belong to the names."""
    matches = [pattern.fullmatch(line) for line in lines]
    start = next((place for place, match in enumerate(matches[:_LINES_ABOVE]) if match), 0)
    numbered = [(int(float(match["index"])), _unquoted(match["name"])) for match in matches[start:] if match]
    if len(numbered) < max(2, len(lines) - start):
        return None
    if len({name for _, name in numbered}) < _MIN_DISTINCT_SHARE * len(numbered):
        return None
    indices = [index for index, _ in numbered]
    if min(indices) > 1 or (pattern is _INDEX_LAST and not _are_indices(indices)):
        return None
    return _in_order(numbered, file)


def _from_json(text: str, file: str) -> list[str]:
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} starts like JSON, but is not: {error}.") from error
    if isinstance(stored, dict):
        stored = next((stored[key] for key in _JSON_KEYS if isinstance(stored.get(key), list | dict)), stored)
    if isinstance(stored, list) and stored and all(isinstance(entry, dict) and "name" in entry for entry in stored):
        return _from_records(stored, file)
    if isinstance(stored, list):
        return [_json_name(entry, file) for entry in stored]
    keys_are_numbers = all(whole_number(key) is not None for key in stored)
    values_are_numbers = all(type(value) is int for value in stored.values())
    if keys_are_numbers and not values_are_numbers:
        return _in_order([(whole_number(key) or 0, _json_name(name, file)) for key, name in stored.items()], file)
    indices = [whole_number(str(value)) for value in stored.values()]
    if None in indices:
        raise _not_names(file)
    return _in_order([(index or 0, name) for index, name in zip(indices, stored, strict=True)], file)


def _from_records(records: list[dict[str, Any]], file: str) -> list[str]:
    numbered = []
    for place, record in enumerate(records):
        index = whole_number(str(record.get("index", record.get("id", place))))
        if index is None:
            raise _not_names(file)
        numbered.append((index, _json_name(record["name"], file)))
    return _in_order(numbered, file)


def _json_name(entry: Any, file: str) -> str:
    if isinstance(entry, list) and entry and all(isinstance(part, str) for part in entry):
        return " ".join(entry)  # Keras's index of ImageNet has an id and a name for each
    if not isinstance(entry, str | int | float):
        raise _not_names(file)
    return str(entry)


def _not_names(file: str) -> UserError:
    return UserError(f'{file} must be a list of names, ["cat", "dog"], or pair names with indices: {{"0": "cat"}}.')


def _broken_numbering(file: str) -> UserError:
    return UserError(f"The indices in {file} skip or repeat a number.")


def _are_indices(numbers: list[int]) -> bool:
    from_zero = list(range(len(numbers)))
    from_one = list(range(1, len(numbers) + 1))
    return sorted(numbers) in (from_zero, from_one)


def _in_order(numbered: list[tuple[int, str]], file: str) -> list[str]:
    if not _are_indices([index for index, _ in numbered]):
        raise _broken_numbering(file)
    return [name for _, name in sorted(numbered)]


def _unquoted(cell: str) -> str:
    quoted = len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'"
    return cell[1:-1].replace('""', '"').strip() if quoted else cell
