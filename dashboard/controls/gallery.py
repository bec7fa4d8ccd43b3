"""Cases, a page at a time."""

import math
from collections.abc import Sequence

import streamlit as st

from faultlens.core.reports.markup import blocks
from faultlens.core.reports.markup.cards import case_cards
from faultlens.core.store.cases import CaseSet

ONE_ROW = 3
TWO_ROWS = 6


def page_of(count: int, size: int, key: str) -> slice:
    """Draw the pager if there is more than one page, and return the part to show."""
    pages = math.ceil(count / size)
    number = st.pagination(pages, key=f"{key} page of {pages}") if pages > 1 else 1
    return slice((number - 1) * size, number * size)


def gallery(cases: CaseSet, rows: Sequence[int], key: str, size: int = TWO_ROWS) -> None:
    place = st.container()
    shown = rows[page_of(len(rows), size, key)]
    place.html(case_cards(cases, shown))


def distances_explained() -> None:
    st.html(blocks.glossary(("ssim", "linf", "l2", "l0")))
