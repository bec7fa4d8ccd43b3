"""Make test cases, and look at them."""

import streamlit as st

from faultlens.core.base.norms import threat_text
from faultlens.core.base.request import Request
from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.markup import tables
from faultlens.core.reports.views.lookup import view_of
from faultlens.dashboard import page
from faultlens.dashboard.controls import forms, gallery, history, progress, reviewed, show, starting, widgets
from faultlens.dashboard.server import engine_client, render_cache, state

PAGE = page.Page(
    title="Generate",
    icon="bolt",
    section="Break",
    order=30,
    question="Which small changes make the model wrong?",
    lead="An attack changes each image as far as a budget allows. The model and the data are those in the sidebar.",
    studies=("generate",),
)
_PURPOSES = {"test": "Testing (test images)", "train": "Retraining (training images)"}
_FOR_A_GENERATOR = ("data", "resize", "crop", "device")


def render() -> None:
    form = _form()
    run = history.current("generate")
    if run is None:
        show.text("No cases yet. Press Generate: with the settings above it takes a few seconds.", "info")
        return
    if progress.follow(run, form):
        show.result(run)
        st.html(view_of(run).tiles())
    show.charts(render_cache.charts(run))
    if run.has_cases:
        cases = reviewed.failures(run)
        each_seed_first = cases.table.groupby("seed").cumcount().to_numpy().argsort(kind="stable")
        gallery.gallery(cases, each_seed_first.tolist(), run.id)
        gallery.distances_explained()
        with st.container(horizontal=True):
            page.link("review", "Review them", run=run.id)
            page.link("select", "Pick the cases worth training on", cases=run.id)
            page.link("harden", "Retrain on all of them", cases=run.id)
    if run.is_done:
        with st.expander("Every metric"):
            st.html(tables.metrics(view_of(run).metrics()))


def _form() -> Request | None:
    with st.container(border=True):
        first, second, third, fourth = st.columns([3, 4, 4, 2.5])
        with first:
            method = forms.method("generate", "Method", "generate method")
        with second:
            settings = forms.budget("generate", method["traits"]["own_bound"])
        with third:
            explanation = "Cases to train on should come from training images, so that the test images stay unseen."
            settings["split"] = widgets.choose("The cases are for", "generate split", _PURPOSES, help=explanation)
        with fourth:
            settings["limit"] = forms.limit("generate", 500)
        show.text(_character(method), "note")
        with st.expander("More options"):
            options = {"method": method["name"], **forms.options(method, "generate", "method.")}
            study = forms.schema(["study"], "generate")
            options |= forms.options(study, "generate", skip=["method"])
            settings |= forms.effort("generate")
            helper_model = method["traits"]["helper_model"]
            if helper_model and st.button("Train a generator for this data"):
                _train(helper_model)
        return starting.start_button("Generate", "generate", state.visitor().subject | settings, options)


def _train(helper_model: str) -> None:
    subject = state.visitor().subject
    settings = {name: subject[name] for name in _FOR_A_GENERATOR if name in subject}
    run = starting.submit(engine_client.request_for("train", settings | {"model": helper_model}))
    page.go_to("harden", run=run.id)


def _character(method: MethodSchema) -> str:
    """Say whether the method has a fixed budget, and whether it takes a target."""
    own = method["traits"]["own_bound"]
    bound = "It spends the budget."
    if own:
        limit = "has no bound" if own["eps"] is None else f"stays within {threat_text(own['norm'], own['eps'])}"
        bound = f"Unless you give a budget, it {limit}."
    aims = any(option["name"] == "target" for option in method["options"])
    return f"{method['summary']} {bound} It {'can aim at a' if aims else 'takes no'} target class."
