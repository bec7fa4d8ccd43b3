"""Figures as the rows that a terminal shows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from faultlens.core.base import Rate
from faultlens.core.base.phrases import counts, interval, percent, rate_text
from faultlens.core.reports.text.terms import MEASURES, TERMS
from faultlens.core.results.studies import Accuracies

Fact = tuple[str, str]  # a title and a value


class Table(NamedTuple):
    """Plain text, for a terminal, Markdown or HTML."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    is_detail: bool = False  # it may be folded away


def table_lines(table: Table) -> list[str]:
    return [table.title, *columns([table.header, *table.rows]), *filter(None, [table.note])]


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def rate_facts(rates: Mapping[str, Rate | None]) -> Iterator[Fact]:
    for title, value in rates.items():
        if value is not None:
            yield title, rate_text(value)


def count_facts(numbers: Mapping[str, int | None]) -> Iterator[Fact]:
    """Leave out those that are zero."""
    for title, number in numbers.items():
        if number:
            yield title, f"{number:,}"


def before_and_after_lines(before: Accuracies, after: Accuracies, measures: Iterable[str] = MEASURES) -> list[str]:
    rows = [["Accuracy", "Before", "", "95% interval", "After", "", "95% interval"]]
    for measure in measures:
        row = [TERMS[measure].title]
        for value in (before[measure], after[measure]):
            row += [percent(value), counts(value), interval(value)]
        rows.append(row)
    return columns(rows)
