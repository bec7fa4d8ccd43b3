"""Saves what the desk left unsent, from any page without a desk. Its other end is assets/desk/courier.js."""

import streamlit as st

from faultlens.dashboard.reviewing import components, desk_acts, reviewer_name
from faultlens.dashboard.server import tabs

_KEY = "courier"


def draw() -> None:
    if not tabs.current().has_desk:
        # The callback comes before the page is drawn, so that the page already counts these verdicts.
        components.courier()(key=_KEY, data=_save(), on_message_change=_save)


def _save() -> desk_acts.Receipt:
    message = st.session_state.get(_KEY, {}).get("message")
    return desk_acts.deliver(message["acts"] if message else [], reviewer_name.current())
