"""A label file as a table: its header, its rows, and which columns hold the files and the labels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from faultlens.core.base import Caveat, UserError
from faultlens.core.base.file_names import has_image_suffix, suffix_of
from faultlens.core.inputs.data import tags
from faultlens.core.inputs.data.listings import label_studio
from faultlens.core.inputs.data.listings.records import RECORD_SUFFIXES, Records, read_records
from faultlens.core.inputs.data.text import DELIMITERS, Row, folded, folded_header, read_text, rows_of

TEXT_SUFFIXES = ("csv", "tsv", "txt")
LABEL_SUFFIXES = (*TEXT_SUFFIXES, *RECORD_SUFFIXES)

# The headers of each column, the surest first.
FILE_HEADERS = (
    "file", "filename", "file name", "path", "filepath", "file path", "image", "image path", "image name", "img",
    "image file", "img path", "img name", "image id", "img id", "id code", "id",
)  # fmt: skip
TRUTH_HEADERS = ("true label", "ground truth")
CORRECTION_HEADERS = ("corrected label", "correct label", "new label", "reviewed label", "final label", "true class")
LABEL_HEADERS = (
    *TRUTH_HEADERS, "label", "labels", "class", "class id", "class index", "class name", "category", "target",
    "classid", "class label", "y", *CORRECTION_HEADERS, label_studio.CHOICE,
)  # fmt: skip
_IDS = ("image id", "img id", "id code", "id", "annotation id")
_TAG_HEADERS = ("tags", "tag", "findings", "finding labels")
_SEVERAL_TAGS = re.compile(r"[;|]|^\[.*,.*\]$")
_HEADER_WITHIN = 50  # lines
HEADERLESS_WIDTH = 2  # a file and its label
_BOX = ("left", "top", "right", "bottom")  # which follows them in Tiny ImageNet
_CHARACTERS_SHOWN = 60
_MAX_STRAY = 0.1  # of a column's cells, for it to be meant as a label all the same
_FOOTERS = ("total", "totals", "grand total", "sum", "count")
_STAND_IN = "none"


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
    rival_columns: tuple[int, ...] = ()  # whose headers also mean labels
    may_lack_labels: bool = False  # as the export of unfinished work does; such images are skipped

    @property
    def is_text(self) -> bool:
        return suffix_of(self.path.name) not in RECORD_SUFFIXES

    def column(self, place: int) -> list[str]:
        return [row.cells[place] if place < len(row.cells) else "" for row in self.rows]


def is_footer(file: str) -> bool:
    return folded(file.rstrip(":")) in _FOOTERS


def read_table(path: Path, columns: tuple[str, str] | None = None) -> LabelTable:
    """Find the header and the rows below it. `columns` names those of file and label, if they are known."""
    if suffix_of(path.name) in RECORD_SUFFIXES:
        return table_of(path, read_records(path), columns)
    text, notes = read_text(path)
    start = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
    for delimiter in DELIMITERS:
        for candidate in rows_of(start, delimiter, path.name):
            if all(_usual_columns(folded_header(candidate), columns)):
                rows = [row for row in rows_of(text, delimiter, path.name) if row.line > candidate.line]
                return table_of(path, Records(candidate.cells, rows, notes), columns, delimiter)
    for delimiter in (*DELIMITERS, " "):
        top = rows_of(start, delimiter, path.name)
        if not top or not has_image_suffix(top[0].cells[0]):
            continue
        rest = top[0].cells[HEADERLESS_WIDTH:]
        if len(top[0].cells) == HEADERLESS_WIDTH:
            rows = rows_of(text, delimiter, path.name)
            return LabelTable(path, delimiter, header=[], rows=rows, file_column=0, label_column=1, notes=notes)
        if len(rest) == len(_BOX) and all(map(str.isdigit, rest)) and not top[0].cells[1].isdigit():
            records = Records(["file", "label", *_BOX], rows_of(text, delimiter, path.name), notes)
            return table_of(path, records, columns, delimiter)
    raise NoHeader(f"{path.name} needs the columns file and label. It begins: {text.strip()[:_CHARACTERS_SHOWN]!r}.")


def read_labels_or_tags(path: Path) -> LabelTable:
    """Read a file that is known to hold the labels. It may also list tags, or have a column for each label."""
    try:
        table = read_table(path)
    except NoHeader as refusal:
        return _with_tags(path, refusal)
    cells = table.column(table.label_column)
    is_list = table.header and table.header[table.label_column] == "labels" and any(map(_SEVERAL_TAGS.search, cells))
    return _with_labels(table, table.label_column, list(map(tags.of_list, cells))) if is_list else table


def read_without_labels(path: Path) -> LabelTable | None:
    """Read a sheet that describes images and labels none; None for any other file. Each gets a stand-in for a label."""
    try:
        table = read_labels_or_tags(path)
        if any(table.column(table.label_column)):
            return None
    except NoHeader:
        if (found := _under_file_column(path)) is None:
            return None
        table = _with_label_column(found)
    is_entry = [sum(map(bool, row.cells)) > 1 or any(map(has_image_suffix, row.cells)) for row in table.rows]
    return _with_labels(table, table.label_column, [_STAND_IN if one else "" for one in is_entry])


def _under_file_column(path: Path) -> LabelTable | None:
    found = _records_under_file_column(path)
    if found is None:
        return None
    records, delimiter = found
    header = folded_header(Row(0, records.header))
    files, _ = _usual_columns(header, None)
    table = LabelTable(path, delimiter, header, records.rows, files[0], files[0], records.notes, tuple(records.header))
    return _with_surer_file_column(table)


def _with_label_column(table: LabelTable) -> LabelTable:
    wider = replace(table, header=[*table.header, "label"], written_header=(*table.written_header, "label"))
    return replace(wider, label_column=len(table.header))


def _with_tags(path: Path, refusal: NoHeader) -> LabelTable:
    if (table := _under_file_column(path)) is None:
        raise refusal
    header = table.header
    if listing := [place for place, name in enumerate(header) if name in _TAG_HEADERS]:
        return _with_labels(table, listing[0], list(map(tags.of_list, table.column(listing[0]))))
    named = [bool(file) and not is_footer(file) for file in table.column(table.file_column)]
    columns = {}
    for place in filter(header.__getitem__, range(len(header))):
        cells = list(map(tags.truth_of, table.column(place)))
        unread = [row for row, cell, counts in zip(table.rows, cells, named, strict=True) if counts and cell is None]
        if not unread:
            columns[place] = cells
        elif len(unread) <= _MAX_STRAY * sum(named):
            raise NoHeader(
                f"{path.name}, line {unread[0].line}: the column {table.written_header[place]} has "
                f"{unread[0].cells[place]!r}, where the other rows say yes or no. Write 1 or 0 there."
            )
    if len(columns) < 2:
        raise refusal
    names = [table.written_header[place] for place in columns]
    labels = [tags.of_columns(names, row) for row in zip(*columns.values(), strict=True)]
    return _with_labels(_with_label_column(table), len(header), labels)


def _records_under_file_column(path: Path) -> tuple[Records, str] | None:
    if suffix_of(path.name) in RECORD_SUFFIXES:
        records = read_records(path)
        return (records, ",") if _usual_columns(folded_header(Row(0, records.header)), None)[0] else None
    text, notes = read_text(path)
    start = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
    for delimiter in DELIMITERS:
        for candidate in rows_of(start, delimiter, path.name):
            if len(candidate.cells) > 1 and _usual_columns(folded_header(candidate), None)[0]:
                rows = [row for row in rows_of(text, delimiter, path.name) if row.line > candidate.line]
                return Records(candidate.cells, rows, notes), delimiter
    return None


def _with_labels(table: LabelTable, column: int, labels: list[str]) -> LabelTable:
    """Put each image's tags into this column. A row that names no image, such as a footer, gets none."""
    width = len(table.header)
    rows = []
    for row, file, label in zip(table.rows, table.column(table.file_column), labels, strict=True):
        cells = row.cells + [""] * (width - len(row.cells))
        if column == width - 1 and any(cells[width:]):  # tags with bare commas between them
            label = f"{label},{','.join(cells[width:])}"
        cells[column] = label if file else ""
        rows.append(Row(row.line, cells[:width]))
    return replace(table, rows=rows, label_column=column, rival_columns=())


