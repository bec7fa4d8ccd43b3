"""The button that starts a job, and beside it what the form has changed from the defaults."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.phrases import SLOW_SECONDS, estimate_text
from faultlens.core.reports.markup import blocks
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import actions, history, show, widgets
from faultlens.dashboard.server import engine_client, state, tabs

_SLOW_JOB = "slow job"
_PRESSED = "start pressed"


def submit(request: Request) -> Run:
    """Start a job, unless the very same one is under way."""
    shared = state.server()
    with shared.submitting:
        same = history.runs(lambda run: run.request == request and history.is_mine(run) and run.is_active)
        if same:
            return same[0]
        shared.workers.require_room()
        run = shared.workspace.create(request)
        state.note_own(run.id)
        shared.workers.start(run)
    return run


def open_run(run: Run) -> None:
    """Have the page follow a run that was just started, and bring its result into view."""
    st.query_params["run"] = run.id
    tab = tabs.current()
    tab.started = run.id
    tab.wants_form = False


def start_button(
    label: str,
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    opens: bool = True,
    also: Sequence[Mapping[str, Any]] = (),
    estimate: bool = False,
    refusal: str | None = None,
) -> Request | None:
    """Draw the button that starts a job, and return the request it would make; None if the form is wrong.

    `also` are the settings of further jobs to start with it. With `estimate`, a slow job says so and asks again. A
    `refusal` is a reason, known beforehand, why the job cannot be done.
    """
    try:
        if refusal:
            raise UserError(refusal)
        requests = [engine_client.request_for(study, one, options) for one in (settings, *also)]
    except UserError as error:
        _pressed(label, disabled=True)
        show.text(str(error), "error")
        return None
    own = state.visitor().runs
    busy = history.runs(lambda run: run.id in own and run.study == study and run.is_active)
    pressed = _pressed(label, disabled=bool(busy), help="One is running already." if busy else None)
    if estimate and (pressed or st.session_state.get(_SLOW_JOB) == requests):
        pressed = _accepted(requests, pressed)
    if pressed:
        st.session_state.pop(_SLOW_JOB, None)
        runs = [submit(request) for request in requests]
        if opens:
            open_run(runs[0])
        st.rerun()
    return requests[0]


def _pressed(label: str, **settings: Any) -> bool:
    """A press counts only if the form has held nothing since but what the person gave it: hence the key."""
    key = f"start {label} {tabs.current().revision}"
    with st.container(horizontal=True, vertical_alignment="center"):
        pressed = st.button(label, key, type="primary", on_click=_note_press, args=(label, key), **settings)
        _changes(label)
    if st.session_state.pop(f"{_PRESSED} {label}", key) != key:
        show.text("Nothing was started, because the form changed as you pressed. Check it, and press again.", "warning")
    return pressed


def _note_press(label: str, key: str) -> None:
    st.session_state[f"{_PRESSED} {label}"] = key
    tabs.current().notice = None


def _changes(label: str) -> None:
    tab = tabs.current()
    changes = tab.changes
    tab.changes = {}
    if not changes:
        return
    listed = " · ".join(f"{change.label} {change.text}" for change in changes.values())
    st.html(blocks.text(f"Not the default: {listed}", "changes"), width="content")
    actions.button("Reset", f"reset {label}", partial(_reset, changes), type="tertiary", icon=":material/undo:")


def _reset(changes: Mapping[str, tabs.Change]) -> None:
    for key, change in changes.items():
        widgets.preset(key, change.default)


def _accepted(requests: list[Request], pressed: bool) -> bool:
    with st.spinner("Estimating how long it will take"):
        answers = [engine_client.ask("estimate", request) for request in requests]
    found = [answer for answer in answers if answer]
    total = {
        "seconds": sum(one["seconds"] for one in found),
        "megabytes": max((one["megabytes"] for one in found), default=0),
    }
    if total["seconds"] <= SLOW_SECONDS:
        return pressed
    st.session_state[_SLOW_JOB] = requests
    show.text(f"This will take {estimate_text(total)}. Fewer images, or a quick preset, would be faster.", "info")
    return st.button("Start it")
