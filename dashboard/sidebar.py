"""The model, the data and the device in use."""

import json
from collections.abc import Mapping
from typing import Any

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import MODEL_SETTINGS, PYTHON_OBJECT
from faultlens.core.store.people.entries import SETTINGS_OF, Entry, part_of
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import history, own_entries, owners, show, widgets
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.server import state, tabs

_DEFAULTS = Request(study="").settings
_FITS = 24  # letters in the sidebar's lists
_LABELS = {"model": "Model", "data": "Data"}
_HELP = {
    "model": "A name ending in -pgd is a hardened twin, and -certified is trained for proofs. Add your own on Set-up.",
    "data": "The images to test on, and to train on. Add, rename or remove your own on Set-up.",
}


def render() -> None:
    visitor = state.visitor()
    with st.sidebar:
        model_place = st.container()
        data = _pick("data", _data_sets())
        with model_place:
            model = _pick("model", models_for(data["data"]))
        device = visitor.subject.get("device", _DEFAULTS["device"])
        if len(state.catalog()["devices"]) > 1:
            device = widgets.choose("Device", "device", _devices(), device)
        for warning in state.catalog()["warnings"]:
            show.text(warning, "warning")
    chosen = {**model, **data, "device": device}
    if visitor.subject and owners.of(chosen) != owners.in_sidebar():
        tabs.current().has_switched = True
    visitor.subject = chosen


def use(settings: Mapping[str, Any]) -> None:
    """Make these settings the sidebar's, from the next draw on. A model or data set that is new becomes an entry."""
    visitor = state.visitor()
    subject = dict(visitor.subject)
    for kind, names in SETTINGS_OF.items():
        if kind in settings:
            subject = {name: value for name, value in subject.items() if name not in names} | part_of(settings, kind)
            st.session_state[f"{kind} handed over"] = True
    own_entries.keep(subject)
    visitor.subject = subject


def hand_over(settings: Mapping[str, Any], page_name: str) -> None:
    """Have a page work on this model and data, and show no result of another model."""
    use(settings)
    tabs.current().fresh_page = page_name


def onward(label: str, page_name: str, run: Run, **settings: Any) -> None:
    """Draw a button to another page, which then works on this run's model and data."""
    if PYTHON_OBJECT in run.request.settings.values():
        return
    icon = f":material/{page.pages()[page_name].PAGE.icon}:"
    if st.button(label, f"onward {page_name} {run.id}", icon=icon, **settings):
        hand_over(run.request.settings, page_name)
        page.go_to(page_name)


def models_for(data: str) -> dict[str, str]:
    """Return the title of every model on offer for this data, under its settings as JSON."""
    names = sorted(own_entries.shipped_for(data), key=lambda name: (name != _DEFAULTS["model"], name))
    ours = {_key({"model": name}): name for name in names}
    every = own_entries.listed("model")
    entries = [entry for entry in every if entry.only_for in (None, data)]
    own = {_key(entry.settings): own_entries.title(entry, every) for entry in entries}
    trained = history.offered(lambda run: run.has_model and _made_for(run) == data)
    own |= {_key({"model": run.id}): model_name({"model": run.id}) for run in trained}
    return ours | own if data in NAMED_SETS else own | ours


def _made_for(run: Run) -> str | None:
    """An adapted model goes with the labelled images, on which it can be tested."""
    return run.request.reference if run.is_of_new_images else run.request.data


def with_model(key: str) -> dict[str, Any]:
    """Return the sidebar's settings with another model, given as a key of `models_for`."""
    rest = {name: value for name, value in state.visitor().subject.items() if name not in MODEL_SETTINGS}
    return {**rest, **json.loads(key)}


def _data_sets() -> dict[str, str]:
    offered = {}
    for name, named in NAMED_SETS.items():
        offered[_key({"data": name})] = f"{name} (a download)" if named.is_download else name
    entries = own_entries.listed("data")
    return offered | {_key(entry.settings): own_entries.title(entry, entries) for entry in entries}


def _devices() -> dict[str, str]:
    found = state.catalog()["devices"]
    titles = {name: title if name == "cpu" else f"{name}: {title}" for name, title in found.items()}
    return {"auto": f"auto: {next(iter(found.values()))}", **titles}


def _pick(kind: str, offered: dict[str, str]) -> dict[str, Any]:
    label = _LABELS[kind]
    current = _key(part_of({kind: _DEFAULTS[kind], **state.visitor().subject}, kind))
    if current not in offered:
        current = _successor(kind, current, offered)
    is_handed_over = st.session_state.pop(f"{kind} handed over", False)
    if is_handed_over:
        widgets.preset(label, current)
    titles = history.distinct(offered)
    _keep_title_true(label, titles)
    chosen = widgets.choose(label, label, titles, current, help=_HELP[kind])
    settings: dict[str, Any] = json.loads(chosen)
    if is_handed_over and chosen != current:
        show.text(f"That run's {kind} cannot be chosen here, so this is another.", "warning")
    if adjusted := own_entries.adjustments_text(settings):
        show.text(f"{own_entries.source(Entry(kind=kind, settings=settings))} with {adjusted}", "changes")
    elif len(titles[chosen]) > _FITS:
        show.text(titles[chosen], "note")
    return settings


def _successor(kind: str, key: str, offered: dict[str, str]) -> str:
    """Return the entry that stands for the same files, as one does once an upload has been given by its path."""
    entries = own_entries.store()
    gone = Entry(kind=kind, settings=json.loads(key))
    return next((other for other in offered if entries.same(gone, Entry(kind=kind, settings=json.loads(other)))), key)


def _keep_title_true(label: str, titles: Mapping[str, str]) -> None:
    """The browser knows its choice by the title alone, so it must be told again after a renaming."""
    chosen = st.session_state.get(label, "")
    earlier = st.session_state.get(f"{label} titles", titles)
    st.session_state[f"{label} titles"] = titles
    if chosen in titles and earlier.get(chosen) != titles[chosen]:
        widgets.preset(label, chosen)


def _key(settings: Mapping[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True)