def table_of(path: Path, records: Records, columns: tuple[str, str] | None, delimiter: str = ",") -> LabelTable:
    header = folded_header(Row(0, records.header))
    files, labels = _usual_columns(header, columns)
    if not files or not labels:
        raise NoHeader(f"{path.name} needs the columns file and label. It has: {', '.join(records.header) or 'none'}.")
    table = LabelTable(path, delimiter, header, records.rows, files[0], labels[0], records.notes, tuple(records.header))
    table = _with_surer_file_column(table)
    if label_studio.is_export(header):
        return replace(table, label_column=_choice_column(table, labels), may_lack_labels=True)
    return replace(table, rival_columns=tuple(labels[1:]))


def _usual_columns(header: list[str], columns: tuple[str, str] | None) -> tuple[list[int], list[int]]:
    """Return the columns that may hold the files, and those that may hold the labels, the surest first."""
    file_words: tuple[str, ...] = (folded(columns[0]),) if columns else FILE_HEADERS
    label_words: tuple[str, ...] = (folded(columns[1]),) if columns else LABEL_HEADERS
    if label_studio.is_export(header):  # whose user names the columns
        file_words = (*file_words, "annotation id")
        label_words = (*label_words, "annotation id")
    files, labels = ([header.index(word) for word in words if word in header] for words in (file_words, label_words))
    return files, labels


def _with_surer_file_column(table: LabelTable) -> LabelTable:
    """An id may be just the row's number, beside the file's name."""
    if table.header[table.file_column] in _IDS and table.rows:
        named = [place for place, cell in enumerate(table.rows[0].cells) if has_image_suffix(cell)]
        if named and table.file_column not in named:
            return replace(table, file_column=named[0])
    return table


def _choice_column(table: LabelTable, usual: list[int]) -> int:
    """Return the column of a Label Studio export that its annotators filled in."""
    own = [place for place, name in enumerate(table.header) if name not in label_studio.OWN_COLUMNS]
    own = [place for place in own if place != table.file_column]
    chosen = [place for place in own if table.header[place] == label_studio.CHOICE]
    chosen = chosen or [place for place in usual if place in own][:1] or own
    if len(chosen) != 1:
        names = ", ".join(table.written_header[place] for place in own) or "none"
        raise UserError(f"{table.path.name} must have one column of labels, or one called label. It has: {names}.")
    return chosen[0]
