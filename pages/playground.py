"""One image, one attack, and a budget to drag."""

import json
from typing import Any

import streamlit as st

from faultlens.core.base.model_names import hardened_twin
from faultlens.core.base.named_sets import default_eps
from faultlens.core.base.norms import NORM_TITLES, Norm
from faultlens.core.base.numbers import eps_text
from faultlens.core.base.request import Request
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.labels import model_label
from faultlens.core.reports.text.terms import TERMS
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import forms, show, widgets
from faultlens.dashboard.server import engine_client, state
from faultlens.dashboard.teaching.guided_lessons import LESSONS, Stage

PAGE = page.Page(
    title="Playground",
    icon="science",
    section="",
    order=10,
    question="How little does it take to change the answer?",
    lead="Pick an image and drag the budget. The lessons explain the ideas behind the other pages.",
    asks_engine=True,
)
_VIEWS = {"try": "Try it", "steps": "Step through the attack", "lessons": "Lessons"}
_ATTACKS = ("pgd", "fgsm", "apgd", "square")


def render() -> None:
    request = engine_client.request_for("check", state.visitor().subject)
    with st.container(gap="xsmall"):
        view = widgets.switch("View", "playground view", _VIEWS, label_visibility="collapsed")
        if view == "lessons":
            names = {name: name for name in LESSONS}
            lesson = LESSONS[widgets.switch("Lesson", "lesson", names, label_visibility="collapsed")]
    with st.spinner("Loading the model"):
        shelf = engine_client.ask("shelf", request)
    if view == "lessons" and not lesson.on_one_image:
        lesson.draw(Stage(request, _other(request, asked=False), shelf["images"][0], 0, shelf["classes"]))
        return
    with st.container(border=True):
        columns = st.columns([3, 1.6, 2.2, 1.6, 3], vertical_alignment="bottom")
        image, label = _image(request, shelf, *columns[:2])
        with columns[4]:
            stage = Stage(request, _other(request), image, label, shelf["classes"])
        if view != "lessons":
            given, budgets = _attack(request, *columns[2:4])
    if view == "lessons":
        lesson.draw(stage)
    else:
        (_try if view == "try" else _steps)(stage, given, budgets)


def _image(request: Request, shelf: dict[str, Any], chooser: Any, uploader: Any) -> tuple[Any, int]:
    with uploader, st.popover("Upload", width="stretch"):
        file = st.file_uploader("An image of your own", ["png", "jpg", "jpeg", "webp", "bmp"], max_upload_size=50)
        show.text("It has no label, so the model's first answer counts as right.", "note")
    titles = {place: f"{place + 1}. {shelf['classes'][label]}" for place, label in enumerate(shelf["labels"])}
    with chooser:
        place = widgets.choose("Image", "playground image", titles, disabled=file is not None)
    if file is None:
        return shelf["images"][place], shelf["labels"][place]
    image, label = engine_client.ask("uploaded", request, content=file.getvalue())
    return image, label


def _other(request: Request, asked: bool = True) -> Request | None:
    offered = {"": "Nothing", **sidebar.models_for(request.data)}
    twin = json.dumps({"model": hardened_twin(request.model)})
    key = f"playground other {request.model}"
    chosen = widgets.choose("Compare with", key, offered, twin) if asked else state.visitor().values.get(key, twin)
    return engine_client.request_for("check", sidebar.with_model(chosen)) if chosen and chosen in offered else None


def _attack(request: Request, first: Any, second: Any) -> tuple[dict[str, Any], list[float]]:
    about = {name: forms.schema(["attack"], name) for name in _ATTACKS}
    with first:
        explanation = "\n\n".join(f"{one['title']}: {one['summary']}" for one in about.values())
        attack = widgets.choose(
            "Attack", "playground attack", {name: one["title"] for name, one in about.items()}, help=explanation
        )
    with second:
        norm = widgets.choose("Norm", "playground norm", NORM_TITLES)
    usual = default_eps(request.data, norm)
    budgets = (
        [level / 255 for level in range(round(510 * usual) + 1)]
        if norm == Norm.LINF
        else [round(usual * n / 20, 4) for n in range(61)]
    )
    place = widgets.kept(
        st.select_slider,
        "Budget ε",
        f"playground budget {norm} {usual}",
        len(budgets) // 4,
        range(len(budgets)),
        format_func=lambda place: f"{place}/255" if norm == Norm.LINF else eps_text(budgets[place]),
        help=TERMS["eps"].help,
    )
    return {"attack": attack, "norm": norm, "eps": budgets[place]}, budgets


def _try(stage: Stage, given: dict[str, Any], budgets: list[float]) -> None:
    requests, marks = stage.requests, []
    for column, request in zip(st.columns(2, gap="medium"), requests, strict=False):
        found = stage.ask("attacked", request, **given)
        images, chances = found["images"], found["probabilities"]
        figures = list(map(stage.figure, ("Original", "Attacked", "Noise (control)"), images, chances))
        figures.insert(2, cards.difference_figure(images[1], images[0]))
        with column, st.container(border=True, gap="xsmall"):
            show.text(model_label(request.settings), "chart-title")
            marks.append(st.empty())
            st.html(blocks.grid(figures, "quartet") + cards.facts(found["facts"][1], "Attacked:"))
            st.html(
                image_charts.probabilities(
                    dict(zip(("Original", "Attacked", "Noise"), chances, strict=True)), stage.classes, stage.label
                )
            )
    for mark, request in zip(marks, requests, strict=True):  # last, because the first time it takes several attacks
        place = stage.ask("smallest_budget", request, attack=given["attack"], norm=given["norm"], budgets=budgets)
        mark.html(_scale(place, budgets, given["eps"]))


def _scale(place: int | None, budgets: list[float], eps: float) -> str:
    if place is None:
        words = f"This attack did not flip it at {eps_text(budgets[-1])}, the end of the slider."
    else:
        words = (
            f"The smallest budget found to flip it is {eps_text(budgets[place])}." if place else "It is wrong already."
        )
    safe = 100 if place is None else 100 * place / (len(budgets) - 1)
    now = 100 * eps / budgets[-1]
    bar = f'<div class="fl-scale"><i style="width:{safe:.1f}%"></i><b style="left:{now:.1f}%"></b></div>'
    return blocks.text(words, "note") + bar


def _steps(stage: Stage, given: dict[str, Any], _: list[float]) -> None:
    path = stage.ask("path", **given)
    last = len(path["images"]) - 1
    left, right = st.columns(2, gap="medium")
    with left:
        at = st.slider("Step", 0, last, last, key=f"playground step {last}")
        images, chances = path["images"], path["probabilities"]
        figures = stage.figure("Original", images[0], chances[0]), stage.figure(f"Step {at}", images[at], chances[at])
        st.html(blocks.grid([*figures, cards.difference_figure(images[at], images[0])], "quartet"))
        show.chart(image_charts.steps({"": path}, at))
    with right:
        show.chart(image_charts.landscape(path, stage.classes, at))
