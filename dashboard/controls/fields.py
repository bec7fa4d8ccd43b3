"""The engine's messages name command-line flags. On a page they name its fields, and say where those are."""

import re
from collections.abc import Mapping
from html import escape

from faultlens.core.base.request import ADJUSTMENTS, title_of
from faultlens.dashboard.server import state, tabs

_SET_UP = "on Set-up"
_MORE = "under More options"
_WITHOUT_A_FORM = ("home", "playground", "tour", "runs")
_LAUNCH = "given to the command that starts the dashboard"
# By flag: the field's label, and its place unless that is the page's form or the sidebar.
FIELDS: Mapping[str, tuple[str, str]] = {
    **{name.replace("_", "-"): (title_of(name), _SET_UP) for name in ADJUSTMENTS},
    "model": ("Model", ""),
    "data": ("Data", ""),
    "device": ("Device", ""),
    "weights": ("Weights", _SET_UP),
    "weights-key": ("Weights key", _SET_UP),
    "eps": ("Budget ε", ""),
    "norm": ("Norm", ""),
    "limit": ("Images", ""),
    "method": ("Method", ""),
    "cases": ("Cases", ""),
    "split": ("The cases are for", "on Generate"),
    "baseline": ("Baseline", ""),
    "require": ("Rules to pass", ""),
    "seconds": ("Time budget", _MORE),
    "seed": ("Random seed", _MORE),
    "accept": ("Caveats to accept", _MORE),
    "slice-by": ("Columns to slice by", _MORE),
    "fail-under": ("Fail under", _MORE),
    **{name: (f"--{name}", _LAUNCH) for name in ("batch-size", "model-arg", "ray")},
}
# What is in backticks or in <code> is a command to type, and stays as it is.
_FLAG = re.compile(
    r"`[^`]*`|<code>.*?</code>|(?<![^\s(>])--(?:set (?P<option>[a-z_.]*[a-z])|(?P<flag>[a-z][a-z-]*))(?P<equals>=)?"
)
_TEXT = re.compile(r"(?<=>)(?:<code>.*?</code>|[^<])+")


def in_words(message: str) -> str:
    if " " not in message:  # a caption, such as a class's name
        return message
    places: dict[str, dict[str, None]] = {}

    def field(match: re.Match[str]) -> str:
        title, place = _option(match["option"]) if match["option"] else FIELDS.get(match["flag"], ("", ""))
        if not title:
            return match[0]
        shown = title if place == _LAUNCH else f"“{escape(title)}”"
        places.setdefault(place, {})[shown] = None
        if match["flag"] == "accept":  # a caveat's code follows, which would read as a part of the sentence
            return f"{shown} ="
        return f"{shown} = " if match["equals"] else shown

    reworded = _FLAG.sub(field, message)
    return " ".join([reworded, *(_whereabouts(list(shown), place) for place, shown in places.items() if place)])


def in_markup(html: str) -> str:
    return _TEXT.sub(lambda text: in_words(text[0]), html) if "--" in html else html


def _option(key: str) -> tuple[str, str]:
    name = key.rpartition(".")[2]
    options = (option for method in state.catalog()["methods"] for option in method["options"])
    title = next((option["title"] for option in options if option["name"] == name), "")
    return title, "" if name == "max_clean_drop" else _MORE


def _whereabouts(titles: list[str], place: str) -> str:
    *others, last = titles
    shown_on = tabs.current().page
    if place == _SET_UP and shown_on == "setup":
        place = "in the form above"
    if place == _MORE and shown_on in _WITHOUT_A_FORM:
        place += ", on the run's own page"
    return f"({', '.join(others)} and {last} are {place}.)" if others else f"({last} is {place}.)"
