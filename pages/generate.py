"""Make test cases, and look at them."""

import streamlit as st

from faultlens.core.base.request import Request
from faultlens.core.reports import blocks
from faultlens.core.reports.terms import TERMS
from faultlens.core.store.run import Run
from faultlens.dashboard import forms, gallery, history, page, progress, show, state, widgets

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


def render() -> None:
    form = _form()
    run = history.current("generate")
    if run is None:
        show.text("No cases yet. Press Generate: with the settings above it takes a few seconds.", "info")
        return
    if progress.follow(run, form):
        _summary(run)
    if run.has_cases:
        cases = history.cases(run)
        gallery.gallery(cases, range(len(cases)), run.id)
        gallery.distances_explained()
        with st.container(horizontal=True):
            page.link("select", "Pick the cases worth training on", cases=run.id)
            page.link("harden", "Retrain on all of them", cases=run.id)


def _form() -> Request | None:
    with st.container(border=True):
        first, second, third, fourth = st.columns([3, 4, 4, 2.5])
        with first:
            method = forms.method("generate", "Method", "generate method")
        with second:
            settings = forms.budget("generate")
        with third:
            explanation = "Cases to train on should come from training images, so that the test images stay unseen."
            settings["split"] = widgets.choose("The cases are for", "generate split", _PURPOSES, help=explanation)
        with fourth:
            settings["limit"] = forms.limit("generate", 500)
        show.text(method["summary"], "note")
        with st.expander("More options"):
            options = {"method": method["name"], **forms.options(method, "generate", "method.")}
            settings |= forms.effort("generate")
        return progress.start_button("Generate", "generate", state.visitor().subject | settings, options)


def _summary(run: Run) -> None:
    summary = run.summary
    show.result(run)
    lost = f"{summary['lost_to_rounding']:,} more lost to rounding" if summary["lost_to_rounding"] else ""
    tiles = (
        blocks.rate_tile("clean", summary["clean"]),
        blocks.rate_tile("broken", summary["broken"], key=True),
        blocks.tile(TERMS["cases"].title, f"{summary['cases']:,}", lost, TERMS["cases"].help),
    )
    st.html(blocks.grid(tiles, "tiles"))
