"""An image on which a person places a square."""

from functools import cache
from importlib.resources import files
from typing import Any

import streamlit as st

from faultlens.core.base.pictures import Picture, data_uri

_BOARD = (
    '<div class="fl-placer" tabindex="0" role="application" aria-label="Place the patch by a click or the arrow keys">'
    '<img class="fl-pixels" alt=""><i></i></div>'
)


def place(image: Picture, side: int, key: str) -> tuple[int, int]:
    """Draw the image, and return the top row and left column of the square. It starts in the middle."""
    height, width = image.shape[1:]
    key = f"{key} {height} {width}"
    moved = st.session_state.get(key, {}).get("place")
    top, left = map(int, moved or ((height - side) // 2, (width - side) // 2))
    inside = (max(0, min(top, height - side)), max(0, min(left, width - side)))
    data = {"source": data_uri(image), "height": height, "width": width, "side": side, "place": inside}
    _component()(key=key, data=data, on_place_change=lambda: None)
    return inside


@cache
def _component() -> Any:
    script = (files("faultlens.assets") / "placer.js").read_text(encoding="utf-8")
    return st.components.v2.component("faultlens_placer", html=_BOARD, js=script, isolate_styles=False)
