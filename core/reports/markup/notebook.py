"""HTML for a notebook's output. It fetches nothing, runs no script, and takes its colours from the viewer's theme."""

from collections.abc import Iterable
from html import escape

from faultlens.core.base.file_names import storable
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.store.cases import CaseSet

_CASES_SHOWN = 6
_NOT_MATHS = "tex2jax_ignore mathjax_ignore"  # or a name with two dollar signs would be set as a formula


def framed(pieces: Iterable[str]) -> str:
    """Return these pieces as one output. Each output has the styles, since some viewers keep their outputs apart."""
    return storable(f'{blocks.styles()}<div class="fl-notebook {_NOT_MATHS}">{"".join(pieces)}</div>')


def some_cases(cases: CaseSet) -> str:
    rows = range(min(len(cases), _CASES_SHOWN))
    about = f"The first {len(rows)} of {len(cases):,} cases." if len(cases) > len(rows) else f"Cases: {len(cases)}."
    return framed([cards.case_cards(cases, rows), blocks.text(about, "note")])


def progress_bar(done: float, clock: str, stage: str, notes: Iterable[str]) -> str:
    bar = f'<progress max="1" value="{done:.3f}" style="width:14rem;vertical-align:middle;accent-color:#1b83c4">'
    lines = [f"{bar}</progress> {done:.0%} · {clock} · {escape(stage)}", *(escape(note) for note in notes if note)]
    return storable(f'<div class="{_NOT_MATHS}">{"<br>".join(lines)}</div>')


def link(address: str, words: str) -> str:
    return f'<a href="{escape(address)}" target="_blank" rel="noopener">{escape(words)}</a>'
