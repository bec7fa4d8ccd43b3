"""Follows jobs. No page computes: a worker does, and the page reads its folder."""

import time
from contextlib import suppress
from functools import cache, partial
from importlib.resources import files
from typing import Any

import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.phrases import duration_text
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.markup import blocks
from faultlens.core.results.labels import time_label
from faultlens.core.store.jobs import MAX_RUNNING
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.core.store.writer import requeue
from faultlens.dashboard.controls import actions, differences, history, names, show
from faultlens.dashboard.server import render_cache, state, tabs

_POLL = 0.5  # seconds between looks at the progress
_REDRAW = 2.0  # and at least between redraws of the page
_SECONDS_TO_JUDGE = 3  # before the time left is guessed
_SHARE_TO_JUDGE = 0.05
_SHARE_TO_OVERRULE = 0.5  # the estimate that was made beforehand; the first steps are often the cheap ones


def follow(run: Run, form: Request | None = None) -> bool:
    """Show whose results these are and how far the run is. Return whether it is done."""
    status = run.state
    is_done = status.status is Status.DONE
    took = f" · took {status.seconds:.0f} s" if is_done and status.seconds >= 1 else ""
    about = blocks.text(f"{names.label(run)} · {time_label(run)}{took}", "note")
    if form is not None and not run.parent and (other := differences.between(run.request, form)):
        lead = "Earlier result, made with" if is_done else "Started with"
        said = blocks.text(f"{lead} other settings than those above: {' · '.join(other)}", "changes")
        about += f'<div class="fl-beside-form">{said}</div>'
    if is_done and form is not None and run.id == tabs.current().started:
        st.html(f'<div data-fl-arrived="{run.id}">{about}</div>{_reveal()}', unsafe_allow_javascript=True)
    else:
        st.html(about)
    if status.status.is_active:
        _bar(run, render_cache.stamp(run), time.monotonic())
    elif not is_done:
        _stopped(run)
    return is_done


def resume(run: Run) -> None:
    """Take up a stopped run, unless another tab has done so, or has deleted it."""
    shared = state.server()
    with shared.submitting:
        whole = shared.workspace.find((run.parent or run).id)
        if whole.is_active or run.is_done:
            return
        shared.workers.require_room()
        requeue(whole)
        shared.workers.start(whole)
    tabs.current().started = run.id


@cache
def _reveal() -> str:
    return f"<script>{(files('faultlens.assets') / 'reveal.js').read_text(encoding='utf-8')}</script>"


def _stopped(run: Run) -> None:
    status = run.state
    if status.status is Status.CANCELLED:
        show.text("This run was cancelled. What is shown is partial.", "warning")
    else:
        show.text(f"This run {status.status}. {status.error or ''}", "error")
    can_be_loaded = PYTHON_OBJECT not in run.request.settings.values()
    if history.is_mine(run) and can_be_loaded and not status.is_refused:
        actions.button("Resume", f"resume {run.id}", partial(resume, run), icon=":material/replay:")


@st.fragment(run_every=_POLL)
def _bar(run: Run, shown: tuple[Any, ...], shown_at: float) -> None:
    status = run.state
    now = render_cache.stamp(run)
    if not status.status.is_active or (now != shown and time.monotonic() - shown_at > _REDRAW):
        st.rerun()
    ahead = state.server().workers.ahead_of(run)
    if ahead is not None:
        words = f"Waiting for a free place, with {ahead} ahead. {MAX_RUNNING} jobs run at a time."
    elif (run.parent or run).cancel_requested:
        words = "Stopping…"
    else:
        spent = status.seconds + time.time() - status.updated  # one long step writes nothing meanwhile
        words = f"{status.stage or 'Starting'} · {status.progress:.0%} · {spent:.0f} s so far"
        if status.estimate and status.progress < _SHARE_TO_OVERRULE:
            words += f". {status.estimate}"
        else:
            words += _time_left(status.seconds, status.progress)
    if status.headline:
        show.text(status.headline, "headline")
    bar, button = st.columns([6, 1], vertical_alignment="center")
    with bar, st.container(gap="xsmall"):
        show.text(words)
        st.progress(min(status.progress, 1.0))
    if history.is_mine(run):  # in a callback, because a redraw at the moment of the click would swallow it
        button.button("Cancel", key=f"cancel {run.id}", width="stretch", on_click=_cancel, args=(run,))
    if status.findings:  # below the button, which must not move while somebody aims at it
        show.html(blocks.text("Found so far", "chart-title") + "".join(map(blocks.text, status.findings)))


def _cancel(run: Run) -> None:
    with suppress(UserError):  # it ended in the meantime
        state.workspace().cancel(run)


def _time_left(seconds: float, done: float) -> str:
    if seconds < _SECONDS_TO_JUDGE or done < _SHARE_TO_JUDGE:
        return ""
    return f" · about {duration_text(seconds * (1 - done) / done)} left"
