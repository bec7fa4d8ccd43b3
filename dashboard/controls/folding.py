"""A page's form stands open until there is a result, and then folds into one line so that the result leads."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from faultlens.core.reports.views.recorded import Recorded
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.dashboard.server import tabs


def form(shown: Run | Recorded | None, label: str = "Change the settings, or run it again") -> DeltaGenerator:
    """Return the place for the form, on a page that shows this run."""
    if shown is None:
        return st.container(border=True)
    tab = tabs.current()
    is_open = tab.wants_form or (isinstance(shown, Run) and shown.state.status is Status.FAILED)
    # The browser keeps it as the person left it, so each start brings a new one.
    with st.container(key=f"folded-form-{tab.page}-{tab.started}"):
        return st.expander(label, is_open, key=f"form of {tab.page} {tab.started} {is_open}", icon=":material/tune:")


def unfold() -> None:
    """Open the form, since something was filled in for the person."""
    tabs.current().wants_form = True
