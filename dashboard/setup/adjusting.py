"""The fields for preprocessing and class names. Their values belong to the model and data that they were given for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.base.request import INTERPOLATIONS
from faultlens.core.inputs.data.text import read_text
from faultlens.core.store.archives import keep_upload
from faultlens.core.store.people.entries import ADJUSTMENTS
from faultlens.dashboard.controls import differences, widgets
from faultlens.dashboard.server import state

_TYPED = {
    "mean": ("0.485,0.456,0.406", "What the model subtracts from pixels that run from 0 to 1."),
    "std": ("0.229,0.224,0.225", "What it then divides by. For a model that takes 0 to 255, give 1/255."),
    "resize": ("256", "256 scales the shorter side; 256x256 sets height and width."),
    "crop": ("224", "The centre to keep, after resizing."),
}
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
    *columns, method, last = st.columns([3, 3, 1.7, 1.7, 2.4, 1.6], vertical_alignment="bottom")
    for column, (name, (example, explanation)) in zip(columns, _TYPED.items(), strict=True):
        with column:
            given[name] = _typed(name, model, placeholder=f"e.g. {example}", help=explanation)
    with method:
        titles = {"": "usual", **{name: name for name in INTERPOLATIONS}}
        explanation = "How images are resized. The usual one is a hub model's own, and otherwise bilinear."
        common = _of(model, model.known.get("interpolation"))
        given["interpolation"] = widgets.choose(
            "Interpolation", "setup interpolation", titles, help=explanation, **common
        )
    with last:
        common = _of(model, model.known.get("bgr"))
        given["bgr"] = widgets.kept(st.toggle, "BGR", "setup bgr", False, help="The model takes blue first.", **common)
    left, right = st.columns([11.4, 2])
    with left:
        given["classes"] = _classes(model)
    with right:
        explanation = "The value that is white, such as 4095 for 12 bits or 15 for 4."
        given["pixel_max"] = _typed("pixel_max", data, placeholder="auto", help=explanation)
    return {name: value for name, value in given.items() if value}


def forget(*sources: Source) -> None:
    """Drop what was typed for these, once an entry holds it."""
    for source in sources:
        for name in ADJUSTMENTS:
            state.visitor().values.pop(widgets.owned_key(f"setup {name}", source.owner), None)


def _of(source: Source, initial: Any) -> dict[str, Any]:
    return {"owner": source.owner, "initial": initial, "disabled": not source.is_given}


def _typed(name: str, source: Source, **settings: Any) -> str | None:
    initial = differences.value_text(source.known.get(name), "")
    return widgets.typed(name.replace("_", " ").capitalize(), f"setup {name}", **settings, **_of(source, initial))


def _classes(model: Source) -> str | None:
    known = model.known.get("classes")
    initial = _text_of(Path(known)) if known else ""
    names = widgets.kept(
        st.text_area,
        "Class names",
        "setup classes",
        "",
        placeholder="One on each line, in the model's order",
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
