"""One image under attack: what came of it, and the steps that led there."""

from typing import Any

import streamlit as st

from faultlens.core.base.norms import threat_text
from faultlens.core.base.numbers import eps_text
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.labels import model_label
from faultlens.dashboard.controls import show
from faultlens.dashboard.teaching.choices import Attack
from faultlens.dashboard.teaching.stage import Stage


def result(stage: Stage, attack: Attack) -> None:
    with st.spinner("Attacking"):
        answers = [stage.ask("attacked", request, **attack.given, target=attack.target) for request in stage.requests]
    show.text(_headline(stage, attack, answers[0]), "headline")
    scales = []
    for column, request, found in zip(st.columns(len(answers), gap="medium"), stage.requests, answers, strict=True):
        with column, st.container(border=True, gap="xsmall"):
            show.text(model_label(request.settings), "chart-title")
            figures = stage.quartet(found, "Noise (control)")
            st.html(blocks.grid(figures, "quartet fl-stage") + cards.facts(found["facts"][1], "Attacked:"))
            scales.append(st.container())
            chances = dict(zip(("Original", "Attacked", "Noise"), found["probabilities"], strict=True))
            st.html(image_charts.probabilities(chances, stage.classes, stage.label))
    search = {"attack": attack.name, "norm": attack.norm, "budgets": attack.budgets, "target": attack.target}
    for scale, request in zip(scales, stage.requests, strict=True):  # last: the first time, it takes several attacks
        with scale, st.spinner("Looking for the smallest budget that flips it"):
            place = stage.ask("smallest_budget", request, **search)
        scale.html(_scale(place, attack))


def steps(stage: Stage, attack: Attack) -> None:
    path = stage.ask("path", **attack.given)
    images = path["images"]
    chances = path["probabilities"]
    last = len(images) - 1
    left, right = st.columns(2, gap="medium")
    with left:
        at = st.slider("Step", 0, last, last, key=f"playground step {last}")
        figures = (
            stage.figure("Original", images[0], chances[0]),
            stage.figure(f"Step {at}", images[at], chances[at]),
            cards.difference_figure(images[at], images[0]),
        )
        st.html(blocks.grid(figures, "quartet"))
        show.chart(image_charts.steps({"": path}, at))
    with right:
        show.chart(image_charts.landscape(path, stage.classes, at))


def _headline(stage: Stage, attack: Attack, found: dict[str, Any]) -> str:
    before, after, _ = found["probabilities"].argmax(1)
    sentence = stage.headline(f"Within {threat_text(attack.norm, attack.eps)}", before, after)
    if attack.target is None or before != stage.label or after in (stage.label, attack.target):
        return sentence
    return f"{sentence.removesuffix('.')}, but not for “{stage.classes[attack.target]}”."


def _scale(place: int | None, attack: Attack) -> str:
    """Return a bar that is green up to the budget at `place`, with a tick at the chosen one."""
    budgets = attack.budgets
    if place is None:
        words = f"This attack did not flip it at {eps_text(budgets[-1])}, the end of the slider."
    elif place:
        words = f"The smallest budget found to flip it is {eps_text(budgets[place])}."
    else:
        words = "It is wrong already."
    safe = 1 if place is None else place / (len(budgets) - 1)
    now = attack.eps / budgets[-1]
    bar = f'<div class="fl-scale"><i style="width:{safe:.1%}"></i><b style="left:{now:.1%}"></b></div>'
    return blocks.text(words, "note") + bar
