"""Label files: tables of an image's file, its label and perhaps its split."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from faultlens.core.base.caveats import Caveat, Code
from faultlens.core.base.errors import UserError
from faultlens.core.base.file_names import has_image_suffix
from faultlens.core.data.listings.listing import Entry, Listing, Skipped, part_named, split_of
from faultlens.core.data.listings.locating import Locator
from faultlens.core.data.listings.split_columns import parts_of
from faultlens.core.data.text import (
    DELIMITERS,
    Row,
    folded,
    folded_header,
    open_quote,
    read_text,
    rows_of,
    whole_number,
)
from faultlens.core.engine.data import LabelFile

# The headers of each column, the surest first.
_FILE = (
    "file", "filename", "file name", "path", "filepath", "file path", "image", "image path", "image name", "img",
    "image file", "img path", "img name", "image id", "img id", "id code", "id",
)  # fmt: skip
_LABEL = (
    "true label", "ground truth", "label", "labels", "class", "class id", "class index", "class name", "category",
    "target", "classid", "class label", "y",
)  # fmt: skip
_IDS = ("image id", "img id", "id code", "id")
_FOOTERS = ("total", "totals", "grand total", "sum", "count")
_GUARD = re.compile(r"^'(?=[=+\-@])")  # keeps a spreadsheet from running a label such as -ve as a formula
_HEADER_WITHIN = 50  # lines
_HEADERLESS_WIDTH = 2  # a file and its label
_CHARACTERS_SHOWN = 60


class NoHeader(UserError):
    """The file is not a label file at all."""


@dataclass(frozen=True)
class LabelTable:
    path: Path
    delimiter: str
    header: list[str]  # folded; empty for a file without one
    rows: list[Row]
    file_column: int
    label_column: int
    notes: list[Caveat]
    written_header: tuple[str, ...] = ("file", "label")

    def column(self, place: int) -> list[str]:
        return [row.cells[place] if place < len(row.cells) else "" for row in self.rows]


class _Line(NamedTuple):
    row: Row
    file: str
    label: str
    part: str | None  # train, val or test


def read_table(path: Path, columns: tuple[str, str] | None = None) -> LabelTable:
    """Find the header and the rows below it. `columns` names those of file and label, if they are known."""
    text, notes = read_text(path)
    file_words = (folded(columns[0]),) if columns else _FILE
    label_words = (folded(columns[1]),) if columns else _LABEL
    start = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
    for delimiter in DELIMITERS:
        for candidate in rows_of(start, delimiter, path.name):
            header = folded_header(candidate)
            files = [header.index(word) for word in file_words if word in header]
            labels = [header.index(word) for word in label_words if word in header]
            if files and labels:
                rows = [row for row in rows_of(text, delimiter, path.name) if row.line > candidate.line]
                table = LabelTable(path, delimiter, header, rows, files[0], labels[0], notes, tuple(candidate.cells))
                return _with_surer_columns(table, labels[1:])
    for delimiter in (*DELIMITERS, " "):
        top = rows_of(start, delimiter, path.name)
        if top and len(top[0].cells) == _HEADERLESS_WIDTH and has_image_suffix(top[0].cells[0]):
            rows = rows_of(text, delimiter, path.name)
            return LabelTable(path, delimiter, header=[], rows=rows, file_column=0, label_column=1, notes=notes)
    raise NoHeader(f"{path.name} needs the columns file and label. It begins: {text.strip()[:_CHARACTERS_SHOWN]!r}.")


def _with_surer_columns(table: LabelTable, other_labels: list[int]) -> LabelTable:
    """An id may be just the row's number, beside the file's name; and a second column of labels may be predictions."""
    if table.header[table.file_column] in _IDS and table.rows:
        named = [place for place, cell in enumerate(table.rows[0].cells) if has_image_suffix(cell)]
        if named and table.file_column not in named:
            table = replace(table, file_column=named[0])
    labels = table.column(table.label_column)
    for place in other_labels:
        if len(set(zip(labels, table.column(place), strict=True))) > len(set(labels)):
            text = (
                f"The labels of {table.path.name} are taken from its column {table.header[table.label_column]}. The "
                f"column {table.header[place]} disagrees with it: rename the one that does not hold the truth."
            )
            table.notes.append(Caveat(Code.OTHER_LABELS, text))
    return table


def list_table(table: LabelTable, confined: bool = False) -> Listing:
    """List the images that a label file names. If `confined`, it may not point outside its own folder."""
    name = table.path.name
    locator = Locator(table.path.parent, confined)
    _refuse_open_quotes(table, locator)
    listing = Listing(table.path.parent, notes=list(table.notes))
    lines = _lines(table, listing.notes)
    found = [locator.at(line.file) for line in lines]
    if not any(found):  # only then: a missing image must not be stood in for by its namesake in masks/
        found = [locator.below(line.file, line.part or part_named(table.path.stem)) for line in lines]
    seen: dict[str, _Line] = {}
    repeats = 0
    listed: list[tuple[_Line, str]] = []
    for line, file in zip(lines, found, strict=True):
        is_image = file is not None or has_image_suffix(line.file)
        if not is_image and (not line.label or folded(line.file.rstrip(":")) in _FOOTERS):  # a remark or a footer
            continue
        where = f"{name}, line {line.row.line}"
        if not line.file:
            raise UserError(f"{where}: there is no file name.")
        if not line.label:
            raise UserError(f"{where}: there is no label for {line.file}.")
        if is_image:
            listing.labels.add(line.label)
        listed.append((line, file or ""))
        if file is None:
            listing.skipped.append(Skipped(line.file, "there is no such file", split_of(line.part)))
        elif file in seen:
            _require_agreement(seen[file], line, where)
            repeats += 1
        else:
            seen[file] = line
            listing.entries.append(Entry(file, line.label, split_of(line.part)))
    if not listing.entries:
        cause = "it has no rows"
        if listing.skipped:
            cause = f"its paths start from its own folder, and there is no {listing.skipped[0].name}"
        raise UserError(f"{name} names no image that exists: {cause}.")
    if repeats:
        listing.note(f"{name} has repeated rows ({repeats:,}). Each image is counted once.")
    listing.entries.sort()  # so that sorting the rows in a spreadsheet changes no sample
    listing.label_files.append(_as_written(table, listed))
    return listing


def _as_written(table: LabelTable, listed: list[tuple[_Line, str]]) -> LabelFile:
    width = len(table.written_header)
    rows = []
    for line, _ in listed:
        cells = line.row.cells + [""] * (width - len(line.row.cells))
        last = f"{table.delimiter.strip()} ".join(filter(None, cells[width - 1 :]))  # it may hold a bare delimiter
        cells = [*cells[: width - 1], last]
        cells[table.label_column] = line.label
        rows.append(cells)
    return LabelFile(
        name=table.path.name,
        delimiter=table.delimiter,
        header=table.written_header,
        rows=rows,
        images=[image for _, image in listed],
        file_column=table.file_column,
        label_column=table.label_column,
    )


def _refuse_open_quotes(table: LabelTable, locator: Locator) -> None:
    """A note may run over several lines. A line inside it that names an image is a row that was swallowed."""
    for row in table.rows:
        for place, cell in enumerate(row.cells):
            if "\n" not in cell:
                continue
            if place in (table.file_column, table.label_column):
                raise open_quote(table.path.name, row)
            for file in _files_inside(cell, place, table):
                if has_image_suffix(file) or locator.at(file) or locator.below(file, None):
                    raise open_quote(table.path.name, row)


def _files_inside(note: str, place: int, table: LabelTable) -> list[str]:
    """Return what would stand in the file column, if the lines of the note in column `place` were rows."""
    first, *rows = [line.split(table.delimiter) for line in note.split("\n")]
    if place < table.file_column:  # so the note has swallowed the file of its own row too
        rows.insert(0, [""] * place + first)
    return [cells[table.file_column].strip(' "') for cells in rows if len(cells) > max(1, table.file_column)]


def _lines(table: LabelTable, notes: list[Caveat]) -> list[_Line]:
    files = table.column(table.file_column)
    labels = table.column(table.label_column)
    is_header = [folded(file) in _FILE and folded(label) in _LABEL for file, label in zip(files, labels, strict=True)]
    counted = [bool(label) and not header for label, header in zip(labels, is_header, strict=True)]
    others = [place for place in range(len(table.header)) if place not in (table.file_column, table.label_column)]
    columns = {table.header[place]: table.column(place) for place in others}
    parts = parts_of(columns, [row.line for row in table.rows], counted, table.path.name, notes)
    width = len(table.header) or _HEADERLESS_WIDTH
    lines = []
    for row, file, label, part, header in zip(table.rows, files, labels, parts, is_header, strict=True):
        if header:
            continue
        if table.label_column == width - 1 and any(row.cells[width:]):
            label = _with_the_rest(table, row)
        lines.append(_Line(row, file, _GUARD.sub("", label), part))
    return lines


def _with_the_rest(table: LabelTable, row: Row) -> str:
    """Return a label that holds the delimiter without quotes. Cut short, "Tomato, blight" would be another class."""
    cells = [cell for cell in row.cells[table.label_column :] if cell]
    if whole_number(cells[0]) is None:
        return f"{table.delimiter.strip()} ".join(cells)
    if len(cells) == 2 and set(cells[1]) == {"0"}:  # a decimal comma
        return cells[0]
    raise UserError(f"{table.path.name}, line {row.line}: there are more cells than columns. An image has one label.")


def _require_agreement(first: _Line, again: _Line, where: str) -> None:
    if folded(first.label) != folded(again.label):
        raise UserError(f"{where}: {again.file} is labelled both {first.label!r} and {again.label!r}.")
    if split_of(first.part) != split_of(again.part):
        raise UserError(f"{where}: {again.file} is both a training and a test image.")
