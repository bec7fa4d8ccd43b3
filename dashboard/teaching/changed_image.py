"""One image under the changes that happen in the field: a corruption, a turn, or a patch that a person places."""

import math
from collections.abc import Iterator
from typing import Any

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.titles import method_summary, method_title
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, ladders
from faultlens.dashboard.controls import forms, show, widgets
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.teaching import placer
from faultlens.dashboard.teaching.stage import Stage

_MAX_DEGREES = 45
_FIRST_CHANGE = "contrast"
_FIRST_DEGREES = 30
_LARGEST_SHARE = 25  # percent of the image
_FIRST_SHARE = 10


def corruption_choice() -> str:
    option = forms.option_of("corrupt", "corruptions")
    names: list[str] = [*option["default"], *(option["choices"] or ())]  # the built-in ones in their own order
    return widgets.choose(
        "Corruption", "playground change", {name: method_title(name) for name in names}, _FIRST_CHANGE
    )


def degrees_choice() -> int:
    explanation = "Positive is anticlockwise. The corners become black."
    limits = (-_MAX_DEGREES, _MAX_DEGREES)
    return widgets.kept(st.slider, "Turn", "playground turn", _FIRST_DEGREES, *limits, format="%d°", help=explanation)


def share_choice() -> int:
    limits = (1, _LARGEST_SHARE)
    return widgets.kept(st.slider, "Share of the image", "playground patch", _FIRST_SHARE, *limits, format="%d%%")


def severities(stage: Stage, corruption: str) -> None:
    with st.spinner("Changing the image"):
        answers = [stage.ask("severities", request, corruption=corruption) for request in stage.requests]
    said = answers[0]["predictions"]
    title = method_title(corruption)
    first_wrong = next((severity for severity, answer in enumerate(said) if answer != stage.label), len(said) - 1)
    when = "At every severity" if said[first_wrong] == stage.label else f"At severity {first_wrong}"
    show.text(stage.headline(f"{when} of {title}", said[0], said[first_wrong]), "headline")
    for number, (request, found) in enumerate(zip(stage.requests, answers, strict=True)):
        name, pictures = st.container(border=True, key=f"ladder-{number}").columns([1, 6], vertical_alignment="center")
        name.html(blocks.text(model_name(request.settings), "chart-title"))
        pictures.html(ladders.ladder(**found, label=stage.label, classes=stage.classes))
    show.text(method_summary(corruption), "note")


def turned(stage: Stage, degrees: int) -> None:
    with st.spinner("Turning the image"):
        answers = [stage.ask("turned", request, degrees=degrees) for request in stage.requests]
    show.text(stage.headline(f"Turned by {degrees}°", *answers[0]["predictions"]), "headline")
    for request, found in _in_columns(stage, answers):
        _figures(stage, found, ("Original", "Turned"))
        with st.spinner("Trying every angle"):
            right = stage.ask("right_by_angle", request, most=_MAX_DEGREES)
        st.html(_angles(right, degrees))
        _probabilities(stage, found, ("Original", "Turned"))


def patched(stage: Stage, percent: int) -> None:
    height, width = stage.image.shape[1:]
    side = max(1, min(height, width, round(math.sqrt(percent / 100 * height * width))))
    headline = st.empty()
    board, results = st.columns([1, 5], gap="medium")
    with board, st.container(gap="xsmall"):
        show.text("Click to place it", "chart-title")
        top, left = placer.place(stage.image, side, "playground place")
        show.text("A grey square shows what mere covering does. The patch is crafted for this place.", "note")
    titles = ("Original", "Grey square", "Patch")
    with results:
        with st.spinner("Crafting the patch"):
            answers = [stage.ask("patched", request, top=top, left=left, side=side) for request in stage.requests]
        for _, found in _in_columns(stage, answers):
            _figures(stage, found, titles)
            _probabilities(stage, found, titles)
    before, _, after = answers[0]["predictions"]
    when = f"With a {side}×{side} patch at row {top}, column {left}"
    headline.html(blocks.text(stage.headline(when, before, after), "headline"))


def _in_columns(stage: Stage, answers: list[dict[str, Any]]) -> Iterator[tuple[Request, dict[str, Any]]]:
    """Yield each model's request and answer, inside a box of its own."""
    for column, request, found in zip(st.columns(len(answers)), stage.requests, answers, strict=True):
        with column, st.container(border=True, gap="xsmall"):
            show.text(model_name(request.settings), "chart-title")
            yield request, found


def _figures(stage: Stage, found: dict[str, Any], titles: tuple[str, ...]) -> None:
    figures = [stage.figure(title, found, place) for place, title in enumerate(titles)]
    st.html(blocks.grid(figures, "few"))


def _probabilities(stage: Stage, found: dict[str, Any], titles: tuple[str, ...]) -> None:
    chances = dict(zip(titles, found["probabilities"], strict=True))
    st.html(image_charts.probabilities(chances, stage.classes, stage.label))


def _angles(right: dict[int, bool], degrees: int) -> str:
    """Return a bar that is green at the angles where the answer is right, with a tick at the chosen one."""
    parts = "".join(f'<i class="{"" if is_right else "fl-lost"}"></i>' for is_right in right.values())
    now = (degrees + _MAX_DEGREES) / (2 * _MAX_DEGREES)
    words = f"Correct at {sum(right.values())} of {len(right)} angles from −{_MAX_DEGREES}° to {_MAX_DEGREES}° (green)."
    return blocks.text(words, "note") + f'<div class="fl-scale fl-angles">{parts}<b style="left:{now:.1%}"></b></div>'
