"""The slices that a label file's columns give. They are the same however a spreadsheet has saved the file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Caveat, Code, UserError, unknown
from faultlens.core.checks import dates, numbers
from faultlens.core.checks.groupings import BINS, Grouping, binned
from faultlens.core.inputs.data.listings.listing import part_named
from faultlens.core.inputs.data.text import folded
from faultlens.core.results.audit import MIN_TESTED, SliceKind

_MAX_UNBINNED = 50  # different numbers or dates that need no ranges
_IMAGES_PER_UNBINNED = 10
# One of many ages or days counts for `worst_slice` from this many images, or if it is weak. The least of a hundred
# slices of 10 images would be low by chance alone.
_MIN_SCORED_OF_MANY = 30
_ID_HEADER = re.compile(r"(.*[ .])?(id|no\.?|nr\.?|number|code|site|camera|device|station|batch|lot|patient)")
_LONGEST_VALUE = 60  # characters
_MAX_UNREAD = 0.05  # of a column's values that have digits
_LEADING_ZERO = re.compile(r"0\d+")
_ONLY_A_NUMBER = re.compile(r"-?(\d{1,3}([.,]\d{3})+|\d+)([.,]\d+)?")
_MARKS = {".": "with a decimal point", ",": "with a decimal comma"}


class _Reading(NamedTuple):
    """One way of taking a column for numbers or dates."""

    how: str  # such as "day first"
    values: Mapping[str, Any]  # the datetime or Decimal of each text that is one
    names: Mapping[str, str]  # in one plain form


def by_columns(
    columns: pd.DataFrame, labels: NDArray[np.int64], named: Sequence[str] | None, decimal_mark: str = "."
) -> list[Grouping]:
    """Divide by the columns that are `named`, or else by all that tell more than the label does."""
    if named is None:
        names = [name for name in columns if not _repeats(columns[name], labels) and not _is_split(columns[name])]
        return [grouping for name in names for grouping in _by_column(columns[name], decimal_mark)]
    found = []
    for name in dict.fromkeys(_column_named(name, columns) for name in named):
        own = _by_column(columns[name], decimal_mark)
        if all(len(grouping.names) == 1 for grouping in own) and columns[name].nunique() > 1:
            raise UserError(f"{own[0].note} Give --slice-by another.")
        found += own
    return found


def _column_named(name: str, columns: pd.DataFrame) -> str:
    known = list(columns.columns)
    if not known:
        raise UserError(
            f"There is no column {name!r} to slice by: that takes a label file with more columns than file and label."
        )
    if name in known:
        return name
    for column in known:
        if folded(name) in (folded(column), folded(column.removesuffix(" (label file)"))):
            return column
    raise unknown("column to slice by", name, known)


def _repeats(cells: "pd.Series[str]", labels: NDArray[np.int64]) -> bool:
    """Say whether a column is just the class under another name."""
    return len(set(zip(cells, labels.tolist(), strict=True))) == cells.nunique() == len(np.unique(labels))


def _is_split(cells: "pd.Series[str]") -> bool:
    """Say whether a column only names the split that is being audited."""
    return cells.str.casefold().nunique() == 1 and part_named(cells.iloc[0]) is not None


def _by_column(written: "pd.Series[str]", decimal_mark: str) -> list[Grouping]:
    """Give each value a slice. Many numbers or dates get ranges too: nothing tells a site's number from an age."""
    name = str(written.name)
    cells = _spelt_alike(written)
    with_digits = {text: _plain(text) for text in cells.unique() if re.search(r"\d", text)}
    readings = _readings(with_digits, decimal_mark)
    renamed = cells.map(readings[0].names).fillna(cells) if len(readings) == 1 else cells
    by_value = _by_value(name, renamed)
    if len(by_value.names) > 1 and cells.nunique() < written.nunique():
        note = f"Values of the column {name} that differ only in case or Unicode form count as one. {by_value.note}"
        by_value = replace(by_value, note=note.strip())
    are_many = renamed.nunique() > max(BINS, min(_MAX_UNBINNED, len(cells) // _IMAGES_PER_UNBINNED))
    doubt = _unread(name, with_digits, readings, are_many)
    if not readings or not are_many:
        return [replace(by_value, caveat=doubt)]

    found = [_by_range(name, cells, reading, is_sure=len(readings) == 1) for reading in readings]
    note = f"The column {name} has {renamed.nunique():,} values, which were put in ranges of about equal count."
    found[0] = replace(found[0], note=note, caveat=doubt or _ambiguity(name, readings))
    singles = [by_value]
    if (days := _without_times(renamed)).nunique() < renamed.nunique():
        singles.append(_by_value(name, days))
    for grouping in singles:
        if len(grouping.names) > 1:
            fewest = grouping.fewest_scored if _ID_HEADER.fullmatch(folded(name)) else _MIN_SCORED_OF_MANY
            found.append(replace(grouping, note="", fewest_scored=fewest))
    return found


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def _readings(texts: Mapping[str, str], decimal_mark: str) -> list[_Reading]:
    """Return the ways in which most of the texts are dates, or else numbers. Each text comes with its plain form."""
    plain = set(texts.values())
    found = []
    for order, read in dates.read_dates(plain).items():
        if read and len(read) >= (1 - _MAX_UNREAD) * len(plain):
            days = {text: read[form] for text, form in texts.items() if form in read}
            found.append(_Reading(order, days, dates.in_iso_form(days)))
    if found:
        return found
    for mark, read_numbers in numbers.read_numbers(plain, decimal_mark).items():
        if 2 * len(read_numbers) > len(plain):
            values = {text: read_numbers[form] for text, form in texts.items() if form in read_numbers}
            found.append(_Reading(_MARKS[mark], values, _names_of_numbers(values)))
    return found


def _names_of_numbers(values: Mapping[str, Decimal]) -> dict[str, str]:
    """Codes stay as they are written: 007, 12A, and the versions 1.1 and 1.10."""
    names = {text: numbers.plainly(value) for text, value in values.items()}
    are_codes = any(_LEADING_ZERO.fullmatch(text) or text[-1].isalpha() for text in values)
    return {text: text for text in values} if are_codes or len(set(names.values())) < len(names) else names


def _without_times(names: "pd.Series[str]") -> "pd.Series[str]":
    return names.str.replace(r"[T, ]+\d\d?:\d\d.*", "", regex=True)


def _unread(name: str, texts: Mapping[str, str], readings: list[_Reading], are_many: bool) -> Caveat | None:
    """Doubt a column whose slices are missing. Names that hardly repeat, such as serial numbers, have none to miss."""
    remedy = "or name the other columns with --slice-by"
    if shortened := sorted(filter(numbers.is_shortened_id, texts)):
        text = (
            f"The column {name} has numbers such as {shortened[0]}, of which a spreadsheet has dropped digits, so "
            f"different ones may share a slice. Save the column as text, {remedy}."
        )
        return Caveat(Code.UNREAD_COLUMN, text)
    unread = sorted(texts.keys() - (readings[0].values if readings else ()))
    meant = [text for text in unread if dates.looks_like_a_date(texts[text]) or _ONLY_A_NUMBER.fullmatch(texts[text])]
    is_ordered = bool(readings) or (2 * len(meant) > len(texts))
    if not are_many or not is_ordered or len(meant) <= _MAX_UNREAD * len(texts):
        return None
    text = (
        f"The column {name} has dates or numbers that cannot be put in order, such as {_short(meant[0])}, so a weak "
        f"range of them would be missed. Write them all like 2025-01-31 or 1234.5, {remedy}."
    )
    return Caveat(Code.UNREAD_COLUMN, text)


def _ambiguity(name: str, readings: list[_Reading]) -> Caveat | None:
    if len(readings) == 1:
        return None
    first, second, *_ = readings
    example = min(text for text in first.values if first.values[text] != second.values.get(text))
    text = (
        f"The column {name} is ambiguous: {example} may be meant {first.how} or {second.how}. It was sliced both ways, "
        "and the worse counts. To settle it, write it like 2025-01-31 or 1234.5."
    )
    return Caveat(Code.DATA_NOTE, text)


def _by_range(name: str, cells: "pd.Series[str]", reading: _Reading, *, is_sure: bool) -> Grouping:
    places = {value: place for place, value in enumerate(sorted(set(reading.values.values())))}
    ranks = cells.map({text: places[value] for text, value in reading.values.items()}).astype(float)
    codes, ranges = binned(ranks, cells.map(reading.names))
    remark = "" if is_sure else f" ({reading.how})"
    return Grouping(SliceKind.COLUMN, name, codes, [f"{name} {words}{remark}" for words in ranges])


def _by_value(name: str, cells: "pd.Series[str]") -> Grouping:
    sizes = cells.value_counts()
    distinct = len(sizes)
    own = sorted(sizes[sizes >= MIN_TESTED].index)
    names = [f"{name} = {_short(value)}" if value else f"{name} not given" for value in own]
    codes = pd.Index(own, dtype=object).get_indexer(pd.Index(cells, dtype=object)).astype(np.int64)
    note = ""
    if len(own) < distinct:
        codes[codes < 0] = len(own)
        names.append(f"{name}: rarer values")
        if distinct - len(own) > 1:
            note = (
                f"The {distinct - len(own):,} rarest of the {distinct:,} values of the column {name} share one slice."
            )
    if not own:
        note = f"The column {name} gives no slices: none of its {distinct:,} values has {MIN_TESTED} images, "
        note += "and they are not numbers or dates."
    elif distinct == 1:
        note = f"The column {name} gives no slices: it is the same for all these images."
    return Grouping(SliceKind.COLUMN, name, codes, names, note)


def _commonest_first(cells: "pd.Series[str]") -> "pd.Series[int]":
    return cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")


def _spelt_alike(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Give `North` and `north` the commoner of their spellings."""
    spellings = _commonest_first(cells).index.to_series()
    usual = spellings.groupby(spellings.str.normalize("NFKC").str.casefold().to_numpy()).transform("first")
    return cells.map(usual)


def _short(value: str) -> str:
    words = " ".join(value.split())
    return words if len(words) <= _LONGEST_VALUE else f"{words[:_LONGEST_VALUE]}…"
