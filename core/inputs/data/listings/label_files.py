"""The images that a label file lists, each with its label and perhaps its split."""

import re
from typing import NamedTuple

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.file_names import has_image_suffix
from faultlens.core.engine.data import LabelFile
from faultlens.core.inputs.data.listings.agreement import disagreements
from faultlens.core.inputs.data.listings.label_tables import (
    CORRECTION_HEADERS,
    FILE_HEADERS,
    HEADERLESS_WIDTH,
    LABEL_HEADERS,
    TRUTH_HEADERS,
    LabelTable,
    is_footer,
)
from faultlens.core.inputs.data.listings.listing import Entry, Listing, Skipped, part_named, split_of
from faultlens.core.inputs.data.listings.locating import Locator
from faultlens.core.inputs.data.listings.split_columns import parts_of
from faultlens.core.inputs.data.tags import are_tags
from faultlens.core.inputs.data.text import Row, folded, open_quote, whole_number

_ONE_LABEL = "An image has one label. For several, name the column tags, and test one with --positive."
_GUARD = re.compile(r"^'(?=[=+\-@])")  # keeps a spreadsheet from running a label such as -ve as a formula
_SEVERAL = re.compile(r'(\{"choices": ?)?\[.*,.*\]\}?')  # a list, as JSON writes it


class _Line(NamedTuple):
    row: Row
    file: str
    label: str
    part: str | None  # train, val or test


def _rival_notes(table: LabelTable) -> list[Caveat]:
    """A second column of labels may hold predictions, or corrections."""
    notes = []
    for place in table.rival_columns:
        if not disagreements(table.column(table.label_column), table.column(place)):
            continue
        used = table.header[table.label_column]
        text = f"The labels of {table.path.name} are taken from its column {used}. The column {table.header[place]} "
        if used in TRUTH_HEADERS and table.header[place] not in (*TRUTH_HEADERS, *CORRECTION_HEADERS):
            notes.append(Caveat(Code.DATA_NOTE, f"{text}disagrees with it, and is not used."))
        else:
            notes.append(Caveat(Code.OTHER_LABELS, f"{text}disagrees with it: rename the one that is not the truth."))
    return notes


def list_table(table: LabelTable, confined: bool = False) -> Listing:
    """List the images that a label file names. If `confined`, it may not point outside its own folder."""
    name = table.path.name
    locator = Locator(table.path.parent, confined)
    if table.is_text:
        _refuse_open_quotes(table, locator)
    listing = Listing(table.path.parent, notes=table.notes + _rival_notes(table))
    lines = _lines(table, listing.notes)
    found = [locator.at(line.file) for line in lines]
    if not any(found):  # only then: a missing image must not be stood in for by its namesake in masks/
        found = [locator.below(line.file, line.part or part_named(table.path.stem)) for line in lines]
    seen: dict[str, _Line] = {}
    repeats = 0
    listed: list[tuple[_Line, str]] = []
    for line, file in zip(lines, found, strict=True):
        is_image = file is not None or has_image_suffix(line.file)
        if not is_image and (not line.label or are_tags(line.label) or is_footer(line.file)):  # a remark or a footer
            continue
        where = f"{name}, {'line' if table.is_text else 'entry'} {line.row.line}"
        if not line.file:
            raise UserError(f"{where}: there is no file name.")
        if not line.label and not table.may_lack_labels:
            raise UserError(f"{where}: there is no label for {line.file}.")
        if _SEVERAL.fullmatch(line.label):
            raise UserError(f"{where}: {line.file} has the labels {line.label}. {_ONE_LABEL}")
        if is_image and line.label:
            listing.labels.add(line.label)
        listed.append((line, file or ""))
        if not line.label:
            continue
        if file is None:
            listing.skipped.append(Skipped(line.file, "there is no such file", split_of(line.part)))
        elif file in seen:
            _require_agreement(seen[file], line, where)
            repeats += 1
        else:
            seen[file] = line
            listing.entries.append(Entry(file, line.label, split_of(line.part)))
    unlabelled = {file or line.file: line for line, file in listed if not line.label and file not in seen}
    listing.skipped += [Skipped(file, "it has no label", split_of(line.part)) for file, line in unlabelled.items()]
    if {"val", "test"} <= {line.part for line, _ in listed}:
        listing.note(f"The val and the test rows of {name} are all measured as test images.")
    if not listing.entries:
        if unlabelled:
            raise UserError(f"{name} gives no label to any image that exists.")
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
        name=table.path.name if table.is_text else f"{table.path.stem}.csv",  # as which it is written again
        delimiter=table.delimiter,
        header=table.written_header,
        rows=rows,
        images=[image for _, image in listed],
        file_column=table.file_column,
        label_column=table.label_column,
        holds_tags=any(are_tags(line.label) for line, _ in listed),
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
    is_header = [
        folded(file) in FILE_HEADERS and folded(label) in LABEL_HEADERS
        for file, label in zip(files, labels, strict=True)
    ]
    counted = [bool(label) and not header for label, header in zip(labels, is_header, strict=True)]
    others = [place for place in range(len(table.header)) if place not in (table.file_column, table.label_column)]
    columns = {table.header[place]: table.column(place) for place in others}
    parts = parts_of(columns, [row.line for row in table.rows], counted, table.path.name, notes)
    width = len(table.header) or HEADERLESS_WIDTH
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
