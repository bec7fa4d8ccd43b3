"""The titles and traits of methods, in a process that cannot import their classes. They come from the catalog."""

from collections.abc import Iterable

from faultlens.core.base.method import STUDY_KIND, UNCHANGED, Traits
from faultlens.core.base.schema import MethodSchema

_METHODS: dict[str, MethodSchema] = {}
_TITLES: dict[str, str] = {
    UNCHANGED: "Clean mistake",
    "shortcut": "Transplanted cue",
    # The parts of `evaluate` that are no methods of their own.
    "race": "Race",
    "nearest": "Nearest failure",
    "edge": "From the plateau's edge",
    "square-short": "Square, short",
    "square-long": "Square, long",
}


def learn(methods: Iterable[MethodSchema]) -> None:
    """Take note of these methods. One that is no longer installed goes by its plain name."""
    for method in methods:
        if method["kind"] == STUDY_KIND:  # a view names those, and `coverage` or `train` is also a plain word
            continue
        _METHODS[method["name"]] = method
        _TITLES[method["name"]] = method["title"]
        _TITLES.update(method["traits"].get("variant_titles", {}))


def method_title(name: str) -> str:
    return _TITLES.get(name, name)


def method_summary(name: str) -> str:
    return _METHODS[name]["summary"] if name in _METHODS else ""


def traits_of(name: str) -> Traits:
    return _METHODS[name]["traits"] if name in _METHODS else {}
