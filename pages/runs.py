"""Everything that has been run."""

from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.phrases import plural
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.results.labels import time_label
from faultlens.core.store.deleting import delete_run, require_deletable
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.dashboard import page
from faultlens.dashboard.controls import actions, downloads, gallery, history, names, progress, rules, show
from faultlens.dashboard.server import state

PAGE = page.Page(
    title="Runs",
    icon="history",
    section="More",
    order=110,
    question="What has been run, and how do I repeat it?",
    lead="Every result is kept on disk, whether it was started here, on the command line or from Python.",
)
_PER_PAGE = 8
_POLL_SECONDS = 1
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
    chosen = history.in_url() or runs[0]
    if st.query_params.get("run") != chosen.id:  # so that a newer run does not take its place
        st.query_params["run"] = chosen.id
    with st.container(border=True):
        _details(chosen)
    st.header(f"History ({len(runs):,})")
    rows = st.container()
    listed = runs[gallery.page_of(len(runs), _PER_PAGE, "runs")]
    are_active = any(run.is_active for run in listed)
    with rows:
        st.fragment(_rows, run_every=_POLL_SECONDS if are_active else None)(listed, chosen.id, are_active)


def _rows(runs: list[Run], shown: str, were_active: bool) -> None:
    if were_active and not any(run.is_active for run in runs):
        st.rerun()  # which ends the polling
    with st.container(gap="xsmall"):
        for run in runs:
            _row(run, run.id == shown)


def _row(run: Run, shown: bool) -> None:
    name, when, status, action = st.columns(_COLUMNS, vertical_alignment="center")
    now = run.state
    name.html(blocks.text(names.label(run) if run.study else f"{run.id} (unreadable)"))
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
        try:
            if progress.follow(run):
                rules.gate(run)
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
            actions.asking(
                "Delete", f"ask to delete {run.id}", "Are you sure?", partial(_confirm, run), icon=":material/delete:"
            )


def _confirm(run: Run) -> None:
    named = _in_full(run)
    try:
        require_deletable(state.workspace(), run)
    except UserError as error:
        show.text(str(error), "warning")
        return
    show.text(f"Delete {named}?", "chart-title")
    show.text("This cannot be undone.")
    if run.has_cases:
        show.text("Picks made from it keep their verdicts.", "note")
    actions.conclude("Delete for good", f"delete {run.id}", partial(_delete, run, named))


def _delete(run: Run, named: str) -> str:
    workspace = state.workspace()
    with state.server().submitting:
        is_there = run.folder.exists()
        if is_there:
            delete_run(workspace, run)
    st.query_params.clear()
    return f"Deleted {named}." if is_there else f"Run {run.id} had been deleted already."


def _in_full(run: Run) -> str:
    """Name a run by what it is, when it was made, and what would be lost with it."""
    if not run.study:
        return f"the unreadable run {run.id}"
    facts = [names.label(run), time_label(run)]
    with suppress(UserError):  # a damaged run can still be deleted
        facts += _contents(run)
    return ", ".join(facts)


def _contents(run: Run) -> list[str]:
    own_parts = [part for part in run.parts().values() if not part.shares_verdicts]
    holders = [one for one in (run, *own_parts) if one.has_cases]
    cases = 0
    verdicts = 0
    for holder in holders:
        own = history.cases(holder).index
        cases += len(own)
        verdicts += int(Reviews(holder).by_reviewer()["case"].isin(own).sum())
    contents = [plural(cases, "case"), plural(verdicts, "verdict")] if holders else []
    if any(one.has_model for one in (run, *own_parts)):
        contents.append("a trained model")
    return contents
