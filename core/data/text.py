"""Text tables as people, Windows and spreadsheets save them."""

import codecs
import csv
import io
import re
import unicodedata
from pathlib import Path

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError

DELIMITERS = ",;\t|"
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


def read_text(path: Path) -> str:
    if path.stat().st_size > limits.TEXT_BYTES:
        raise UserError(f"{path.name} is larger than {limits.TEXT_BYTES >> 20} MB, the limit for a text file.")
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path.name} is a workbook or an archive, not text. Save it as CSV.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = content.decode("cp1252", "replace")
    if "\0" in text:
        raise UserError(f"{path.name} is not a text file. Save it as UTF-8.")
    return re.sub(r"\r+\n?", "\n", _INVISIBLE.sub("", text))


def rows_of(text: str, delimiter: str, name: str) -> list[tuple[int, list[str]]]:
    """Return the line number and trimmed cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise UserError(f"{name}, line {reader.line_num}: {error}. Is a quotation mark left open?") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def folded(words: str) -> str:
    """Return a name without the differences of case, spacing and Unicode form that people do not mean."""
    return " ".join(re.sub(r"[_-]", " ", unicodedata.normalize("NFKC", words).casefold()).split())


def whole_number(words: str) -> int | None:
    """Read an index, also as a spreadsheet writes one: 3.0, 3,00 or '3."""
    match = re.fullmatch(r"'?\+?(\d{1,9})([.,]0{1,2})?", words.strip(), re.ASCII)
    return int(match[1]) if match else None
