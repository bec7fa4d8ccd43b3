"""Text tables as people, Windows and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from faultlens.core.base import Caveat, Code, UserError, limits

DELIMITERS = ",;\t|"
# How garbled a reading may look. Bytes that are valid Unicode are so by design, however odd the text.
_MAX_CHAOS = {"utf_8": math.inf, "utf_16": math.inf, "cp1252": 0.5}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip such as .xlsx, and the older .xls
_NON_ASCII_WORD = re.compile(r"\w{0,15}[^\x00-\x7f][^\s,;]{0,15}")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
_JOINER = re.compile(r"_|(?<=\w)-(?=\w)")  # not the sign of -1, nor the grade A-


class Text(NamedTuple):
    content: str
    notes: list[Caveat]  # about how it was read


class Row(NamedTuple):
    line: int  # on which it starts
    cells: list[str]


def read_text(path: Path) -> Text:
    if path.stat().st_size > limits.TEXT_BYTES:
        raise UserError(f"{path.name} is larger than {limits.TEXT_BYTES >> 20} MB, the limit for a text file.")
    content = path.read_bytes()
    if content.startswith(_WORKBOOK_STARTS):
        raise UserError(f"{path.name} is a workbook or an archive, not text. Save it as CSV.")
    readings = from_bytes(content, cp_isolation=list(_MAX_CHAOS), threshold=math.inf)
    plausible = [reading for reading in readings if reading.chaos <= _MAX_CHAOS.get(reading.encoding, -math.inf)]
    decoded = max(plausible, key=lambda reading: _MAX_CHAOS[reading.encoding], default=None)
    if decoded is None or "\0" in (text := str(decoded)):
        raise UserError(
            f"{path.name} is not text in an encoding that faultlens reads (UTF-8, UTF-16 or Windows-1252). Save it as "
            "UTF-8."
        )
    notes = []
    # Most bytes mean something in Windows-1252, so text in another code page can pass for it.
    if decoded.encoding == "cp1252" and (word := _NON_ASCII_WORD.search(text)):
        note = (
            f"{path.name} was read in the encoding Windows-1252, which gives {word[0]!r}. If that is garbled, save the "
            "file as UTF-8."
        )
        notes.append(Caveat(Code.DATA_NOTE, note))  # a garbled name finds no file and no class, which is said apart
    return Text(re.sub(r"\r+\n?", "\n", _INVISIBLE.sub("", text)), notes)


def rows_of(text: str, delimiter: str, name: str) -> list[Row]:
    """Return each row that is not blank, with trimmed cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            # A cell that may have swallowed a row keeps the line break that shows it.
            rows.append(Row(line, [cell if "\n" in cell and delimiter in cell else cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {line}: {error}. Is a quotation mark left open?") from error
    return [row for row in rows if any(row.cells)]


def open_quote(name: str, row: Row) -> UserError:
    return UserError(
        f'{name}, line {row.line}: a quotation mark (") is left open, and swallows the rows after it. Close or remove '
        "it."
    )


def folded(words: str) -> str:
    """Return a name without the differences of case, spacing and Unicode form that people seldom mean."""
    return " ".join(_JOINER.sub(" ", unicodedata.normalize("NFKC", words).casefold()).split())


def folded_header(row: Row) -> list[str]:
    """Return the columns' names, without the marks that make a header a remark or bold."""
    return [folded(cell.strip(" #:*")) for cell in row.cells]


def whole_number(words: str) -> int | None:
    """Read an index, also as a spreadsheet writes one: 3.0, 3,00 or '3."""
    match = re.fullmatch(r"'?\+?(\d{1,18})([.,]0{1,2}|\.0+(e\+00)?)?", words.strip(), re.ASCII)
    return int(match[1]) if match else None
