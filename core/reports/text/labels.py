"""Short names by which people tell runs, models and data apart."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from faultlens.core.base.file_names import storable
from faultlens.core.base.model_names import HUB_PREFIXES
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import is_run_id


def model_label(settings: Mapping[str, Any]) -> str:
    name = str(settings["model"])
    if is_run_id(name):
        return f"model of run {name.partition('.')[0][-6:]}"
    name = name if name.startswith(HUB_PREFIXES) else PurePath(name).name
    details = [PurePath(settings["weights"]).name] if settings.get("weights") else []
    details += [*filter(None, [settings.get("weights_key")]), *(settings.get("model_arg") or ())]
    return storable(f"{name} ({', '.join(details)})" if details else name)


def preprocessing_label(settings: Mapping[str, Any]) -> str:
    """Return what sets a model's entry apart from the same model with other flags."""
    steps = [f"{name} {settings[name]}" for name in ("resize", "crop") if settings.get(name)]
    steps += filter(None, [settings.get("interpolation")])
    steps += [f"{name} {settings[name][0]:.3g}" for name in ("mean", "std") if settings.get(name)][:1]
    return "".join(f", {step}" for step in steps + [name for name in ("bgr", "classes") if settings.get(name)])


def subject_label(run: Run) -> str:
    return f"{model_label(run.request.settings)} on {data_label(run)}"


def data_label(run: Run) -> str:
    request = run.request
    return storable(f"the cases in {PurePath(request.suite).name}" if request.suite else PurePath(request.data).name)


def time_label(run: Run) -> str:
    return f"{run.created.astimezone():%b %d %H:%M}"
