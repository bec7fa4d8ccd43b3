"""Data sets in Parquet, as Hugging Face stores them: each row holds an image file's bytes and its label."""

import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from faultlens.core.base import UserError, limits
from faultlens.core.base.file_names import suffix_of
from faultlens.core.inputs.data.listings.label_files import list_table
from faultlens.core.inputs.data.listings.label_tables import LABEL_HEADERS, table_of
from faultlens.core.inputs.data.listings.listing import Entry, Listing, contents_of, part_named
from faultlens.core.inputs.data.listings.records import Record, Records, open_parquet, plain_columns
from faultlens.core.inputs.data.text import folded
from faultlens.core.store.archives import unpacked_once
from faultlens.core.store.workspace import Workspace

_DEEPEST = 3  # as in NAME/default/test/0000.parquet
_ROWS_AT_ONCE = 64
_NO_LABEL = -1  # as the hidden labels of a test split are
_IMAGE_HEADERS = ("image", "img")
_GIGABYTE = 2**30

Shards = list[Path]


def shards_in(path: Path, depth: int = _DEEPEST) -> Shards:
    """Return the Parquet files that hold images."""
    if not path.is_dir():
        return [path] if _holds_images(path) else []
    folders, files = contents_of(path)
    shards = [path / name for name in files if _holds_images(path / name)]
    if depth == 0:
        return shards
    return shards + [shard for name in folders for shard in shards_in(path / name, depth - 1)]


def count_images(shards: Shards) -> int:
    count = 0
    for shard in shards:
        with open_parquet(shard) as file:
            count += file.metadata.num_rows
    return count


def list_shards(shards: Shards, name: str, workspace: Workspace, confined: bool = False) -> Listing:
    """Unpack the images into the cache, since Parquet cannot be read out of order, and list them there."""
    by_part = _by_part(shards, name)
    rows = {part: _rows(own, part or "test") for part, own in by_part.items()}
    testing: list[str | None] = [part for part in ("test", "val", None) if part in rows]
    used = sorted(testing, key=lambda part: not _is_labelled(rows[part]))[:1]  # hidden labels give way to val
    used += ["train"] if "train" in rows else []

    def write(folder: Path) -> None:
        for part in used:
            _write_images(by_part[part], folder / (part or "test"))

    root = unpacked_once([shard for part in used for shard in by_part[part]], workspace, write)
    listing = Listing(root, classes=_class_names(by_part[used[0]][0]))
    for part in used:
        inner = _listed(rows[part], root / f"{part or Path(name).stem}.parquet", confined)
        listing.include(inner, "train" if part == "train" else "test" if len(used) > 1 else None)
    if listing.classes and (strangers := listing.labels - set(listing.classes)):
        raise UserError(f"The Parquet files of {name} do not all have the same classes: one lacks {min(strangers)!r}.")
    if unused := [by_part[part][0].name for part in rows if part not in used]:
        listing.note(f"{by_part[used[0]][0].name} of {name} is measured, and {', '.join(unused)} is not used.")
    return listing


def _holds_images(path: Path) -> bool:
    if suffix_of(path.name) != "parquet":
        return False
    try:
        with open_parquet(path) as file:
            return _image_column(file.schema_arrow) is not None
    except UserError:
        if re.search(r"-of-\d+", path.name):  # a shard that was cut short must not leave the others as the whole
            raise
        return False


def _image_column(schema: Any) -> str | None:
    def is_file(field: Any) -> bool:
        if pa.types.is_struct(field.type):
            return bool(field.type.get_field_index("bytes") >= 0)
        return folded(field.name).startswith(_IMAGE_HEADERS) and field.type in (pa.binary(), pa.large_binary())

    found = [field.name for field in schema if is_file(field)]
    return min(found, key=lambda name: folded(name) not in _IMAGE_HEADERS, default=None)


def _features(schema: Any) -> dict[str, Any]:
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return dict(about.get("info", {}).get("features", {}))


def _label_column(schema: Any) -> str | None:
    """Go by a usual header, or else take the ClassLabel that has the most classes, as CIFAR-100's fine one."""
    by_header = {folded(name): name for name in schema.names}
    sizes = {name: len(about["names"]) for name, about in _features(schema).items() if "names" in about}
    usual = (by_header[word] for word in LABEL_HEADERS if word in by_header)
    return next(usual, max(sizes, key=sizes.__getitem__, default=None))


