"""The Playground's four lessons. Every figure in them is computed for the model and data in the sidebar."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st

from faultlens.core.base.numbers import threat_text
from faultlens.core.base.request import Request
from faultlens.core.reports import blocks, cards, image_charts
from faultlens.core.reports.labels import model_label
from faultlens.core.reports.pictures import Picture
from faultlens.core.reports.sentences import counts, percent
from faultlens.dashboard import asking, history, progress, show


@dataclass(frozen=True)
class Stage:
    """What is on show."""

    request: Request
    other: Request | None  # the model to compare with
    image: Picture
    label: int
    classes: tuple[str, ...]

    def ask(self, question: str, request: Request | None = None, **given: Any) -> Any:
        return asking.ask(question, request or self.request, image=self.image, label=self.label, **given)

    def figure(self, title: str, pixels: Picture, probabilities: Any) -> str:
        said = int(probabilities.argmax())
        return cards.figure(pixels, title, *cards.answer(self.classes[said], probabilities[said], said == self.label))


def _example(stage: Stage) -> None:
    show.text(
        "An adversarial example is an image changed just a little, on purpose, so that the model is wrong. The attack "
        "asks the model which way each pixel should move to hurt most. Random noise of the same size has no such aim."
    )
    found = stage.ask("attacked", attack="pgd", norm="linf", eps=stage.request.budget)
    figures = list(
        map(stage.figure, ("Original", "Attacked", "With random noise"), found["images"], found["probabilities"])
    )
    st.html(blocks.grid([*figures[:2], cards.difference_figure(*found["images"][1::-1]), figures[2]], "large"))
    rates = asking.ask("attack_against_noise", stage.request)
    bound = threat_text("linf", stage.request.budget)
    show.text(
        f"Within {bound}, the attack broke {counts(rates['pgd'])} images. Noise broke {counts(rates['noise'])}.",
        "headline",
    )


def _fol(stage: Stage) -> None:
    show.text(
        "An attack climbs the model's loss. FOL, the first-order loss, is how much more it could gain within the "
        "budget if the slope stayed as it is. Near zero, the attack is on a peak or on a flat; when it is high, there "
        "is far to go. RobOT uses it to tell test cases apart, and trains on both kinds."
    )
    path = stage.ask("path", attack="pgd", norm="linf", eps=stage.request.budget)
    fol, loss = path["fol"], path["zol"]
    show.text(
        f"Here the loss went from {loss[0]:.2g} to {loss[-1]:.2g}. FOL peaked at {fol.max():.2g} in step "
        f"{fol.argmax()}, and ended at {fol[-1]:.2g}.",
        "headline",
    )
    show.chart(image_charts.steps(path))


def _replay(stage: Stage) -> None:
    show.text(
        "Collect a model's failures, retrain on them, and replay failures of the same kind: most now pass. But they "
        "were made for the old weights. An attacker would simply attack the new ones."
    )
    settings, options = {**stage.request.settings, "limit": 300}, {"method": "retrain", "epochs": 1}
    request = asking.request_for("harden", settings, options)
    if not (runs := history.runs(lambda run: run.request == request)):
        progress.start_button("Retrain, then test both ways", "harden", settings, options, opens=False)
    elif progress.follow(runs[0]):
        show.result(runs[0])
        st.html(blocks.before_and_after(runs[0].summary))


def _coverage(stage: Stage) -> None:
    show.text(
        "Neuron coverage is the share of a model's neurons that some test image makes active. It says how varied the "
        "tests are. It rises with almost any images, even meaningless ones, and it says nothing of right or wrong."
    )
    rows = []
    for request in filter(None, (stage.request, stage.other)):
        found = asking.ask("coverage_against_robustness", request)
        values = (f"{value['nc']:.0%}" for value in found["coverage"].values())
        rows.append((model_label(request.settings), *values, f"{percent(found['fresh'])} ({counts(found['fresh'])})"))
    sizes = found["images"]
    heads = (f"NC, {sizes['a tenth']} images", f"NC, {sizes['all']} images", f"NC, {sizes['static']} of pure static")
    st.html(blocks.table(rows, ("Model", *heads, "Right under attack")))
    show.text("More coverage is not more robustness: only the last column measures that.", "headline")


LESSONS: dict[str, Callable[[Stage], None]] = {
    "1. Adversarial examples": _example,
    "2. What FOL measures": _fol,
    "3. Replay is not robustness": _replay,
    "4. What coverage says": _coverage,
}
