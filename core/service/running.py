"""From the arguments of a command or a library call to its finished run."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from faultlens.core.base import UserError
from faultlens.core.base.method import STUDY_KIND
from faultlens.core.base.numbers import parse_number
from faultlens.core.base.request import OPTION_FLAGS, PYTHON_OBJECT
from faultlens.core.base.schema import find
from faultlens.core.engine.kinds import registry
from faultlens.core.store.locating import keep_classes, with_own_files
from faultlens.core.store.requests import build_request
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike, Workspace
from faultlens.core.studies.runner.execute import execute
from faultlens.core.studies.runner.loader import CallerInputs
from faultlens.core.studies.runner.progress import Listener


def run_study(
    name: str,
    flags: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    workspace: PathLike | None,
    listener: Listener | None,
    trust_code: bool,
    ray: str | None,
) -> Run:
    """`flags` may hold Python objects for the model, the data, the reference and the class names."""
    place = _workspace_for(flags, workspace)
    given = place.with_last_named({flag: value for flag, value in flags.items() if flag not in OPTION_FLAGS})
    with place.making_a_run():
        options = _with_option_flags(options, flags)
        _require_number_for_gate(name, options)
        _, settings, objects = as_settings(given, place.root)
        request = build_request(place, registry.schemas(), name, settings, options)
        return execute(request, place, CallerInputs(**objects, ray=ray, trusted=trust_code), listener)


def as_settings(
    flags: Mapping[str, Any], workspace: PathLike | None
) -> tuple[Workspace, dict[str, Any], dict[str, Any]]:
    """Return the workspace, the flags as a request takes them, and the Python objects that were among them."""
    place = _workspace_for(flags, workspace)
    given = place.with_last_named(flags)
    objects = _python_objects(given)
    given |= dict.fromkeys(objects, PYTHON_OBJECT)
    if isinstance(baseline := given.get("baseline"), Run) and baseline.workspace_root != place.root:
        given["baseline"] = baseline.folder
    if isinstance(names := given.get("classes"), list | tuple | np.ndarray):
        given["classes"] = keep_classes(place, [str(name) for name in names])
    return place, with_own_files({key: _plain(value) for key, value in given.items()}), objects


def _with_option_flags(options: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    joined = dict(options)
    for flag in OPTION_FLAGS:
        if flags.get(flag) is not None:
            if flag in joined:
                raise UserError(f"{flag} is given twice: on its own, and among the options.")
            joined[flag] = flags[flag]
    return joined


def _require_number_for_gate(study: str, options: Mapping[str, Any]) -> None:
    """An unset variable gives an empty text, or a word such as None. Neither may switch a gate off."""
    gate_option = find(registry.schemas(), [STUDY_KIND], study)["traits"].get("gate_option")
    for key, value in options.items():
        if str(key).replace("-", "_") == gate_option and isinstance(value, str):
            try:
                parse_number(value, key)
            except UserError:
                raise UserError(f"--{key.replace('_', '-')} must be a share such as 0.6, not {value!r}.") from None


def _python_objects(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that are no name or path, and so cannot be stored."""
    objects: dict[str, Any] = {}
    model = given.get("model")
    if callable(model) and not isinstance(model, type):
        objects["model"] = model
    elif not isinstance(model, Run | str | os.PathLike | None):
        raise UserError(f"model must be a name, a run, a torch.nn.Module or a function, not {type(model).__name__}.")
    for name in ("data", "reference"):
        if not isinstance(given.get(name), str | os.PathLike | None):
            objects[name] = given[name]
    return objects


def _workspace_for(given: Mapping[str, Any], named: PathLike | None) -> Workspace:
    """Return the workspace that is named, or that of a run that was handed in, or else the usual one."""
    if named:
        return Workspace(named)
    baseline_last = sorted(given, key=lambda name: name == "baseline")  # only it can be read from another workspace
    run = next((given[name] for name in baseline_last if isinstance(given[name], Run)), None)
    return Workspace(run.workspace_root if run else None)


def _plain(value: Any) -> Any:
    if isinstance(value, Run):
        return value.id
    return os.fspath(value) if isinstance(value, os.PathLike) else value
