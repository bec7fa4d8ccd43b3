"""What the server keeps for one browser tab. A visitor's other tabs never change it, and a reload starts it anew."""

from dataclasses import dataclass, field
from typing import Any

import streamlit as st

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
    page: str = ""
    subject: dict[str, Any] = field(default_factory=dict)  # the settings for model, data and device
    revision: int = 0  # rises whenever a form gets a value that the person did not just give it
    changes: dict[str, Change] = field(default_factory=dict)  # of the form being drawn, by widget key
    changed_keys: dict[str, str] = field(default_factory=dict)  # the widget key of each setting last seen changed
    notice: Notice | None = None  # what the last action did
    confirming: str | None = None  # the key of the action whose confirmation is open
    started: str | None = None  # the id of the run that was last started here

    def begin(self, page: str) -> None:
        """Get ready to draw a page."""
        self.changes = {}
        if page != self.page:
            self.page = page
            self.notice = None
            self.confirming = None


def current() -> Tab:
    tab: Tab = st.session_state.setdefault(_KEY, Tab())
    return tab
