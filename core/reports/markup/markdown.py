"""Pieces of GitHub's Markdown. Every text is escaped here, so that users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from faultlens.core.base.file_names import storable

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# An underscore within a word means nothing, and the last three mean something only at the start of a line.
_SYNTAX = re.compile(r"[\\`*\[\]&|~$#]|<(?![= ])|(?<![^\W_])_|_(?![^\W_])|^[->+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# What a forge makes of plain text after reading the Markdown: mentions, issue numbers, links and emoji.
_ACTED_ON = re.compile(r"[@#](?=\w)|:(?=//|[a-z\d_+-]+:)|www(?=\.)|GH-(?=\d)", re.IGNORECASE)
_NO_WIDTH = "\u2060"
_SHORTEST_FENCE = 3


def text(words: str) -> str:
    plain = " ".join(_CONTROL.sub("?", storable(words)).split())
    plain = _ACTED_ON.sub(rf"\g<0>{_NO_WIDTH}", plain)
    return _LIST_NUMBER.sub(r"\1\\\2", _SYNTAX.sub(r"\\\g<0>", plain))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[*map(text, header)], ["---"] * len(header), *([*map(text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(lines: Iterable[str]) -> str:
    content = _CONTROL.sub("?", storable("\n".join(lines)))
    longest = max(map(len, re.findall("`+", content)), default=0)
    fence = "`" * max(_SHORTEST_FENCE, longest + 1)
    return f"{fence}text\n{content}\n{fence}"


def folded(title: str, content: str) -> str:
    """`title` stands in HTML, where Markdown's escapes do not count, so it must be our own words."""
    return f"<details><summary>{title}</summary>\n\n{content}\n\n</details>"