def _class_names(shard: Path) -> list[str] | None:
    with open_parquet(shard) as file:
        return _names_of(file.schema_arrow, _label_column(file.schema_arrow))


def _names_of(schema: Any, column: str | None) -> list[str] | None:
    about = _features(schema).get(column or "")
    names = [str(name).strip() for name in about.get("names", ())] if isinstance(about, dict) else []
    if len(set(names)) < len(names):  # as ImageNet's two cranes, which only their indices tell apart
        return [str(index) for index in range(len(names))]
    return names or None


def _by_part(shards: Shards, name: str) -> dict[str | None, Shards]:
    by_part = defaultdict[str | None, Shards](list)
    for shard in shards:
        words = [shard.parent.name, *re.split(r"[-_. \d]+", shard.stem)]
        by_part[next(filter(None, map(part_named, reversed(words))), None)].append(shard)
    for first, *others in by_part.values():
        for other in others:
            if other.parent != first.parent or _without_numbers(other) != _without_numbers(first):
                raise UserError(
                    f"{name} holds more than one data set: {first.parent.name}/{first.name} and "
                    f"{other.parent.name}/{other.name}. Give the folder or the file of one."
                )
        counted = re.search(r"-of-(\d+)", first.name)
        if counted and len(shards) > 1 and int(counted[1]) > 1 + len(others):
            raise UserError(f"{name} has only {1 + len(others)} of the {int(counted[1])} files like {first.name}.")
    return dict(by_part)


def _without_numbers(shard: Path) -> str:
    return re.sub(r"-[0-9a-f]{16}$|\d+", "", shard.stem)


def _rows(shards: Shards, folder: str) -> list[Record]:
    """Return the rows under `file` and `label`, with the name of each ClassLabel in place of its index."""
    records: list[Record] = []
    for shard in shards:
        with open_parquet(shard) as file:
            schema = file.schema_arrow
            image = _image_column(schema)
            label = _label_column(schema)
            plain = list(dict.fromkeys(filter(None, [*plain_columns(schema), label])))
            names = {column: own for column in plain if (own := _names_of(schema, column))}
            for row, path in zip(file.read(columns=plain).to_pylist(), _paths(file, shard, image), strict=True):
                for column, own in names.items():
                    row[column] = None if row[column] in (None, _NO_LABEL) else own[row[column]]
                first = {"file": path or f"{folder}/{len(records)}", "label": row.pop(label, None)}
                records.append(first | {f"{key} (2)" if key in first else key: value for key, value in row.items()})
    return records


def _paths(file: Any, shard: Path, column: str | None) -> list[str | None]:
    """Return the paths of a file that points to its images, as `to_parquet` writes one, and does not hold them."""
    first = next(file.iter_batches(1, columns=[column]), None)
    image = first[0][0].as_py() if first else None
    if not isinstance(image, dict) or image["bytes"] is not None:
        return [None] * file.metadata.num_rows
    images = file.read(columns=[column])[0].to_pylist()
    return [str(shard.parent / one["path"]) if one and one["bytes"] is None else None for one in images]


def _is_labelled(records: list[Record]) -> bool:
    return any(record["label"] is not None for record in records)


def _listed(records: list[Record], path: Path, confined: bool) -> Listing:
    if not _is_labelled(records):
        return Listing(path.parent, [Entry(record["file"], None, "test") for record in records])
    table = table_of(path, Records.of(records), ("file", "label"))
    return list_table(replace(table, may_lack_labels=True), confined)


def _write_images(shards: Shards, folder: Path) -> None:
    folder.mkdir()
    row = 0
    size = 0
    for shard in shards:
        written = shard.stat().st_mtime_ns
        with open_parquet(shard) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[_image_column(file.schema_arrow)]):
                for image in batch[0].to_pylist():
                    content = image["bytes"] if isinstance(image, dict) else image
                    size += len(content or b"")
                    if size > limits.UNPACKED_BYTES:
                        raise UserError(
                            f"The images of {shard.name} and its like are over {limits.UNPACKED_BYTES // _GIGABYTE} "
                            "GB, the limit. Give a folder with fewer of these files."
                        )
                    if content is not None:
                        (folder / str(row)).write_bytes(content)
                        os.utime(folder / str(row), ns=(written, written))  # the same data after the cache is deleted
                    row += 1
