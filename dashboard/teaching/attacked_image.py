"""One image under attack: what came of it, and the steps that led there."""

from dataclasses import replace
from typing import Any, NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from faultlens.core.base import Request
from faultlens.core.base.norms import threat_text
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.dashboard.controls import show
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.teaching import budget_scale
from faultlens.dashboard.teaching.choices import Attack
from faultlens.dashboard.teaching.stage import Stage


class _Panel(NamedTuple):
    """The places of one model's result."""

    pictures: DeltaGenerator
    scale: DeltaGenerator
    chances: DeltaGenerator

    def show(self, stage: Stage, found: dict[str, Any]) -> None:
        figures = stage.quartet(found, "Noise (control)")
        self.pictures.html(blocks.grid(figures, "quartet fl-stage") + cards.facts(found["facts"][1], "Attacked:"))
        chances = dict(zip(("Original", "Attacked", "Noise"), found["probabilities"], strict=True))
        self.chances.html(image_charts.probabilities(chances, stage.classes, stage.label))


def result(stage: Stage, attack: Attack) -> None:
    with st.spinner("Attacking"):
        answers = [stage.ask("attacked", request, **attack.given, target=attack.target) for request in stage.requests]
    headline = st.empty()
    headline.html(blocks.text(_headline(stage, attack, answers[0]), "headline"))
    panels = []
    for column, request, found in zip(st.columns(len(answers), gap="medium"), stage.requests, answers, strict=True):
        with column, st.container(border=True, gap="xsmall"):
            show.text(model_name(request.settings), "chart-title")
            panels.append(_Panel(pictures=st.empty(), scale=st.container(), chances=st.empty()))
            panels[-1].show(stage, found)
    # Last, because the first time they take several attacks and proofs.
    scales = []
    for panel, request, found in zip(panels, stage.requests, answers, strict=True):
        slot = panel.scale
        with slot, st.spinner("Looking for the smallest budget that flips it"):
            broken = _broken_from(stage, request, attack, found)
        if broken and attack.budgets[broken] < attack.eps and not _is_met(stage, attack, found["predictions"][1]):
            # An attack can miss what it found with less, and that change is within this budget too.
            less = replace(attack, eps=attack.budgets[broken])
            found = stage.ask("attacked", request, **less.given, target=attack.target)
            panel.show(stage, found)
            if request is stage.request:
                headline.html(blocks.text(_headline(stage, attack, found), "headline"))
        scales.append(budget_scale.Scale(slot.empty(), stage, request, attack, broken))
        scales[-1].show_attack()
    for scale in scales:
        scale.show_proof()


def steps(stage: Stage, attack: Attack) -> None:
    path = stage.ask("path", **attack.given)
    images = path["images"]
    last = len(images) - 1
    left, right = st.columns(2, gap="medium")
    with left:
        at = st.slider("Step", 0, last, last, key=f"playground step {last}")
        figures = (
            stage.figure("Original", path, 0),
            stage.figure(f"Step {at}", path, at),
            cards.difference_figure(images[at], images[0]),
        )
        st.html(blocks.grid(figures, "quartet"))
        show.chart(image_charts.steps({"": path}, at))
    with right:
        show.chart(image_charts.landscape(path, stage.classes, at))


def _broken_from(stage: Stage, request: Request, attack: Attack, found: dict[str, Any]) -> int | None:
    """Return the place of the least budget known to flip the answer: the search's, or the one on show."""
    search = {"attack": attack.name, "norm": attack.norm, "budgets": attack.budgets, "target": attack.target}
    places = [stage.ask("smallest_budget", request, **search)]
    before, *changed = found["predictions"]
    if before != stage.label:
        return 0
    if any(_is_met(stage, attack, answer) for answer in changed):
        places.append(attack.budgets.index(attack.eps))
    return min((place for place in places if place is not None), default=None)


def _is_met(stage: Stage, attack: Attack, answer: int) -> bool:
    return answer != stage.label and attack.target in (None, answer)


def _headline(stage: Stage, attack: Attack, found: dict[str, Any]) -> str:
    before, after, _ = found["predictions"]
    sentence = stage.headline(f"Within {threat_text(attack.norm, attack.eps)}", before, after)
    if attack.target is None or before != stage.label or after in (stage.label, attack.target):
        return sentence
    return f"{sentence.removesuffix('.')}, but not for “{stage.classes[attack.target]}”."
