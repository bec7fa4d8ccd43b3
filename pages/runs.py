"""Everything that has been run."""

from typing import Any

import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.reports.text.labels import time_label
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.deleting import delete_run, require_deletable
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.dashboard import page
from faultlens.dashboard.controls import downloads, gallery, history, progress, show
from faultlens.dashboard.server import state

PAGE = page.Page(
    title="Runs",
    icon="history",
    section="More",
    order=100,
    question="What has been run, and how do I repeat it?",
    lead="Every result is kept on disk, whether it was started here, on the command line or from Python.",
)
_PER_PAGE = 8
_COLUMNS = (6, 2, 2, 1.3)
_BADGES: dict[Status, Any] = {
    Status.DONE: "green",
    Status.RUNNING: "blue",
    Status.QUEUED: "gray",
    Status.CANCELLED: "orange",
}


def render() -> None:
    runs = state.workspace().runs()
    if not runs:
        show.text("Nothing has been run yet.", "info")
        page.link("generate", "Break a model")
        return
    chosen = state.workspace().find(st.query_params["run"]) if "run" in st.query_params else runs[0]
    with st.container(border=True):
        _details(chosen)
    st.header(f"History ({len(runs):,})")
    rows = st.container(gap="xsmall")
    for run in runs[gallery.page_of(len(runs), _PER_PAGE, "runs")]:
        with rows:
            _row(run, run.id == chosen.id)


def _row(run: Run, shown: bool) -> None:
    name, when, status, action = st.columns(_COLUMNS, vertical_alignment="center")
    now = run.state
    name.html(blocks.text(view_of(run).label() if run.study else f"{run.id} (unreadable)"))
    when.html(blocks.text(f"{time_label(run)} · {now.seconds:.0f} s", "note"))
    words = f"running {now.progress:.0%}" if now.status is Status.RUNNING else now.status
    status.badge(words, color=_BADGES.get(now.status, "red"))
    if action.button("Details", key=f"details {run.id}", disabled=shown, width="stretch"):
        st.query_params["run"] = run.id
        st.rerun()


def _details(run: Run) -> None:
    if not run.study:
        show.text(f"Run {run.id} cannot be read. {run.problem}", "error")
    else:
        show.text(view_of(run).label(), "chart-title")
        try:
            if progress.follow(run):
                show.result(run)
        except UserError as error:  # a damaged file must not hide the history, or the Delete button
            show.text(str(error), "error")
        if command := repeat_command(run.request, state.catalog()["methods"], run.workspace_root):
            st.code(command, language=None, wrap_lines=True)
        else:
            show.text("It was run on Python objects, so no command repeats it.", "note")
    with st.container(horizontal=True, vertical_alignment="center"):
        if home := page.home_of(run):
            page.link(home, "Open the results", run=run.id)
        if run.study and not run.is_active:
            downloads.report_button(run)
        if not run.is_active and not run.parent and history.is_mine(run):
            with st.popover("Delete", icon=":material/delete:"):
                _delete(run)


def _delete(run: Run) -> None:
    try:
        require_deletable(state.workspace(), run)
    except UserError as error:
        show.text(str(error), "warning")
        return
    show.text("This deletes the run's cases, verdicts and weights for good. Picks made from it keep their verdicts.")
    if st.button("Delete for good", type="primary", key=f"delete {run.id}"):
        delete_run(state.workspace(), run)
        st.query_params.clear()
        st.rerun()
