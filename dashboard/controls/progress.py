"""Starts jobs and follows them. No page computes: a worker does, and the page reads its folder."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.base.request import Request
from faultlens.core.reports.text.labels import subject_label, time_label
from faultlens.core.reports.text.sentences import SLOW_SECONDS, duration_text, estimate_text
from faultlens.core.store.jobs import MOST_RUNNING
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.core.store.writer import requeue
from faultlens.dashboard.controls import history, show
from faultlens.dashboard.server import engine_client, render_cache, state

_POLL, _REDRAW = 0.5, 2.0  # seconds between looks at the progress, and at least between redraws of the page


def submit(request: Request) -> Run:
    """Start a job, unless the very same one is under way."""
    shared = state.server()
    with shared.submitting:
        same = history.runs(lambda run: run.request == request and history.is_mine(run) and run.is_active)
        if same:
            return same[0]
        shared.workers.require_room()
        run = shared.workspace.create(request)
        state.visitor().runs.add(run.id)
        shared.workers.start(run)
    return run


def start_button(
    label: str,
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    opens: bool = True,
    also: Sequence[Mapping[str, Any]] = (),
    estimate: bool = False,
) -> Request | None:
    """Draw the button that starts a job, and return the request it would make; None if the form is wrong.

    `also` are the settings of further jobs to start with it. With `estimate`, a slow job says so and asks again.
    """
    try:
        requests = [engine_client.request_for(study, one, options) for one in (settings, *also)]
    except UserError as error:
        st.button(label, type="primary", disabled=True)
        show.text(str(error), "error")
        return None
    own = state.visitor().runs
    busy = history.runs(lambda run: run.id in own and run.study == study and run.is_active)
    pressed = st.button(label, type="primary", disabled=bool(busy), help="One is running already." if busy else None)
    if estimate and (pressed or st.session_state.get("slow job") == requests):
        pressed = _accepted(requests, pressed)
    if pressed:
        st.session_state.pop("slow job", None)
        runs = [submit(request) for request in requests]
        if opens:
            st.query_params["run"] = runs[0].id
        st.rerun()
    return requests[0]


def _accepted(requests: list[Request], pressed: bool) -> bool:
    with st.spinner("Estimating how long it will take"):
        found = [one for request in requests if (one := engine_client.ask("estimate", request))]
    total = {
        "seconds": sum(one["seconds"] for one in found),
        "megabytes": max((one["megabytes"] for one in found), default=0),
    }
    if total["seconds"] <= SLOW_SECONDS:
        return pressed
    st.session_state["slow job"] = requests
    show.text(f"This will take {estimate_text(total)}. Fewer images, or a quick preset, would be faster.", "info")
    return st.button("Start it")


def follow(run: Run, form: Request | None = None) -> bool:
    """Show whose results these are and how far the run is. Return whether it is done."""
    status = run.state
    took = f" · took {status.seconds:.0f} s" if status.status is Status.DONE and status.seconds >= 1 else ""
    about = f"{subject_label(run)} · {time_label(run)}{took} · {run.id}"
    if form is not None and _gist(form) != _gist(run.request):
        about = f"Earlier result, made with other settings than those above: {about}"
    show.text(about, "note")
    if status.status.is_active:
        _bar(run, render_cache.stamp(run), time.monotonic())
    elif status.status is not Status.DONE:
        _stopped(run)
    return status.status is Status.DONE


def _gist(request: Request) -> Request:
    return replace(request, eps=request.budget, device="auto")


def resume(run: Run) -> None:
    shared, whole = state.server(), run.parent or run
    shared.workers.require_room()
    requeue(whole)
    shared.workers.start(whole)


def _stopped(run: Run) -> None:
    status = run.state
    if status.status is Status.CANCELLED:
        show.text("This run was cancelled. What is shown is partial.", "warning")
    else:
        show.text(f"This run {status.status}. {status.error or ''}", "error")
    if history.is_mine(run) and st.button("Resume", key=f"resume {run.id}", icon=":material/replay:"):
        resume(run)
        st.rerun()


@st.fragment(run_every=_POLL)
def _bar(run: Run, shown: tuple[Any, ...], shown_at: float) -> None:
    status, now = run.state, render_cache.stamp(run)
    if not status.status.is_active or (now != shown and time.monotonic() - shown_at > _REDRAW):
        st.rerun()
    ahead = state.server().workers.ahead_of(run)
    if ahead is not None:
        words = f"Waiting for a free place, with {ahead} ahead. {MOST_RUNNING} jobs run at a time."
    elif (run.parent or run).cancel_requested:
        words = "Stopping…"
    else:
        words = f"{status.stage or 'Starting'} · {status.progress:.0%}{_time_left(status.seconds, status.progress)}"
    bar, button = st.columns([6, 1], vertical_alignment="center")
    with bar, st.container(gap="xsmall"):
        show.text(words if not status.estimate else f"{words}. {status.estimate}")
        st.progress(min(status.progress, 1.0))
    if history.is_mine(run):  # in a callback, because a redraw at the moment of the click would swallow it
        button.button("Cancel", key=f"cancel {run.id}", width="stretch", on_click=_cancel, args=(run,))


def _cancel(run: Run) -> None:
    with suppress(UserError):  # it ended in the meantime
        state.workspace().cancel(run)


def _time_left(seconds: float, done: float) -> str:
    return "" if seconds < 3 or done < 0.05 else f" · about {duration_text(seconds * (1 - done) / done)} left"
