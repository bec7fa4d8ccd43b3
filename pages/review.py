"""Judge a run's failures: by the group, by the page, or one by one."""

import numpy as np
import streamlit as st

from faultlens.core.store.run import MONITOR
from faultlens.dashboard import page
from faultlens.dashboard.controls import downloads, history, names, show, widgets
from faultlens.dashboard.reviewing import reviewer_name
from faultlens.dashboard.reviewing.case_filters import ONLY, filters
from faultlens.dashboard.reviewing.desk import desk
from faultlens.dashboard.reviewing.fault_groups import fault_groups
from faultlens.dashboard.reviewing.queues import queue_for
from faultlens.dashboard.reviewing.session import VIEW, ReviewSession

PAGE = page.Page(
    title="Review",
    icon="rule",
    section="Test",
    order=60,
    question="What do these images really show?",
    lead="A failure counts only if it still shows its class. Selection, retraining and export follow your verdicts.",
    asks_engine=True,
)
_VIEWS = {"faults": "Faults", "gallery": "Gallery", "one": "One by one"}
_FOR_LABELLING = {view: _VIEWS[view] for view in ("one", "gallery")}
_FAIR_SAMPLE = (
    "These new images were drawn at random. Label them in order, and stop when the interval is narrow enough. One that "
    "shows none of the classes, or is unsure, counts as wrong."
)
_PICKS = "These new images are the likeliest to be wrong. Their labels serve for training, and never for the accuracy."


def render() -> None:
    runs = history.with_failures()
    if not runs:
        show.text("There are no failures to review yet.", "info")
        page.link("generate", "Generate some")
        return
    first, second, third, fourth = st.columns([4.6, 1.6, 3, 1.4], vertical_alignment="bottom")
    named = st.query_params.get("run")
    with first:
        run = names.choose_run("Cases", "review run", runs, "run")
    if not named or not run.id.endswith(named):  # it named cases of the other run
        st.query_params.pop(ONLY, None)
    with second:
        reviewer = reviewer_name.field()
    session = ReviewSession(run, reviewer)
    with third:
        view = _view(_FOR_LABELLING if session.is_labelling else _VIEWS)
    with fourth, st.popover("Export", icon=":material/download:", width="stretch"):
        if session.is_labelling:
            downloads.new_labels_button(run)
        else:
            downloads.export_buttons(run, session.failures)
            downloads.labels_button(run)
        downloads.report_button(run)
    with st.container():
        if session.is_labelling:
            _labelling(session, view)
        elif view == "faults":
            fault_groups(session)
        else:
            _at_the_desk(session, view)
    if session.is_labelling:
        page.link("monitor", "Back to the new images", run=run.id if run.study == MONITOR else str(run.request.cases))
    else:
        page.link("harden", "Retrain on the valid cases", cases=run.id)


def _view(views: dict[str, str]) -> str:
    """The URL holds the view, so that the desk opens again after a restart."""
    if VIEW not in st.session_state and st.query_params.get("view") in views:
        widgets.preset(VIEW, st.query_params["view"])
    if st.session_state.get(VIEW, "one") not in views:
        widgets.preset(VIEW, "one")
    view = widgets.switch("View", VIEW, views, label_visibility="collapsed", width="stretch")
    st.query_params["view"] = view
    return view


def _labelling(session: ReviewSession, view: str) -> None:
    """There are no filters, since a sample is fair only in the order in which it was drawn."""
    with st.container(gap="xsmall"):
        show.text(_FAIR_SAMPLE if session.run.study == MONITOR else _PICKS, "note")
    desk(
        session.run,
        session.reviewer,
        view,
        queue_for(session, view, session.run.id, lambda: np.arange(len(session.cases))),
    )


def _at_the_desk(session: ReviewSession, view: str) -> None:
    with st.container(gap="xsmall"):  # so that the desk keeps its place, whatever the filters draw
        chosen = filters(session)
    queue = queue_for(session, view, chosen, lambda: chosen.rows(session))
    if len(queue.rows):
        desk(session.run, session.reviewer, view, queue)
    else:
        show.text("No case passes these filters.", "info")
