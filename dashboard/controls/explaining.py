"""A click on any image shows where the model looked, and the nearest training images. assets/why.js is its other end.

Every picture on a page is a lossless PNG of the model's input, so the browser sends just that, and no page takes part.
"""

import base64
import io
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import streamlit as st
from PIL import Image

from faultlens.core.base import Request, UserError, limits
from faultlens.core.base.errors import as_user_error
from faultlens.core.base.phrases import plural
from faultlens.core.base.pictures import Picture
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.markup import blocks, cards
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.server import engine_client, state, tabs

_KEY = "why"
_DIMMED = 0.5  # the brightness of what the model ignores


@st.fragment
def listen() -> None:
    asked = st.session_state.get(_KEY, {}).get("asked")
    answer = None
    if asked:
        try:
            html = _explanation(_request(asked["run"]), _pixels(asked["source"]), str(asked["image"]))
        except UserError as error:
            html = blocks.text(str(error), "warning")
        answer = {"number": asked["number"], "html": html}
    with st.container(key="why-listener"):
        _component()(key=_KEY, data=answer, on_asked_change=lambda: None)


def _request(run: str) -> Request:
    """The images of a run on show are explained by that run's model, and all others by the sidebar's."""
    in_view = tabs.current().own_subject or state.visitor().subject
    settings = state.workspace().find(run).request.settings if run else in_view
    if PYTHON_OBJECT in settings.values():
        raise UserError("This run was made on Python objects, which the dashboard cannot load.")
    return state.workspace().find(run).request if run else engine_client.request_for("check", settings)


def _pixels(source: str) -> Picture:
    with as_user_error(lambda _: "This picture cannot be read."):
        picture = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])), formats=["PNG"])
        if picture.width * picture.height > limits.INPUT_SIDE**2:
            raise UserError("This picture is larger than any model's input.")
        return np.ascontiguousarray(np.atleast_3d(np.asarray(picture, dtype=np.uint8)).transpose(2, 0, 1))


def _explanation(request: Request, pixels: Picture, image: str) -> str:
    found = engine_client.ask("explained", request, pixels=pixels, image=image)
    pixels = found["pixels"]
    lit = _lit(pixels, found["saliency"])
    figures = [
        cards.figure(pixels, image or "This image", is_input=False),
        cards.figure(lit, "Where the model looked", "yellow sways it most", is_input=False),
    ]
    said = f"{model_name(request.settings)} predicts {found['prediction']} {cards.sureness(found['confidence'])}"
    html = blocks.text(said, "headline") + blocks.grid(figures, "few")
    html += blocks.text("The nearest training images", "chart-title")
    if not found["searched"]:
        return html + blocks.text("The data has no training images.", "note")
    among = plural(found["searched"], "training image")
    if found["searched"] < found["training"]:
        among = f"a sample of {found['searched']:,} of the {plural(found['training'], 'training image')}"
    neighbours = [
        cards.figure(picture, label, name, is_input=False)
        for picture, label, name in zip(found["neighbours"], found["labels"], found["ids"], strict=True)
    ]
    note = f"By the model's own features, among {among}. Above each is its label."
    return html + blocks.text(note, "note") + blocks.grid(neighbours, "eight")


def _lit(pixels: Picture, saliency: Any) -> Picture:
    dimmed = pixels.mean(0) * _DIMMED
    yellow = np.array([255, 200, 0]).reshape(3, 1, 1)
    return np.asarray(dimmed + saliency**2 * (yellow - dimmed), dtype=np.uint8)


@cache
def _component() -> Any:
    script = (files("faultlens.assets") / "why.js").read_text("utf-8")
    return st.components.v2.component("faultlens_why", js=script, isolate_styles=False)
