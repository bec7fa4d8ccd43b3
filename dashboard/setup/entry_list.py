"""The list in which a person renames and removes their own models and data sets."""

import os
from functools import partial
from pathlib import Path

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.model_names import ModelSource
from faultlens.core.reports.markup import blocks
from faultlens.core.store.people.entries import LONGEST_NAME, SETTINGS_OF, Entry
from faultlens.dashboard.controls import actions, own_entries, show
from faultlens.dashboard.server import state

_NOUNS = {"model": "model", "data": "data set"}


def render() -> None:
    for problem in own_entries.store().problems():
        show.text(f"One of your models or data sets is left out. {problem}", "warning")
    entries = [entry for kind in SETTINGS_OF for entry in _in_order(kind)]
    if not entries:
        return
    with st.expander("Your models and data sets", key="setup entries"):
        for entry in entries:
            _row(entry)


def _in_order(kind: str) -> list[Entry]:
    return sorted(own_entries.listed(kind), key=lambda entry: (own_entries.source(entry), entry.id))


def _row(entry: Entry) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html(blocks.text(own_entries.title(entry), "chart-title") + blocks.text(_about(entry), "note"))
        actions.asking(
            "Rename", f"ask to rename {entry.id}", f"Rename this {_NOUNS[entry.kind]}", partial(_ask_name, entry)
        )
        actions.asking("Remove", f"ask to remove {entry.id}", "Are you sure?", partial(_confirm, entry))


def _about(entry: Entry) -> str:
    facts = [f"{_NOUNS[entry.kind].capitalize()}: {own_entries.source(entry)}", _whereabouts(entry)]
    if entry.only_for:
        facts.append(f"for {Path(entry.only_for).name}")
    facts.append(own_entries.adjustments_text(entry.settings))
    return " · ".join(filter(None, facts))


def _whereabouts(entry: Entry) -> str:
    named = entry.settings.get("weights") or entry.settings[entry.kind]
    if not ModelSource.of(named).is_path:
        return ""
    file = ModelSource.of(named).path
    if not os.path.exists(file):
        return "its file is gone"
    if Path(file).is_relative_to(state.workspace().uploads):
        return "uploaded"
    return "the host's" if state.is_shared() else file


def _ask_name(entry: Entry) -> None:
    show.text(_about(entry), "note")
    with st.form(f"name of {entry.id}", border=False):
        name = st.text_input("New name", entry.name, key=f"new name {entry.id}", max_chars=LONGEST_NAME)
        if not st.form_submit_button("Save the name", type="primary"):
            return
    try:
        own_entries.store().rename(entry, name)
    except UserError as error:
        show.text(str(error), "error")
        return
    actions.finish(lambda: f"Renamed {own_entries.title(entry)} to {name.strip()}.")


def _confirm(entry: Entry) -> None:
    show.text(f"Remove the {_NOUNS[entry.kind]} {own_entries.title(entry)}?", "chart-title")
    show.text(_about(entry), "note")
    show.text("It leaves your lists. Its files and its runs stay, and checking it again brings it back.")
    actions.conclude("Remove it", f"remove {entry.id}", partial(_remove, entry))


def _remove(entry: Entry) -> str:
    own_entries.store().remove(entry)
    return f"Removed the {_NOUNS[entry.kind]} {own_entries.title(entry)}."
