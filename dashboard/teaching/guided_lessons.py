"""The Playground's lessons. Every figure in them is computed for the model and data in the sidebar."""

from collections.abc import Callable
from typing import Any, NamedTuple

import streamlit as st

from faultlens.core.base.norms import threat_text
from faultlens.core.base.phrases import counts, percent
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.views.lookup import view_of
from faultlens.dashboard.controls import history, progress, show, starting
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.server import engine_client, render_cache
from faultlens.dashboard.teaching import case_study, failed_attacks
from faultlens.dashboard.teaching.stage import Stage

_TEST_IMAGES = 300


def _example(stage: Stage) -> None:
    show.text(
        "An adversarial example is an image changed just a little, on purpose, so that the model is wrong. The attack "
        "asks the model which way each pixel should move to hurt most. Random noise of the same size has no such aim."
    )
    found = stage.ask("attacked", attack="pgd", norm="linf", eps=stage.request.budget)
    st.html(blocks.grid(stage.quartet(found, "With random noise"), "large"))
    rates = engine_client.ask("attack_against_noise", stage.request)
    bound = threat_text("linf", stage.request.budget)
    show.text(
        f"Within {bound}, the attack broke {counts(rates['pgd'])} images. Noise broke {counts(rates['noise'])}.",
        "headline",
    )


def _fol(stage: Stage) -> None:
    show.text(
        "An attack climbs the model's loss. FOL, the first-order loss, is how much more the slope promises within the "
        "budget. It starts near zero, where a sure model's loss is flat, and returns there only if the attack finds a "
        "smooth peak. On a jagged loss every step promises more, so FOL stays high. RobOT ranks test cases by it."
    )
    paths = {
        model_name(request.settings): stage.ask("path", request, attack="pgd", norm="linf", eps=stage.request.budget)
        for request in stage.requests
    }
    ends = [
        f"Against {name}, the loss ends at {path['zol'][-1]:.2f} and FOL at {path['fol'][-1]:.2f}."
        for name, path in paths.items()
    ]
    show.text(" ".join(ends), "headline")
    show.chart(image_charts.steps(paths))


def _replay(stage: Stage) -> None:
    show.text(
        "Attack every training image, retrain on the failures, and replay stored failures of the same kind: many now "
        "pass. But they were made for the old weights, and an attacker would simply attack the new ones."
    )
    _harden(stage, "Retrain, then test both ways", {"method": "retrain", "epochs": 1})


def _coverage(stage: Stage) -> None:
    show.text(
        "Neuron coverage (NC) is the share of a model's neurons that some test image makes active. It says how varied "
        "the tests are, and nothing of right or wrong. It can only rise as images are added, even meaningless ones."
    )
    found = {model_name(one.settings): engine_client.ask("coverage_against_robustness", one) for one in stage.requests}
    first = next(iter(found.values()))
    st.html(blocks.grid((cards.figure(one, name) for name, some in first["shown"].items() for one in some), "strip"))
    rows = [
        (name, *(f"{value:.0%}" for value in one["coverage"]), f"{percent(one['fresh'])} ({counts(one['fresh'])})")
        for name, one in found.items()
    ]
    few, many = first["images"]
    heads = (f"NC of {few} images", f"Those, and {many} of static", f"NC of {many} images")
    st.html(blocks.table(rows, ("Model", *heads, "Correct under attack")))
    show.text("More coverage is not more robustness: only the last column measures that.", "headline")


def _fix(stage: Stage) -> None:
    show.text(
        "Adversarial training attacks the current weights at every step, and learns from those images. There is no "
        "fixed set to memorise, so the gain holds under a new attack. The price is some accuracy on clean images."
    )
    _harden(stage, "Train on fresh attacks, then test both ways", {})


def _harden(stage: Stage, label: str, options: dict[str, Any]) -> None:
    settings = {**stage.request.settings, "limit": _TEST_IMAGES}
    request = engine_client.request_for("harden", settings, options)
    if not (runs := history.runs(lambda run: run.request == request)):
        starting.start_button(label, "harden", settings, options, opens=False)
    elif progress.follow(runs[0]):
        show.result(runs[0])
        st.html(view_of(runs[0]).tiles())
    if runs:
        show.charts(render_cache.charts(runs[0], ["epochs"]))


class Lesson(NamedTuple):
    draw: Callable[[Stage], None]
    on_one_image: bool = False


LESSONS = {
    "1. Adversarial examples": Lesson(_example, on_one_image=True),
    "2. What FOL measures": Lesson(_fol, on_one_image=True),
    "3. What coverage says": Lesson(_coverage),
    "4. Replay is not robustness": Lesson(_replay),
    "5. What fixes a model": Lesson(_fix),
    "6. What a proof adds": Lesson(failed_attacks.lesson),
    "7. Shortcuts": Lesson(case_study.lesson),
}
