"""Buttons that act on what was on screen when they were pressed.

A press reaches the server as a key, and the page is drawn again before anything is done. So each key here names its
object: a press on a button whose object has gone meets no button, and never another object's.
"""

from collections.abc import Callable
from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.errors import naming_refusals
from faultlens.dashboard.controls import show
from faultlens.dashboard.server import tabs

Act = Callable[[], str | None]  # it may return a sentence on what it did


def button(label: str, key: str, act: Act, **settings: Any) -> None:
    """Draw a button that does `act` before the next draw. `key` must name the object."""
    st.button(label, key=key, on_click=perform, args=(act,), **settings)


def asking(label: str, key: str, title: str, dialog: Callable[[], None], **settings: Any) -> None:
    """Draw a button that opens a dialog, which ends in `conclude` or `finish`. `key` must name the object."""
    tab = tabs.current()
    if st.button(label, key=key, **settings):
        tab.confirming = key
    if tab.confirming == key:
        st.dialog(title, on_dismiss=dismiss)(dialog)()


def conclude(label: str, key: str, act: Act) -> None:
    """Draw a dialog's two answers. Either closes it."""
    with st.container(horizontal=True, horizontal_alignment="right"):
        refused = st.button("Keep it", key=f"not {key}")
        accepted = st.button(label, key=key, type="primary")
    if accepted:
        finish(act)
    elif refused:
        dismiss()
        st.rerun()


def finish(act: Act) -> None:
    """Do what a dialog was for, and close it."""
    perform(act)
    dismiss()
    st.rerun()


def perform(act: Act) -> None:
    """Do it, and have the page say what happened."""
    tab = tabs.current()
    try:
        with naming_refusals():
            said = act()
    except UserError as error:
        tab.notice = tabs.Notice(str(error), "error")
        st.toast("That did not work. The top of the page says why.")
    else:
        tab.notice = tabs.Notice(said, "info") if said else None


def show_notice() -> None:
    with st.empty():  # always a place, so that what follows is not built anew
        if notice := tabs.current().notice:
            show.text(notice.words, notice.kind)


def dismiss() -> None:
    tabs.current().confirming = None
