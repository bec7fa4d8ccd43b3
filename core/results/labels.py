"""Short names by which people tell runs, models and data apart."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.file_names import storable
from faultlens.core.base.model_names import HUB_PREFIXES
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.base.titles import traits_of
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace, is_run_id

_RUN_SUFFIX = 6  # the random characters that end a run's id


def model_label(settings: Mapping[str, Any], workspace: Path) -> str:
    name = str(settings["model"])
    if is_run_id(name):
        return _trained_label(name, workspace)
    name = name if name.startswith(HUB_PREFIXES) else PurePath(name).name
    details = []
    if settings.get("weights"):
        details.append(PurePath(settings["weights"]).name)
    if settings.get("weights_key"):
        details.append(settings["weights_key"])
    details += settings.get("model_arg") or ()
    return storable(f"{name} ({', '.join(details)})" if details else name)


def _trained_label(run_id: str, root: Path) -> str:
    """Name a run's model by its last training and the model that it all began with: "Repaired minicnn #a1b2c3"."""
    mark = short_id(run_id)
    workspace = Workspace(root)
    try:
        last = first = workspace.find(run_id)
        while is_run_id(first.request.model):
            first = workspace.find(first.request.model)
    except UserError:
        return f"model #{mark}"
    trainer = traits_of(last.request.options["method"]) if last.has_trainer else {"result_title": "Trained"}
    return f"{trainer.get('result_title', 'Hardened')} {model_label_of(first)} #{mark}"


def short_id(run_id: str) -> str:
    """Return the end of a run's id, by which people know it. A part goes by its whole's."""
    return run_id.partition(".")[0][-_RUN_SUFFIX:]


def preprocessing_label(settings: Mapping[str, Any]) -> str:
    """Return what sets a model's entry apart from the same model with other flags."""
    steps = [f"{name} {settings[name]}" for name in ("resize", "crop") if settings.get(name)]
    if settings.get("interpolation"):
        steps.append(settings["interpolation"])
    if settings.get("mean"):
        steps.append(f"mean {settings['mean'][0]:.3g}")
    elif settings.get("std"):
        steps.append(f"std {settings['std'][0]:.3g}")
    steps += [name for name in ("bgr", "classes") if settings.get(name)]
    if settings.get("positive"):
        steps.append(" ≥ ".join(str(settings[name]) for name in ("positive", "threshold") if settings.get(name)))
    if settings.get("group"):
        steps.append(f"by {settings['group']}")
    return "".join(f", {step}" for step in steps)


def model_label_of(run: Run) -> str:
    """A Python object goes by the name of its class, once the run has recorded it."""
    settings = run.request.settings
    if settings["model"] == PYTHON_OBJECT:
        with suppress(UserError, KeyError):
            settings["model"] = run.env["model"]["name"]
    return model_label(settings, run.workspace_root)


def subject_label(run: Run) -> str:
    return f"{model_label_of(run)} on {data_label(run)}"


def data_label(run: Run) -> str:
    request = run.request
    if request.suite_is_data:
        return storable(f"the cases in {PurePath(str(request.suite)).name}")
    return "the given data" if request.data == PYTHON_OBJECT else storable(PurePath(request.data).name)


def time_label(run: Run) -> str:
    return f"{run.created.astimezone():%b %d %H:%M}"


def about_text(run: Run) -> str:
    return f"A faultlens report on {subject_label(run)}, from {run.created:%Y-%m-%d %H:%M} UTC. Run {run.id}."


def decision_text(decision: Mapping[str, Any] | None) -> str:
    """Say what a model does with its scores, as the predicate of a sentence."""
    decision = decision or {}
    text = "predicts the class with the highest score"
    if decision.get("threshold") is not None:
        text = f"predicts {decision['positive']} when its probability is at least {decision['threshold']:g}"
    if band := decision.get("unsure"):
        whose = f"the probability of {decision['positive']}" if decision.get("positive") else "its highest probability"
        text += f", and leaves an image to a person when {whose} is from {band[0]:g} to {band[1]:g}"
    return text
