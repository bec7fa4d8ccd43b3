"""The demonstration on colour photographs. It has a model and data of its own, and leaves the sidebar's alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.norms import Norm
from faultlens.dashboard.controls import history, show, widgets
from faultlens.dashboard.server import engine_client, state
from faultlens.dashboard.teaching import attacked_image, choices
from faultlens.dashboard.teaching.stage import Stage

MODEL = engine_client.IMAGENET_MODELS[0]
_DATA = "photos"
_ATTACK = "pgd"
_FIRST_TARGET = "toaster"
_SHOWN = ("chelsea.png", "coffee.png")  # both CC0; ImageNet has no class for what the others show
_ABOUT = (
    "This view has its own model and scikit-image's sample photographs, whatever the sidebar says. A photograph has no "
    "label, so the model's first prediction counts as correct."
)


def render(use_built_in: Callable[[], None]) -> None:
    settings = {"model": MODEL, "data": _DATA, "device": state.visitor().subject["device"]}
    request = engine_client.request_for("check", settings)
    try:
        with st.spinner("Loading an ImageNet model. The first time, this downloads about 50 MB."):
            shelf = engine_client.ask("shelf", request)
    except UserError as error:
        _offer_the_built_in(error, use_built_in)
        return
    with st.container(border=True):
        chooser, aim, uploader = st.columns([3, 3, 6], vertical_alignment="bottom")
        with uploader:
            uploaded = choices.upload("Or drop in a photo of your own", "playground photo")
        with chooser:
            image, label = choices.image(request, _only_shown(shelf), uploaded, "playground photograph")
        with aim:
            target = _target(shelf["classes"])
        chosen = replace(choices.budget(request, _ATTACK, Norm.LINF), target=target)
    attacked_image.result(Stage(request, None, image, label, shelf["classes"]), chosen)
    show.text(_ABOUT, "note")


def _target(classes: tuple[str, ...]) -> int:
    """Offer a class to aim at. Without one, an attack turns a cat into another breed, which convinces nobody."""
    titles = history.distinct(dict(enumerate(classes)))
    explanation = "PGD aims at this class. Type a few letters to find another."
    return widgets.choose("Make it say", "playground target", titles, classes.index(_FIRST_TARGET), help=explanation)


def _only_shown(shelf: dict[str, Any]) -> dict[str, Any]:
    places = [shelf["ids"].index(name) for name in _SHOWN]
    return shelf | {"images": shelf["images"][places], "labels": [shelf["labels"][place] for place in places]}


def _offer_the_built_in(error: UserError, use_built_in: Callable[[], None]) -> None:
    show.text(
        "The photographs need an ImageNet model, which could not be loaded. It takes the package timm and, the first "
        "time, a network. The built-in model needs neither.",
        "warning",
    )
    with st.container(horizontal=True):
        st.button("Use the built-in model", type="primary", on_click=use_built_in)
        st.button("Try again")
    show.text(str(error), "note")
