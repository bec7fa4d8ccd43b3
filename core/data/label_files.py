"""Label files: tables of an image's file, its label and perhaps its split."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from faultlens.core.base.errors import UserError
from faultlens.core.base.file_names import has_image_suffix
from faultlens.core.data.listing import Entry, Listing, Skipped, part_named, split_of
from faultlens.core.data.locating import Locator
from faultlens.core.data.text import DELIMITERS, Row, folded, open_quote, read_text, rows_of, whole_number

# The headers of each column, the surest first.
_FILE = (
    "file", "filename", "file name", "path", "filepath", "file path", "image", "image path", "image name", "img",
    "image file", "img path", "img name", "image id", "img id", "id code", "id",
)  # fmt: skip
_LABEL = (
    "label", "labels", "class", "class id", "class index", "class name", "category", "target", "classid",
    "class label", "true label", "ground truth", "y",
)  # fmt: skip
_SPLIT = ("split", "subset", "set", "partition", "phase", "usage", "stage", "dataset", "data set", "fold")
_FLAGS = {"is valid": "val", "is val": "val", "is test": "test", "is train": "train", "is training": "train"}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FOOTERS = ("total", "totals", "grand total", "sum", "count")
_HEADER_WITHIN = 50  # lines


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
    notes: list[str]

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
    file_words, label_words = ([folded(name)] for name in columns) if columns else (_FILE, _LABEL)
    start = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
    for delimiter in DELIMITERS:
        for line, cells in rows_of(start, delimiter, path.name):
            header = [folded(cell.strip(" #:*")) for cell in cells]
            files, labels = (
                [header.index(word) for word in words if word in header] for words in (file_words, label_words)
            )
            if files and labels:
                rows = [row for row in rows_of(text, delimiter, path.name) if row.line > line]
                return LabelTable(path, delimiter, header, rows, files[0], labels[0], notes)
    for delimiter in DELIMITERS + " ":
        first = rows_of(start, delimiter, path.name)[:1]
        if first and len(first[0].cells) == 2 and has_image_suffix(first[0].cells[0]):
            return LabelTable(path, delimiter, [], rows_of(text, delimiter, path.name), 0, 1, notes)
    raise NoHeader(f"{path.name} needs the columns file and label. It begins: {text.strip()[:60]!r}.")


def list_table(table: LabelTable, confined: bool = False) -> Listing:
    """List the images that a label file names. If `confined`, it may not point outside its own folder."""
    name, locator = table.path.name, Locator(table.path.parent, confined)
    _refuse_open_quotes(table, locator)
    listing = Listing(table.path.parent, notes=list(table.notes))
    lines = _lines(table, listing.notes)
    found = [locator.at(line.file) for line in lines]
    if not any(found):  # only then: a missing image must not be stood in for by its namesake in masks/
        found = [locator.below(line.file, line.part or part_named(table.path.stem)) for line in lines]
    seen, repeats = dict[str, _Line](), 0
    for line, file in zip(lines, found, strict=True):
        is_image = file is not None or has_image_suffix(line.file)
        if not is_image and (not line.label or folded(line.file.rstrip(":")) in _FOOTERS):  # a remark or a footer
            continue
        where = f"{name}, line {line.row.line}"
        if not line.label or not line.file:
            raise UserError(f"{where}: there is no {'label for ' + line.file if line.file else 'file name'}.")
        if is_image:
            listing.labels.add(line.label)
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
        listing.notes.append(f"{repeats:,} rows of {name} repeat an earlier one. Each image is counted once.")
    listing.entries.sort()  # so that sorting the rows in a spreadsheet changes no sample
    return listing


def _refuse_open_quotes(table: LabelTable, locator: Locator) -> None:
    """A note may run over several lines. A line inside it that names an image is a row that was swallowed."""
    for row in table.rows:
        for place, cell in enumerate(row.cells):
            if "\n" not in cell:
                continue
            inside = [line.split(table.delimiter) for line in cell.split("\n")[1:]]
            files = [cells[table.file_column].strip(' "') for cells in inside if len(cells) > max(1, table.file_column)]
            is_note = place not in (table.file_column, table.label_column)
            if not is_note or any(
                has_image_suffix(file) or locator.at(file) or locator.below(file, None) for file in files
            ):
                raise open_quote(table.path.name, row)


def _lines(table: LabelTable, notes: list[str]) -> list[_Line]:
    files, labels = table.column(table.file_column), table.column(table.label_column)
    is_header = [folded(file) in _FILE and folded(label) in _LABEL for file, label in zip(files, labels, strict=True)]
    counted = [bool(label) and not header for label, header in zip(labels, is_header, strict=True)]
    parts = _parts(table, counted, notes)
    lines = []
    for row, file, label, part, header in zip(table.rows, files, labels, parts, is_header, strict=True):
        if header:
            continue
        width = len(table.header) or 2
        if table.label_column == width - 1 and any(row.cells[width:]):
            label = _with_the_rest(table, row)
        lines.append(_Line(row, file, label, part))
    return lines


def _with_the_rest(table: LabelTable, row: Row) -> str:
    """Return a label that holds the delimiter without quotes. Cut short, "Tomato, blight" would be another class."""
    cells = [cell for cell in row.cells[table.label_column :] if cell]
    if whole_number(cells[0]) is None:
        return f"{table.delimiter.strip()} ".join(cells)
    if set("".join(cells[1:])) == {"0"} and len(cells) == 2:  # a decimal comma
        return cells[0]
    raise UserError(f"{table.path.name}, line {row.line}: there are more cells than columns. An image has one label.")


def _parts(table: LabelTable, counted: list[bool], notes: list[str]) -> list[str | None]:
    """Return each row's part of the data, from the column that says so under whatever header."""
    name = table.path.name
    others = [place for place in range(len(table.header)) if place not in (table.file_column, table.label_column)]
    unread = []
    for place in sorted(others, key=lambda place: table.header[place] != "split"):
        header, cells = table.header[place], table.column(place)
        written = {cell for cell, counts in zip(cells, counted, strict=True) if counts and cell}
        parts = {cell: _part(header, cell) for cell in written}
        strangers = sorted(cell for cell in written if parts[cell] is None)
        by_header = header in _SPLIT or header in _FLAGS
        if strangers and (header == "split" or (by_header and len(strangers) < len(written))):
            line = table.rows[cells.index(strangers[0])].line
            raise UserError(f"{name}, line {line}: the {header} must be train, val or test, not {strangers[0]!r}.")
        if written and not strangers and (by_header or len(set(parts.values())) > 1):
            if {"val", "test"} <= set(parts.values()):
                notes.append(f"The val and the test rows of {name} are all measured as test images.")
            if blank := sum(counts and not cell for cell, counts in zip(cells, counted, strict=True)):
                notes.append(f"{blank:,} rows of {name} have no {header}, and are measured as test images.")
            if set(parts.values()) == {"train"} and not blank:
                notes.append(f"{name} lists training images only, so those are measured.")
            return [parts.get(cell) for cell in cells]
        if by_header and len(written) > 1:
            unread.append(header)
    notes += [
        f"The column {header} of {name} does not say train or test, so every row is measured." for header in unread
    ]
    return [None] * len(table.rows)


def _part(header: str, cell: str) -> str | None:
    if header not in _FLAGS:
        return part_named(cell)
    if cell.lower() not in _TRUTH:
        return None
    otherwise = "test" if _FLAGS[header] == "train" else "train"
    return _FLAGS[header] if _TRUTH[cell.lower()] else otherwise


def _require_agreement(first: _Line, again: _Line, where: str) -> None:
    if folded(first.label) != folded(again.label):
        raise UserError(f"{where}: {again.file} is labelled both {first.label!r} and {again.label!r}.")
    if split_of(first.part) != split_of(again.part):
        raise UserError(f"{where}: {again.file} is both a training and a test image.")
