"""What the server shares between visitors, and what it keeps for each. A reload loses none of it."""

import hashlib
import json
import os
import threading
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.commands import HOME_VARIABLE
from faultlens.core.base.launch_variables import SUBJECT_VARIABLE, TOKEN_VARIABLE, VISITOR_COOKIE
from faultlens.core.store.answers import Answers
from faultlens.core.store.catalog import Catalog, read_catalog
from faultlens.core.store.jobs import Workers
from faultlens.core.store.people.chosen import last_chosen, note_chosen
from faultlens.core.store.people.started import note_started, started_by
from faultlens.core.store.workspace import Workspace
from faultlens.dashboard.server import tabs
from faultlens.dashboard.server.recent import Recent


@dataclass
class Visitor:
    values: dict[str, Any] = field(default_factory=dict)  # of widgets, by key
    runs: set[str] = field(default_factory=set)  # those that this visitor started
    last_subject: dict[str, Any] = field(default_factory=dict)  # with which a new tab starts

    @property
    def subject(self) -> dict[str, Any]:
        """The settings for model, data and device that the sidebar shows in this tab."""
        return tabs.current().subject or self.last_subject

    @subject.setter
    def subject(self, settings: dict[str, Any]) -> None:
        if self.subject and settings != self.subject:
            note_chosen(workspace(), person(), settings)
        tabs.current().subject = settings
        self.last_subject = settings


@dataclass
class Server:
    workspace: Workspace
    workers: Workers
    answers: Answers
    answered: Recent = field(default_factory=lambda: Recent(256))
    drawn: Recent = field(default_factory=lambda: Recent(96))
    visitors: dict[str, Visitor] = field(default_factory=dict)
    launched: float = field(default_factory=time.time)
    catalog: Catalog | None = None
    toured: bool = False
    submitting: threading.RLock = field(default_factory=threading.RLock)


_PERSON_DIGITS = 24
_SERVERS: dict[Path, Server] = {}
_GUARD = threading.Lock()


@cache
def _workspace_at(_home: str | None) -> Workspace:
    """Resolve the path once: a list of runs asks for the server thousands of times."""
    return Workspace()


def server() -> Server:
    place = _workspace_at(os.environ.get(HOME_VARIABLE))
    with _GUARD:
        if place.root not in _SERVERS:
            _SERVERS[place.root] = Server(place, Workers(place), Answers(place), visitors=_earlier_visitors(place))
        return _SERVERS[place.root]


def _earlier_visitors(place: Workspace) -> dict[str, Visitor]:
    started = started_by(place) if is_shared() else {}
    return {name: Visitor(runs=runs, last_subject=_first_subject(place, name)) for name, runs in started.items()}


def shut_down() -> None:
    while _SERVERS:
        _, ending = _SERVERS.popitem()
        ending.workers.close()
        ending.answers.close()


def workspace() -> Workspace:
    return server().workspace


def launched_with() -> dict[str, Any]:
    """Return the settings of the flags that the dashboard was started with."""
    settings: dict[str, Any] = json.loads(os.environ.get(SUBJECT_VARIABLE, "{}"))
    return settings


def is_shared() -> bool:
    return TOKEN_VARIABLE in os.environ


def _visitor_id() -> str:
    return st.context.cookies.get(VISITOR_COOKIE, "")


def person() -> str:
    """Return the name under which this visitor's things are stored. It does not give their cookie away."""
    if not is_shared():
        return "local"
    return hashlib.sha256(_visitor_id().encode()).hexdigest()[:_PERSON_DIGITS]


def visitor() -> Visitor:
    shared = server()
    name = person()
    return shared.visitors.get(name) or shared.visitors.setdefault(
        name, Visitor(last_subject=_first_subject(shared.workspace, name))
    )


def _first_subject(place: Workspace, name: str) -> dict[str, Any]:
    """A model or data that the dashboard was launched with comes before what was chosen last time."""
    launched = launched_with()
    return launched if launched.keys() - {"device", "batch_size"} else last_chosen(place, name) | launched


def note_own(run_id: str) -> None:
    """Remember that this visitor started a run; in shared mode, also through a restart."""
    visitor().runs.add(run_id)
    if is_shared():
        note_started(workspace(), person(), run_id)


def usual_reviewer() -> str:
    return f"visitor {person()[:6]}" if is_shared() else "me"


def catalog() -> Catalog:
    """Return what the engine offers. On the very first launch this waits for a worker to say."""
    shared = server()
    if shared.catalog:
        return shared.catalog
    if (found := read_catalog(shared.workspace)) is None:
        with st.spinner("Starting the engine. This takes a few seconds."):
            while (found := read_catalog(shared.workspace)) is None:
                if shared.workers.broken:
                    raise UserError(f"The engine did not start. The cause is in {shared.workspace.worker_log}.")
                time.sleep(0.1)
    shared.catalog = found
    return found
