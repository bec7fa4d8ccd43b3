"""Numbers as spreadsheets save them: 1,234.5, 1.234,5, 1 234,5, (12), 45%, $3 and 1.2E+03."""

import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal

_CURRENCY = "[$€£¥₹]"
_CELL = re.compile(
    rf"(?P<sign>[-+(]?)(?:{_CURRENCY} ?)?(?P<inner_sign>-?)(?P<digits>[\d.,' ]*\d)(?P<power>e[-+]?\d{{1,3}})?\)?"
    r" ?(?P<unit>[^\d\s.,()-][^\d]{0,5})?",
    re.ASCII | re.IGNORECASE,
)
_ENOUGH_TO_TELL = 10  # values with three digits after their mark: among so many decimals, one would have fewer
_SHORTENED_ID = re.compile(r"\d[.,]\d{1,5}e\+(1[1-9]|[2-9]\d)", re.IGNORECASE)

Numbers = dict[str, Decimal]  # of each text that is one


def read_numbers(texts: Collection[str], decimal_mark: str) -> dict[str, Numbers]:
    """Return the texts' values under each decimal mark that they allow, the likelier first.

    The file's own `decimal_mark` decides only where the texts cannot.
    """
    other_mark = "," if decimal_mark == "." else "."
    matches = {text: match for text in texts if (match := _CELL.fullmatch(text.lstrip("'").replace("’", "'")))}
    units = Counter(match["unit"] for match in matches.values())
    unit = max(sorted(units, key=str), key=units.__getitem__, default=None)  # 3 kg and 3 lb have no one order
    matches = {text: match for text, match in matches.items() if match["unit"] == unit}
    usual, other = (_numbers(matches, mark) for mark in (decimal_mark, other_mark))
    if len(usual) != len(other) or usual == other:
        return {decimal_mark: usual} if len(usual) >= len(other) else {other_mark: other}

    # Every mark has three digits after it, as in 1,234.
    marked = [text for text in usual if usual[text] != other.get(text)]
    is_grouped_as_usual = any(other_mark in text for text in marked)
    if len(marked) == len(usual) or is_grouped_as_usual:
        return {decimal_mark: usual}
    if len(marked) >= _ENOUGH_TO_TELL:
        return {other_mark: other}
    return {decimal_mark: usual, other_mark: other}


def is_shortened_id(text: str) -> bool:
    """Say whether it is what Excel makes of 12 digits or more, which loses all but the first six."""
    return bool(_SHORTENED_ID.fullmatch(text))


def plainly(number: Decimal) -> str:
    return f"{number.normalize() + 0:f}"


def _numbers(matches: dict[str, re.Match[str]], mark: str) -> Numbers:
    separator = "," if mark == "." else r"\."
    # Groups of two are India's: 12,34,567.
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{separator}' ]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    pattern = re.compile(rf"({whole})(?:{re.escape(mark)}(\d+))?")
    found = {}
    for text, match in matches.items():
        if parts := pattern.fullmatch(match["digits"]):
            digits = re.sub(r"\D", "", parts[1])
            number = Decimal(f"0{digits}.{parts[2] or ''}{match['power'] or ''}")
            if match["sign"] in ("-", "(") or match["inner_sign"]:
                number = -number
            found[text] = number / 100 if match["unit"] == "%" else number
    return found
