"""The one name of each model, data set and run, on every page. A model or data set goes by the sidebar's title."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.results.labels import data_label, model_label, model_label_of
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import history, own_entries, show, widgets
from faultlens.dashboard.server import state, tabs


def model_name(settings: Mapping[str, Any]) -> str:
    return _own_title(settings, "model") or model_label(settings, state.workspace().root)


def model_of(run: Run) -> str:
    return model_label_of(run) if run.request.model == PYTHON_OBJECT else model_name(run.request.settings)


def data_of(run: Run) -> str:
    own = None if run.request.suite_is_data else _own_title(run.request.settings, "data")
    return own or data_label(run)


def label(run: Run) -> str:
    view = view_of(run)
    view.model_name = model_of(run)
    view.data_name = data_of(run)
    return view.label()


def titles(found: list[Run]) -> dict[str, str]:
    return history.distinct({run.id: label(run) for run in found})


def choose_run(title: str, key: str, found: list[Run], parameter: str, default: str | None = None) -> Run:
    """Draw a choice among runs, which follows the URL's `parameter` and is written back to it."""
    listed = titles(found)
    named = st.query_params.get(parameter)
    if named != st.session_state.get(f"{key} in URL") and (meant := history.in_url(parameter)):
        if meant.id in listed:
            widgets.preset(key, meant.id)
        else:
            show.text(f"Run {meant.id} has no cases for this page. These are another run's.", "warning")
    chosen = widgets.choose(title, key, listed, default)
    st.query_params[parameter] = chosen
    st.session_state[f"{key} in URL"] = chosen
    return state.workspace().find(chosen)


def _own_title(settings: Mapping[str, Any], kind: str) -> str | None:
    wanted = own_entries.entry_of(settings, kind)
    if not own_entries.is_own(wanted):
        return None
    read = tabs.current().entries  # since a list of runs asks hundreds of times
    if kind not in read:
        read[kind] = own_entries.listed(kind)
    store = own_entries.store()
    own = next((entry for entry in read[kind] if store.same(wanted, entry)), None)
    return own_entries.title(own, read[kind]) if own else None
