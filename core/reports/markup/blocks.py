"""Pieces of HTML for pages and reports. Every text is escaped here, so that users' text stays text."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from html import escape
from importlib.resources import files

from faultlens.core.base import Rate
from faultlens.core.base.file_names import storable
from faultlens.core.base.phrases import counts, interval, percent
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.text.terms import MEASURES, TERMS
from faultlens.core.results.studies import Accuracies

_COMMAND = re.compile(r"`((?:faultlens|pip) [^`]*|check|harden|train|generate|select)`")


@cache
def styles() -> str:
    return f"<style>{(files('faultlens.assets') / 'styles.css').read_text(encoding='utf-8')}</style>"


def text(words: str, kind: str = "text") -> str:
    """Return a paragraph. The kinds are text, lead, headline, note, changes, info, warning and error."""
    role = ' role="alert"' if kind in ("warning", "error") else ""
    shown = _COMMAND.sub(r"<code>\1</code>", escape(storable(words)))
    return f'<p class="fl-{kind}"{role}>{shown}</p>'


def heading(words: str) -> str:
    return f"<h3>{escape(words, quote=False)}</h3>"


def findings(found: Sequence[Finding], warnings: Sequence[str] = ()) -> str:
    """Return the first finding as a headline, then the others, then the warnings."""
    said = [text(finding.text, "text" if number else "headline") for number, finding in enumerate(found)]
    return "".join(said + [text(warning, "warning") for warning in warnings])


def grid(items: Iterable[str], kind: str) -> str:
    return f'<div class="fl-grid fl-{kind}">{"".join(items)}</div>'


def tile(title: str, value: str, detail: str = "", explanation: str = "", *, key: bool = False) -> str:
    parts = {"title": title, "value": value, "detail": detail, "help": explanation}
    body = "".join(f'<div class="fl-tile-{name}">{escape(words)}</div>' for name, words in parts.items() if words)
    return f'<div class="fl-tile{" fl-key" if key else ""}">{body}</div>'


def rate_tile(term: str, value: Rate, *, key: bool = False) -> str:
    return tile(TERMS[term].title, percent(value), _evidence(value), TERMS[term].help, key=key)


def rate_tiles(rates: Mapping[str, Rate], *more: str) -> str:
    """Return a tile for each rate that is defined. The first that is not the clean accuracy stands out."""
    defined = [term for term, value in rates.items() if value["total"]]
    others = [term for term in defined if term != "clean"]
    if not others and not more:
        others = defined
    tiles = [*(rate_tile(term, rates[term], key=term in others[:1]) for term in defined), *more]
    return grid(tiles, "tiles") if tiles else ""


def found_and_reviewed(title: str, found: str, reviewed: str, detail: str) -> str:
    """Return a tile that has a figure as found and after review side by side."""
    sides = "".join(
        f'<div><div class="fl-tile-value">{escape(value)}</div><div class="fl-tile-detail">{name}</div></div>'
        for name, value in (("as found", found), ("after review", reviewed))
    )
    body = f'<div class="fl-sides">{sides}</div><div class="fl-tile-help">{escape(detail)}</div>'
    return f'<div class="fl-tile"><div class="fl-tile-title">{escape(title)}</div>{body}</div>'


def reviewed_rate_tile(term: str, found: Rate, reviewed: Rate) -> str:
    detail = f"As found: {_evidence(found)}. After review: {_evidence(reviewed)}."
    return found_and_reviewed(TERMS[term].title, percent(found), percent(reviewed), detail)


def before_and_after(before: Accuracies, after: Accuracies, measures: Iterable[str] = MEASURES) -> str:
    main = ("proved",) if "proved" in after else ("fresh", "unseen")

    def one(measure: str) -> str:
        detail = f"Before: {_evidence(before[measure])}\nAfter: {_evidence(after[measure])}"
        change = f"{percent(before[measure])} → {percent(after[measure])}"
        return tile(TERMS[measure].title, change, detail, TERMS[measure].help, key=measure in main)

    return grid(map(one, measures), "tiles")


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="fl-table"><table>{f"<tr>{head}</tr>" if head else ""}{body}</table></div>'


def patch(png: bytes, *, link: bool = False) -> str:
    """Return a learnt patch, enlarged, and with `link` a way to save it."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    picture = f'<img class="fl-pixels fl-patch" alt="The patch" src="{source}">'
    return picture + (f'<p><a download="patch.png" href="{source}">Save the patch as a PNG</a></p>' if link else "")


def glossary(names: Iterable[str]) -> str:
    entries = (f"<b>{escape(TERMS[name].title)}</b> {escape(TERMS[name].help)}" for name in names)
    return f'<p class="fl-note">{"<br>".join(entries)}</p>'


def _evidence(value: Rate) -> str:
    return f"{counts(value)} ({interval(value)})" if value["total"] else counts(value)
