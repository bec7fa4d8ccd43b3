"""One image, and an attack or a change to try on it."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.model_names import hardened_twin
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import actions, own_entries, show, widgets
from faultlens.dashboard.server import engine_client, state
from faultlens.dashboard.teaching import attacked_image, changed_image, choices, photographs
from faultlens.dashboard.teaching.guided_lessons import LESSONS, Lesson
from faultlens.dashboard.teaching.stage import Stage

PAGE = page.Page(
    title="Playground",
    icon="science",
    section="",
    order=10,
    question="How little does it take to change the prediction?",
    lead="Pick an image, and attack, blur or turn it. The lessons explain the ideas behind the other pages.",
    asks_engine=True,
)
_VIEWS = {
    "try": "Try it",
    "photos": "On photographs",
    "steps": "Step through the attack",
    "changes": "Corruptions",
    "turn": "Turn it",
    "sticker": "Place a patch",
    "lessons": "Lessons",
}
# The one control of each view that has no budget, and what draws its result.
_CHANGES: dict[str, tuple[Callable[[], Any], Callable[[Stage, Any], None]]] = {
    "changes": (changed_image.corruption_choice, changed_image.severities),
    "turn": (changed_image.degrees_choice, changed_image.turned),
    "sticker": (changed_image.share_choice, changed_image.patched),
}
_VIEW_KEY = "playground view"
_IN_URL = "playground view in URL"


def render() -> None:
    with st.container(gap="xsmall"):
        view = _view()
        lesson = _lesson() if view == "lessons" else None
    if view == "photos":
        photographs.render()
        return
    request = engine_client.request_for("check", state.visitor().subject)
    with st.spinner("Loading the model"):
        shelf = engine_client.ask("shelf", request)
    if lesson and not lesson.on_one_image:
        lesson.draw(Stage(request, _other(request, asked=False), shelf["images"][0], 0, shelf["classes"]))
        return
    with st.container(border=True):
        widths = [3, 1.6, 3.8, 3] if view in _CHANGES else [3, 1.6, 2.2, 1.6, 3]
        chooser, uploader, *middle, compared = st.columns(widths, vertical_alignment="bottom")
        with uploader, st.popover("Upload", width="stretch"):
            uploaded = choices.upload("An image of your own", "playground upload")
            show.text("It has no label, so the model's first prediction counts as correct.", "note")
        with chooser:
            image, label = choices.image(request, shelf, uploaded, "playground image")
        with compared:
            stage = Stage(request, _other(request), image, label, shelf["classes"])
        if lesson:
            draw = partial(lesson.draw, stage)
        elif view in _CHANGES:
            control, result = _CHANGES[view]
            with middle[0]:
                draw = partial(result, stage, control())
        else:
            attack = choices.budget(request, *choices.attack_and_norm(*middle))
            draw = partial(attacked_image.steps if view == "steps" else attacked_image.result, stage, attack)
    draw()
    if view == "try":
        _offer_a_provable_model(stage)


def _offer_a_provable_model(stage: Stage) -> None:
    """Few proofs are found for other models, which would leave a newcomer thinking that they never reach far."""
    names = own_entries.shipped_for_proofs(stage.request.data)
    if names and not any(request.model in names for request in stage.requests):
        compare = partial(widgets.preset, _other_key(stage.request), json.dumps({"model": names[0]}))
        label = f"Compare with {names[0]}, which was trained for proofs"
        actions.button(label, "playground provable", compare, icon=":material/verified:")


def _view() -> str:
    """Draw the choice of view, which follows the URL and is written back to it."""
    named = st.query_params.get("view")
    is_new = named and (named != st.session_state.get(_IN_URL) or _VIEW_KEY not in st.session_state)
    if is_new and named in _VIEWS:
        widgets.preset(_VIEW_KEY, named)
    view = widgets.switch("View", _VIEW_KEY, _VIEWS, label_visibility="collapsed")
    if is_new and named not in _VIEWS:
        show.text(f"The Playground has no view {named!r}.", "warning")
    if named and named != view:
        st.query_params["view"] = view
    st.session_state[_IN_URL] = view
    return view


def _lesson() -> Lesson:
    titles = {name: name for name in LESSONS}
    number = st.query_params.pop("lesson", None)
    for name in titles:
        if name.startswith(f"{number}."):
            widgets.preset("lesson", name)
    return LESSONS[widgets.switch("Lesson", "lesson", titles, label_visibility="collapsed")]


def _other_key(request: Request) -> str:
    return f"playground other {request.model}"


def _other(request: Request, asked: bool = True) -> Request | None:
    offered = {"": "Nothing", **sidebar.models_for(request.data)}
    twin = json.dumps({"model": hardened_twin(request.model)})
    key = _other_key(request)
    chosen = widgets.choose("Compare with", key, offered, twin) if asked else state.visitor().values.get(key, twin)
    return engine_client.request_for("check", sidebar.with_model(chosen)) if chosen and chosen in offered else None
