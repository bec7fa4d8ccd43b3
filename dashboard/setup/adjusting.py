"""The fields for preprocessing and class names. Their values belong to the model and data that they were given for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.request import ADJUSTMENTS, DATA_SETTINGS, SETTINGS, sentence_of, title_of
from faultlens.core.inputs.data.text import read_text
from faultlens.core.store.archives import keep_upload
from faultlens.dashboard.controls import differences, widgets
from faultlens.dashboard.server import state

_ACROSS = 4
_NAMES_HEIGHT = 68


@dataclass(frozen=True)
class Source:
    """A model or a data set, as the form gives it."""

    settings: dict[str, Any]  # without adjustments
    known: Mapping[str, Any]  # the adjustments that it comes with
    owner: str
    is_given: bool = True  # or else its file is still missing


def fields(model: Source, data: Source) -> dict[str, Any]:
    """Draw the fields, and return the settings that are not empty."""
    given: dict[str, Any] = {}
    names = [name for name in ADJUSTMENTS if name != "classes"]
    for first in range(0, len(names), _ACROSS):
        for column, name in zip(st.columns(_ACROSS, vertical_alignment="bottom"), names[first:], strict=False):
            with column:
                given[name] = _field(name, data if name in DATA_SETTINGS else model)
    given["classes"] = _classes(model)
    return {name: value for name, value in given.items() if value}


def forget(*sources: Source) -> None:
    """Drop what was typed for these, once an entry holds it."""
    for source in sources:
        for name in ADJUSTMENTS:
            state.visitor().values.pop(widgets.owned_key(f"setup {name}", source.owner), None)


def _of(source: Source, initial: Any) -> dict[str, Any]:
    return {"owner": source.owner, "initial": initial, "disabled": not source.is_given}


def _field(name: str, source: Source) -> Any:
    declared = SETTINGS[name]
    label, key, known = title_of(name), f"setup {name}", source.known.get(name)
    if declared.placeholder is None:
        return widgets.kept(st.toggle, label, key, False, help=sentence_of(name), **_of(source, known))
    if declared.choices:
        titles = {"": str(declared.example), **{choice: choice for choice in declared.choices}}
        return widgets.choose(label, key, titles, help=sentence_of(name), **_of(source, known))
    common = _of(source, differences.value_text(known, ""))
    return widgets.typed(label, key, placeholder=f"e.g. {declared.example}", help=sentence_of(name), **common)


def _classes(model: Source) -> str | None:
    known = model.known.get("classes")
    initial = _text_of(Path(known)) if known else ""
    names = widgets.kept(
        st.text_area,
        title_of("classes"),
        "setup classes",
        "",
        placeholder=SETTINGS["classes"].example,
        height=_NAMES_HEIGHT,
        **_of(model, initial),
    )
    if names == initial:
        return known
    return str(keep_upload(state.workspace(), "classes.txt", names.encode())) if names.strip() else None


def _text_of(path: Path) -> str:
    try:
        return read_text(path).content
    except (OSError, UserError):  # the request then names the file, and Reset drops it
        return f"({path.name} cannot be read)"
