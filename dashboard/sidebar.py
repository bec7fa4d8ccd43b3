"""The model, the data and the device in use."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import streamlit as st

from faultlens.core.base.file_names import storable
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import DATA_SETTINGS, MODEL_SETTINGS, PYTHON_OBJECT, Request
from faultlens.core.reports.text.labels import model_label, preprocessing_label
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import is_run_id
from faultlens.dashboard.controls import history, show, widgets
from faultlens.dashboard.server import engine_client, state

_DEFAULTS = Request(study="").settings
_FITS = 24  # letters in the sidebar's lists


def render() -> None:
    catalog, visitor = state.catalog(), state.visitor()
    with st.sidebar:
        model_place, data_place = st.container(), st.container()
        with data_place:
            data = _pick("Data", _data_sets(), DATA_SETTINGS, "The images to test on, and to train on.")
        with model_place:
            model = _pick(
                "Model", models_for(data["data"]), MODEL_SETTINGS, "A name ending in -pgd is a hardened twin."
            )
        devices = {"auto": f"auto: {next(iter(catalog['devices'].values()))}"}
        devices |= {name: title if name == "cpu" else f"{name}: {title}" for name, title in catalog["devices"].items()}
        device = widgets.choose("Device", "device", devices, visitor.subject.get("device"))
        for warning in catalog["warnings"]:
            show.text(warning, "warning")
    visitor.subject = {**model, **data, "device": device}


def use(settings: Mapping[str, Any]) -> None:
    """Make these settings the sidebar's, from the next draw on."""
    visitor = state.visitor()
    for label, names in (("Model", MODEL_SETTINGS), ("Data", DATA_SETTINGS)):
        if names[0] in settings:
            visitor.subject = {**{k: v for k, v in visitor.subject.items() if k not in names}, **_part(settings, names)}
            visitor.values[f"{label} changed"] = True


def models_for(data: str) -> dict[str, str]:
    """Return the title of every model on offer for this data, under its settings as JSON."""
    shipped = state.catalog()["models"]
    family = NAMED_SETS[data].family if data in NAMED_SETS else None
    names = shipped.get(family or "") or [f"{name}@{home}" for home, found in shipped.items() for name in found]
    names = list(engine_client.IMAGENET_MODELS) if family == "imagenet" else names
    ours = {_key({"model": name}): name for name in sorted(names, key=lambda name: (name != "lenet5", name))}
    offered: dict[str, str] = {}
    built_in = {name for found in shipped.values() for name in found}
    runs = history.offered(lambda run: run.request.data == data)
    worked = [run.request.settings for run in runs if _has_own_model(run, built_in) and run.is_done]
    subject = state.visitor().subject
    for settings in (state.launched_with(), subject if subject.get("data", data) == data else {}, *worked):
        own = _part(settings, MODEL_SETTINGS)
        name = own.get("model", PYTHON_OBJECT)
        if name != PYTHON_OBJECT and (len(own) > 1 or not (name in built_in or is_run_id(name))):
            offered.setdefault(_key(own), model_label(own) + preprocessing_label(own))
    offered |= {_key({"model": run.id}): view_of(run).label() for run in runs if run.has_model}
    return ours | offered if family else offered | ours


def with_model(key: str) -> dict[str, Any]:
    """Return the sidebar's settings with another model, given as a key of `models_for`."""
    rest = {name: value for name, value in state.visitor().subject.items() if name not in MODEL_SETTINGS}
    return {**rest, **json.loads(key)}


def _has_own_model(run: Run, built_in: set[str]) -> bool:
    request = run.request
    return view_of(run).uses_given_model and (
        request.model not in built_in or len(_part(vars(request), MODEL_SETTINGS)) > 1
    )


def _data_sets() -> dict[str, str]:
    offered = {
        _key({"data": name}): name + " (a download)" * ("download" in one.title) for name, one in NAMED_SETS.items()
    }
    earlier = [
        run.request.settings for run in history.offered(lambda run: run.request.data not in NAMED_SETS and run.is_done)
    ]
    for settings in (state.launched_with(), state.visitor().subject, *earlier):
        if settings.get("data", PYTHON_OBJECT) != PYTHON_OBJECT:
            offered.setdefault(_key(_part(settings, DATA_SETTINGS)), storable(Path(settings["data"]).name))
    return offered


def _pick(label: str, offered: dict[str, str], names: tuple[str, ...], explanation: str) -> dict[str, Any]:
    visitor = state.visitor()
    current = _key(_part({names[0]: _DEFAULTS[names[0]], **visitor.subject}, names))
    if visitor.values.pop(f"{label} changed", False):
        widgets.preset(label, current)
    titles = history.distinct(offered)
    chosen = widgets.choose(label, label, titles, current, help=explanation)
    if len(titles[chosen]) > _FITS:
        show.text(titles[chosen], "note")
    settings: dict[str, Any] = json.loads(chosen)
    return settings


def _part(settings: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: settings[name] for name in names if settings.get(name) not in (None, False)}


def _key(settings: Mapping[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True)
