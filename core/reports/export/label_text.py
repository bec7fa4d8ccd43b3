"""Changes labels in the text of a label file, and leaves every other byte of it alone."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from faultlens.core.results.audit import LabelLayout

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class AuditedRow(NamedTuple):
    file: str
    label: str  # as the audit read it
    new_label: str | None


def with_new_labels(original: bytes, layout: "LabelLayout", rows: Sequence[AuditedRow]) -> bytes | None:
    """Return the file with the new labels; None if it does not have these rows in this order."""
    encoding = _encoding(original)
    text = original.decode(encoding, "replace")
    if text.encode(encoding, "replace") != original:
        return None
    delimiter = layout["delimiter"]
    records = _records(text, delimiter)
    pieces = []
    copied = 0
    for row in rows:
        spans = (_label_span(cells, layout, row) for cells in records)
        if (span := next(filter(None, spans), None)) is None:
            return None
        if row.new_label is not None:
            start, end = span
            pieces += [text[copied:start], _quoted(row.new_label, delimiter, was_quoted=text[start] == '"')]
            copied = end
    changed = "".join(pieces) + text[copied:]
    if changed.encode(encoding, "replace").decode(encoding) != changed or (text.isascii() and not changed.isascii()):
        return changed.encode("utf-8-sig")  # without the mark, Excel garbles the new letters
    return changed.encode(encoding)


def _encoding(content: bytes) -> str:
    """Return one that reads a byte-order mark as a letter, and so writes it again."""
    is_utf8 = content.decode("utf-8", "replace").encode() == content
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8" if is_utf8 else "cp1252")


def _records(text: str, delimiter: str) -> Iterator[list[re.Match[str]]]:
    """Yield each row's cells with their places in the text, which `csv` does not tell."""
    between = re.escape(delimiter)
    cell = rf'\ufeff? *(?P<written>(?:"(?P<quoted>(?:[^"]|"")*)")?(?P<bare>[^{between}\r\n]*))'
    cells = []
    for match in re.finditer(rf"{cell}(?:(?P<goes_on>{between})|[\r\n]+|\Z)", text):
        cells.append(match)
        if not match["goes_on"]:
            yield cells
            cells = []


def _label_span(cells: list[re.Match[str]], layout: "LabelLayout", row: AuditedRow) -> tuple[int, int] | None:
    """Return where the label is written, if these cells are that row."""
    place = layout["label_column"]
    if len(cells) <= max(place, layout["file_column"]) or _value(cells[layout["file_column"]]) != row.file:
        return None
    if not row.label.lstrip("'").startswith(_value(cells[place]).lstrip("'")):
        return None
    is_last = place == len(layout["header"]) - 1  # so the label may hold a bare delimiter
    last = [cell for cell in cells[place:] if _value(cell)][-1] if is_last and row.label else cells[place]
    return cells[place].start("written"), last.start("written") + len(last["written"].rstrip())


def _value(cell: re.Match[str]) -> str:
    return ((cell["quoted"] or "").replace('""', '"') + cell["bare"]).strip()


def _quoted(label: str, delimiter: str, *, was_quoted: bool) -> str:
    needs_quotes = any(sign in label for sign in (delimiter, '"', "\n"))
    return '"' + label.replace('"', '""') + '"' if was_quoted or needs_quotes else label
