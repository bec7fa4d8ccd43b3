"""Make test cases, and look at them."""

from typing import Any

import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.class_lookup import class_index
from faultlens.core.base.norms import threat_text
from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.markup import blocks, tables
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import (
    downloads,
    folding,
    forms,
    gallery,
    history,
    progress,
    reviewed,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.server import engine_client, render_cache, state

PAGE = page.Page(
    title="Generate",
    icon="bolt",
    section="Test",
    tab_of=page.BREAK,
    order=54,
    question="Which small changes make the model wrong?",
    lead="An attack changes each image only as far as you allow. The model and the data are those in the sidebar.",
    studies=("generate",),
)
_PURPOSES = {"test": "Testing (test images)", "train": "Retraining (training images)"}
_FOR_A_GENERATOR = ("data", "resize", "crop", "device")
_IN_PLACE_OF_BUDGET = 2  # options


def render() -> None:
    run = history.current("generate")
    form = _form(run)
    if run is None:
        show.text("No cases yet. Press Generate: with the settings above it takes a few seconds.", "info")
        return
    if progress.follow(run, form):
        show.result(run)
        st.html(view_of(run).tiles())
        _patch(run)
    if run.has_cases:
        cases = reviewed.failures(run)
        each_seed_first = cases.table.groupby("seed").cumcount().to_numpy().argsort(kind="stable")
        gallery.gallery(cases, each_seed_first.tolist(), run.id)
        gallery.distances_explained()
        with st.container(horizontal=True):
            page.link("review", "Review them", run=run.id)
            page.link("select", "Pick the cases worth training on", cases=run.id)
            page.link("harden", "Retrain on all of them", cases=run.id)
    show.charts(render_cache.charts(run))
    if run.is_done:
        with st.expander("Every metric"):
            st.html(tables.metrics(view_of(run).metrics()))


def _form(shown: Run | None) -> Request | None:
    with folding.form(shown):
        first, second, third, fourth = st.columns([3, 4, 4, 2.5])
        with first:
            method = forms.method("generate", "Method", "generate method")
        with second:
            settings, options = _size_of_change(method)
        with third:
            explanation = "Cases to train on should come from training images, so that the test images stay unseen."
            settings["split"] = widgets.choose("The cases are for", "generate split", _PURPOSES, help=explanation)
        with fourth:
            settings["limit"] = forms.limit("generate", 500)
        show.text(_character(method), "note")
        with st.expander("More options"):
            drawn = [name.removeprefix("method.") for name in options]
            options |= {"method": method["name"], **forms.options(method, "generate", "method.", skip=drawn)}
            study = forms.schema(["study"], "generate")
            options |= forms.options(study, "generate", skip=["method"])
            settings |= forms.effort("generate")
            helper_model = method["traits"]["helper_model"]
            if helper_model and st.button("Train a generator for this data"):
                _train(helper_model)
        refusal = None
        try:
            options |= _target_by_index(options.get("method.target"))
        except UserError as error:
            refusal = str(error)
        settings = state.visitor().subject | settings
        return starting.start_button("Generate", "generate", settings, options, refusal=refusal)


def _target_by_index(typed: str | None) -> dict[str, Any]:
    """The engine is asked for the classes only once somebody types a name."""
    if not typed or typed.casefold() == "auto" or typed.lstrip("-").isdecimal():
        return {}
    with st.spinner("Asking the model for its classes"):
        classes = engine_client.ask("shelf", engine_client.request_for("check", state.visitor().subject))["classes"]
    return {"method.target": class_index(typed, classes, "class")}


def _size_of_change(method: MethodSchema) -> tuple[dict[str, Any], dict[str, Any]]:
    """Draw the budget, or for a method without one its first options. Return those settings and options."""
    if method["traits"].get("takes_budget", True):
        return forms.budget("generate", method["traits"]["own_bound"]), {}
    own = [option for option in method["options"] if option["name"] != "target"]
    return {}, forms.side_by_side(method, own[:_IN_PLACE_OF_BUDGET], "generate", "method.")


def _patch(run: Run) -> None:
    if patch := run.patch():
        with st.container(horizontal=True, vertical_alignment="center"):
            st.html(blocks.patch(patch), width="content")
            with st.container():
                show.text("The patch, enlarged. The file has it at the size that the model takes.", "note")
                downloads.patch_button(run, patch)


def _train(helper_model: str) -> None:
    subject = state.visitor().subject
    settings = {name: subject[name] for name in _FOR_A_GENERATOR if name in subject}
    run = starting.submit(engine_client.request_for("train", settings | {"model": helper_model}))
    page.go_to("harden", run=run.id)


def _character(method: MethodSchema) -> str:
    """Say whether the method has a fixed budget, and whether it takes a target."""
    own = method["traits"]["own_bound"]
    bound = "It spends the budget."
    if not method["traits"].get("takes_budget", True):
        bound = "It takes no budget."
    elif own:
        limit = "has no bound" if own["eps"] is None else f"stays within {threat_text(own['norm'], own['eps'])}"
        bound = f"Unless you give a budget, it {limit}."
    aims = any(option["name"] == "target" for option in method["options"])
    return f"{method['summary']} {bound} It {'can aim at a' if aims else 'takes no'} target class."
