"""Label files that are not delimited text: JSON, JSON Lines and Parquet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from faultlens.core.base import Caveat, UserError, brief
from faultlens.core.base.errors import as_user_error
from faultlens.core.base.file_names import has_image_suffix, suffix_of
from faultlens.core.inputs.data.listings import label_studio
from faultlens.core.inputs.data.text import Row, read_text

RECORD_SUFFIXES = ("json", "jsonl", "parquet")

Record = dict[str, Any]


class Records(NamedTuple):
    """As the cells of a text table."""

    header: list[str]
    rows: list[Row]
    notes: list[Caveat]

    @classmethod
    def of(cls, records: list[Record], notes: list[Caveat] | None = None) -> "Records":
        header = list(dict.fromkeys(key for record in records for key in record))
        rows = [Row(number, [_cell(record.get(key)) for key in header]) for number, record in enumerate(records, 1)]
        return cls(header, rows, notes or [])


def read_records(path: Path) -> Records:
    """Return no rows for JSON of another shape than a list of objects, or one object from file to label."""
    if suffix_of(path.name) == "parquet":
        with open_parquet(path) as file:
            return Records.of(file.read(columns=plain_columns(file.schema_arrow)).to_pylist())
    text, notes = read_text(path)
    found = _from_json(text, path.name)
    if len(found) == 1 and isinstance(found[0], dict) and all(map(has_image_suffix, found[0])):
        found = [{"file": file, "label": label} for file, label in found[0].items()]
    if not all(isinstance(record, dict) for record in found):
        return Records.of([])
    with as_user_error(lambda error: f"{path.name} is not as Label Studio exports it. {brief(error)}"):
        flat = [row for one in found for row in (label_studio.flattened(one) if label_studio.is_task(one) else [one])]
    return Records.of(flat, notes)


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    with as_user_error(lambda error: f"{path.name} cannot be read as Parquet. {brief(error)}"), path.open("rb") as file:
        yield parquet.ParquetFile(file)


def plain_columns(schema: Any) -> list[str]:
    """Return the columns of a Parquet file that hold no files, lists or records."""
    binary = (pa.binary(), pa.large_binary())
    return [field.name for field in schema if not pa.types.is_nested(field.type) and field.type not in binary]


def _from_json(text: str, name: str) -> list[Any]:
    """Read a list, or one value after another: `datasets` writes JSON Lines under either suffix."""
    decoder = json.JSONDecoder()
    values = []
    end = 0
    try:
        while (end := _after_space(text, end)) < len(text):
            value, end = decoder.raw_decode(text, end)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from error
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _after_space(text: str, place: int) -> int:
    while place < len(text) and text[place].isspace():
        place += 1
    return place


def _cell(value: Any) -> str:
    if isinstance(value, dict) and list(value) == ["choices"]:
        value = value["choices"]
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value).strip()
