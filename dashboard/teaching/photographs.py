"""The demonstration on colour photographs. It has a model and data of its own, and leaves the sidebar's alone."""

from dataclasses import replace
from typing import Any, NamedTuple

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.norms import Norm
from faultlens.dashboard.controls import history, show, widgets
from faultlens.dashboard.server import engine_client, state, tabs
from faultlens.dashboard.teaching import attacked_image, choices
from faultlens.dashboard.teaching.stage import Stage

_DATA = "photos"
_ATTACK = "pgd"


class _Model(NamedTuple):
    title: str
    first_target: str
    photographs: tuple[str, ...]  # both are CC0; the model has no class for what the others show


BUILT_IN = "resnet20-photo"
MODELS = {
    BUILT_IN: _Model(f"{BUILT_IN}: built in, 10 classes", "truck", ("chelsea.png",)),
    engine_client.IMAGENET_MODELS[0]: _Model(
        "ResNet-18: a download, 1,000 classes", "toaster", ("chelsea.png", "coffee.png")
    ),
}
_MODEL_KEY = "playground photo model"
_ABOUT = (
    "This view has its own models and scikit-image's sample photographs, whatever the sidebar says. A photograph has "
    "no label, so the model's first prediction counts as correct."
)


def render() -> None:
    with st.container(border=True):
        network, chooser, aim, uploader = st.columns([4, 2.4, 3, 2], vertical_alignment="bottom")
        with network:
            model = widgets.choose("Photo model", _MODEL_KEY, {name: one.title for name, one in MODELS.items()})
        settings = {"model": model, "data": _DATA, "device": state.visitor().subject["device"]}
        tabs.current().own_subject = settings
        request = engine_client.request_for("check", settings)
        try:
            with st.spinner("Loading the model" if model == BUILT_IN else "The first time, this downloads 50 MB."):
                shelf = engine_client.ask("shelf", request)
        except UserError as error:
            _offer_the_built_in(error)
            return
        with uploader, st.popover("Your photo", icon=":material/upload:", width="stretch"):
            uploaded = choices.upload("A photo of your own", "playground photo")
        with chooser:
            image, label = choices.image(request, _only_shown(shelf, model), uploaded, f"playground {model}")
        with aim:
            target = _target(shelf["classes"], model)
        chosen = replace(choices.budget(request, _ATTACK, Norm.LINF), target=target)
    attacked_image.result(Stage(request, None, image, label, shelf["classes"]), chosen)
    show.text(_ABOUT, "note")


def _target(classes: tuple[str, ...], model: str) -> int:
    """Offer a class to aim at. Without one, an attack turns a cat into another breed, which convinces nobody."""
    titles = history.distinct(dict(enumerate(classes)))
    explanation = "The attack aims at this class. Type a few letters to find another."
    first = classes.index(MODELS[model].first_target)
    return widgets.choose("Make it say", f"playground target {model}", titles, first, help=explanation)


def _only_shown(shelf: dict[str, Any], model: str) -> dict[str, Any]:
    places = [shelf["ids"].index(name) for name in MODELS[model].photographs]
    return shelf | {"images": shelf["images"][places], "labels": [shelf["labels"][place] for place in places]}


def _offer_the_built_in(error: UserError) -> None:
    show.text(
        "That model could not be loaded. It needs the package timm and, the first time, a network. The built-in model "
        "needs neither.",
        "warning",
    )
    with st.container(horizontal=True):
        st.button("Use the built-in model", type="primary", on_click=widgets.preset, args=(_MODEL_KEY, BUILT_IN))
        st.button("Try again")
    show.text(str(error), "note")
