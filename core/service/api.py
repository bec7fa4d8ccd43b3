"""The library: one function per computing command, with the flags as keyword arguments."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from faultlens.core.base.errors import UserError, naming_refusals
from faultlens.core.base.file_names import storable
from faultlens.core.base.numbers import parse_number
from faultlens.core.base.request import OPTION_FLAGS, PYTHON_OBJECT
from faultlens.core.base.schema import MethodSchema
from faultlens.core.engine.methods import registry
from faultlens.core.runner.execute import OnProgress, execute
from faultlens.core.runner.inputs import CallerInputs
from faultlens.core.store import files
from faultlens.core.store.archives import keep_upload
from faultlens.core.store.requests import build_request, with_own_files
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike, Workspace, full_path

_GATES = {"evaluate": "fail-under", "harden": "target"}

ModelLike = nn.Module | Run | PathLike | None


@naming_refusals()
def study(
    name: str,
    model: ModelLike = None,
    data: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    workspace: PathLike | None = None,
    on_progress: OnProgress | None = None,
    trust_code: bool = False,
    ray: str | None = None,
    **flags: Any,
) -> Run:
    """Run the study `name` and return the finished run.

    `model` is what `--model` takes, a run that made a model, or any module, which is left untouched. `data` is what
    `--data` takes, (images, labels), images alone or a Dataset.
    `options` is `--set`. `on_progress` is called with the share done and
    the current stage. Input that you can fix raises UserError.
    """
    options = dict(options or {})
    for flag in OPTION_FLAGS:
        if (value := flags.pop(flag, None)) is not None:
            if flag in options:
                raise UserError(f"{flag} is given twice: on its own, and among the options.")
            options[flag] = value
    _require_numbers_for_gates(name, options)
    if not isinstance(model, nn.Module | Run | str | os.PathLike | None):
        raise UserError(f"model must be a name, a run or a torch.nn.Module, not {type(model).__name__}.")
    caller = CallerInputs(
        model=model if isinstance(model, nn.Module) else None,
        data=None if isinstance(data, str | os.PathLike) else data,
        reference=None if isinstance(flags.get("reference"), str | os.PathLike) else flags.get("reference"),
        ray=ray,
        trusted=bool(trust_code),
    )
    given = {
        **flags,
        "model": model if caller.model is None else PYTHON_OBJECT,
        "data": data if caller.data is None else PYTHON_OBJECT,
    }
    given |= {} if caller.reference is None else {"reference": PYTHON_OBJECT}
    place = Workspace(workspace) if workspace else _home_of(given)
    if isinstance(names := given.get("classes"), list | tuple | np.ndarray):
        given["classes"] = keep_upload(place, "classes.json", json.dumps([str(name) for name in names]).encode())
    settings = with_own_files({key: _plain(value) for key, value in given.items()})
    return execute(build_request(place, registry.schemas(), name, settings, options), place, caller, on_progress)


def check(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Is this model wired to this data correctly? Arguments are as for `study`."""
    return study("check", model, data, **flags)


def generate(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Make test cases with the attack or fuzzer `method`. Arguments are as for `study`."""
    return study("generate", model, data, **flags)


def evaluate(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Measure worst-case accuracy within the budget, or replay a `suite`. Arguments are as for `study`."""
    return study("evaluate", model, data, **flags)


def coverage(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Measure the coverage of the test images, plus any `cases`. Arguments are as for `study`."""
    return study("coverage", model, data, **flags)


def select(run: Run | str, **flags: Any) -> Run:
    """Pick `count` of a run's cases with the strategy `method`. Other arguments are as for `study`."""
    return study("select", cases=run, **flags)


def harden(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Make a more robust copy of the model by `method`. Arguments are as for `study`."""
    return study("harden", model, data, **flags)


def train(model: str | None = None, data: Any = None, **flags: Any) -> Run:
    """Train the built-in architecture `model` from random weights. Arguments are as for `study`."""
    return study("train", model, data, **flags)


@naming_refusals()
def report(run: Run | str, to: PathLike, *, workspace: PathLike | None = None) -> Path:
    """Write a run's report as one HTML file, and return its path."""
    from faultlens.core.reports.views import html  # only here: computing needs no Plotly

    path = full_path(to)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is an HTML file, so its name must end in .html, not {path.name!r}.")
    page = html.report(run if isinstance(run, Run) else Workspace(workspace).find(run), methods())
    try:
        files.write_bytes(path, storable(page).encode())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    return path


@naming_refusals()
def runs(workspace: PathLike | None = None) -> list[Run]:
    """Return the stored runs, newest first."""
    return Workspace(workspace).runs()


@naming_refusals()
def open_run(run_id: str, workspace: PathLike | None = None) -> Run:
    """Return the stored run with this id."""
    return Workspace(workspace).find(run_id)


def methods() -> list[MethodSchema]:
    """Describe every attack, selector, trainer and study, with its options."""
    return list(registry.schemas())


def _require_numbers_for_gates(study: str, options: Mapping[str, Any]) -> None:
    """An unset variable gives an empty text, or a word such as None. Neither may switch a gate off."""
    for key, value in options.items():
        if str(key).replace("_", "-") == _GATES.get(study) and isinstance(value, str):
            try:
                parse_number(value, key)
            except UserError:
                raise UserError(f"--{_GATES[study]} must be a share such as 0.6, not {value!r}.") from None


def _home_of(given: Mapping[str, Any]) -> Workspace:
    """Return the workspace of a run that was handed in, or else the usual one."""
    run = next((value for value in given.values() if isinstance(value, Run)), None)
    return Workspace(run.workspace_root if run else None)


def _plain(value: Any) -> Any:
    return value.id if isinstance(value, Run) else os.fspath(value) if isinstance(value, os.PathLike) else value
