"""What the server keeps for one browser tab. A visitor's other tabs never change it, and a reload starts it anew."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from faultlens.core.store.people.entries import Entry

_KEY = "faultlens tab"


@dataclass(frozen=True)
class Change:
    """A widget that is not at its default."""

    label: str
    text: str
    default: Any


@dataclass(frozen=True)
class Notice:
    words: str
    kind: str


@dataclass
class Tab:
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    page: str = ""
    is_arriving: bool = False  # from another page of this tab, in this very draw
    fresh_page: str = ""  # the page that a model was handed to, which shows only that model's results
    subject: dict[str, Any] = field(default_factory=dict)  # the settings for model, data and device
    has_switched: bool = False  # the person chose another model or data set, and the page has yet to follow
    own_subject: dict[str, Any] | None = None  # of a view that does not use the sidebar's
    wants_form: bool = False  # although there is a result
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # by kind, as read for the names in this draw
    revision: int = 0  # rises whenever a form gets a value that the person did not just give it
    changes: dict[str, Change] = field(default_factory=dict)  # of the form being drawn, by widget key
    changed_keys: dict[str, str] = field(default_factory=dict)  # the widget key of each setting last seen changed
    notice: Notice | None = None  # what the last action did
    confirming: str | None = None  # the key of the action whose confirmation is open
    started: str | None = None  # the id of the run that was last started here
    reviewer: str | None = None
    has_desk: bool = False  # whether the page being drawn has the review desk
    desk_answers: int = 0  # how many it was sent, by which it tells an overtaken one

    def begin(self, page: str) -> None:
        """Get ready to draw a page."""
        self.changes = {}
        self.entries = {}
        self.own_subject = None
        self.has_desk = False
        self.is_arriving = self.page not in ("", page)
        if page != self.page:
            self.page = page
            self.has_switched = False
            self.wants_form = False
            self.notice = None
            self.confirming = None


def current() -> Tab:
    tab: Tab = st.session_state.setdefault(_KEY, Tab())
    return tab
