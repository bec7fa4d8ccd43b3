"""Joins the files of assets/desk into the two components that they make."""

from functools import cache
from importlib.resources import files
from typing import Any

import streamlit as st

_OUTBOX = ("elements", "outbox")
_DESK = ("tab_memory", "link", "keys", "class_picker", "note_field", "zoom", "one_by_one", "gallery", "desk")


def desk() -> Any:
    return _component("faultlens_desk", (*_OUTBOX, *_DESK))


def courier() -> Any:
    return _component("faultlens_courier", (*_OUTBOX, "courier"))


@cache
def _component(name: str, scripts: tuple[str, ...]) -> Any:
    folder = files("faultlens.assets") / "desk"
    script = "\n".join((folder / f"{one}.js").read_text(encoding="utf-8") for one in scripts)
    styles = (folder / "desk.css").read_text(encoding="utf-8")
    return st.components.v2.component(name, js=script, css=styles, isolate_styles=False)
