"""Bring a model and images, and check that the preprocessing and the label map match."""

from functools import partial
from typing import Literal

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.model_names import ModelSource
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.views.studies.check import CheckView
from faultlens.core.store.people.entries import SETTINGS_OF, part_of
from faultlens.core.store.run import Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import (
    actions,
    folding,
    forms,
    history,
    in_view,
    own_entries,
    progress,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.drilldown import confusion_cell, marks
from faultlens.dashboard.server import engine_client, state
from faultlens.dashboard.setup import adjusting, entry_list, sources

PAGE = page.Page(
    title="Set-up",
    icon="tune",
    section="Test",
    order=20,
    question="Do my model and my images fit together?",
    lead="A wrong robustness figure is often a wrong normalisation or class order. Check here first.",
    studies=("check",),
)
_USUAL_LIMIT = 2000
_EVERY_CLASS_UP_TO = 50  # beyond that, only those with images are listed
_SKIPPED_SHOWN = 500
_CLASSES_HEIGHT = 520


def render() -> None:
    run = history.current("check")
    if st.query_params.pop("give", None):
        folding.unfold()
        sources.ask_for_files()
    form, given = _form(run)
    with st.container():
        entry_list.render()
    if run is None:
        show.text("Nothing has been checked yet. Press Check to see the images as the model does.", "info")
        return
    if run.is_done:
        _adopt(run, form, given)
    if progress.follow(run, form):
        _result(run)


def _form(shown: Run | None) -> tuple[Request | None, list[adjusting.Source]]:
    with folding.form(shown, "Check another model, other images or other settings"):
        left, middle, right = st.columns([5.2, 4.8, 2], gap="medium")
        with middle:
            data = sources.data()
        with left:
            model = sources.model(data)
        with right:
            limit = forms.limit("setup", _USUAL_LIMIT, "Images to check")
        is_bare = bool(model.settings.get("weights")) or ModelSource.of(model.settings["model"]).is_external
        with st.expander("Preprocessing and class names", expanded=is_bare):
            if not model.is_given:
                show.text("Give the files first: these settings are kept with them.", "note")
            adjustments = adjusting.fields(model, data)
        device = state.visitor().subject["device"]
        settings = {**model.settings, **data.settings, **adjustments, "limit": limit, "device": device}
        if "" in (settings["model"], settings["data"], settings.get("weights")):
            st.button("Check", type="primary", disabled=True)
            show.text("Upload the files, or type their paths. Then press Check.", "note")
            return None, [model, data]
        return starting.start_button("Check", "check", settings, {}), [model, data]


def _adopt(run: Run, form: Request | None, given: list[adjusting.Source]) -> None:
    """Keep what a visitor's check was of, once. It goes to the sidebar too, unless the form has moved on since."""
    visitor = state.visitor()
    is_new = run.created.timestamp() > state.server().launched
    if run.id not in visitor.runs or not is_new or visitor.values.get(f"adopted {run.id}"):
        return
    visitor.values[f"adopted {run.id}"] = True
    checked = run.request.settings
    own_entries.keep(checked, readjusts=True)
    if form and all(part_of(form.settings, kind) == part_of(checked, kind) for kind in SETTINGS_OF):
        adjusting.forget(*given)
        sidebar.use(checked)
    st.rerun()


def _check_again(run: Run) -> None:
    (found,) = run.table("normalisation").to_dict("records")
    settings = run.request.settings | {str(name): value or None for name, value in found.items()}
    request = engine_client.request_for("check", settings)
    starting.open_run(starting.submit(request))
    own_entries.keep(request.settings, readjusts=True)
    sidebar.use(request.settings)
    sources.show_the_sidebars()
    widgets.preset("setup limit", str(request.limit or ""))


def _result(run: Run) -> None:
    view = CheckView(run)
    show.result(run)
    if not view.summary["warnings"]:
        show.text(
            "No preprocessing or label-map mismatch was found. Compare the clean accuracy with what you expect.",
            "info",
        )
    with st.container(horizontal=True):
        if "normalisation" in run.table_names():
            label = "Use that normalisation, and check again"
            actions.button(label, f"normalise {run.id}", partial(_check_again, run), type="primary")
        kind: Literal["primary", "secondary"] = "secondary" if "normalisation" in run.table_names() else "primary"
        sidebar.onward("Audit this model", "audit", run, type=kind)
        sidebar.onward("Break this model", "generate", run)
    st.html(view.tiles())
    explanation = "Images after resizing and cropping, with their label above and the model's prediction below."
    st.html(blocks.text("What the model sees", "chart-title") + blocks.text(explanation, "note"))
    st.html(view.samples())
    in_view.draw("confusion", partial(_classes, view), _CLASSES_HEIGHT, now=marks.is_asked())
    if skipped := view.result["skipped"]:
        with st.expander(f"{len(skipped):,} files were skipped"):
            show.html(blocks.table([line] for line in skipped[:_SKIPPED_SHOWN]))


def _classes(view: CheckView) -> None:
    run = view.run
    left, right = st.columns([2, 3], gap="large")
    with left:
        _class_map(run)
    with right:
        for chart in view.charts():
            confusion_cell.chart(run, chart)


def _class_map(run: Run) -> None:
    st.html(blocks.text("Class map", "chart-title") + blocks.text("Which label is which output of the model.", "note"))
    table = run.table("classes")
    shown = table[table["images"] > 0] if len(table) > _EVERY_CLASS_UP_TO else table
    st.dataframe(shown.rename(columns=lambda name: name.replace("_", " ").capitalize()), hide_index=True)
