"""Builds the full request from what a user gave, the same way for every front end."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.options import resolve
from faultlens.core.base.presets import preset_for
from faultlens.core.base.request import (
    DATA_SETTINGS,
    LIVE,
    MODEL_SETTINGS,
    SETTINGS,
    Request,
    is_model_path,
    split_model_path,
)
from faultlens.core.base.schema import MethodSchema
from faultlens.core.store.archives import unpacked
from faultlens.core.store.suites import about_suite
from faultlens.core.store.workspace import Workspace, is_run_id

# Carries the launcher's --model, --data and so on to the dashboard, as JSON.
SUBJECT_VARIABLE = "FAULTLENS_SUBJECT"
# The files that --trust-code was given for, as JSON. Only the launcher sets it, so no page can add one.
TRUSTED_VARIABLE = "FAULTLENS_TRUSTED"
# The access token, in shared mode; and the cookie that tells visitors apart there.
TOKEN_VARIABLE, VISITOR_COOKIE = "FAULTLENS_TOKEN", "faultlens_visitor"


def build_request(
    workspace: Workspace,
    methods: Sequence[MethodSchema],
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Request:
    """Check everything that can be checked without loading a model. A setting of None was not given."""
    if settings.get("suite") is not None and study != "evaluate":
        raise UserError("Only evaluate takes a suite. To use its images otherwise, give the folder as data.")
    for name in settings:
        if name not in SETTINGS:
            raise unknown("argument", name, SETTINGS)
    request = Request(
        study=study, options=resolve(methods, study, options), **check_subject(workspace, settings)
    ).checked()
    return _with_preset(request, methods) if study == "generate" and request.options["preset"] else request


def _with_preset(request: Request, methods: Sequence[MethodSchema]) -> Request:
    """Return a request to generate with a paper's settings wherever it has the defaults."""
    options = request.options
    trained_on = request.model.partition("@")[2]
    named = NAMED_SETS.get(request.data) or NAMED_SETS.get(trained_on)
    eps, values = preset_for(options["preset"], options["method"], named.family if named else None)
    usual = resolve(methods, "generate", {"method": options["method"]})
    values = {
        f"method.{name}": value
        for name, value in values.items()
        if options[f"method.{name}"] == usual[f"method.{name}"]
    }
    if eps is not None and request.eps is None and request.norm != "linf":
        raise UserError(f"The {options['preset']} preset has L∞ budgets only. Give --eps too.")
    return replace(request, options=options | values, eps=eps if request.eps is None else request.eps)


def check_subject(workspace: Workspace, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that were given or follow from them, with paths made absolute."""
    given = {name: value for name, value in settings.items() if value is not None}
    given |= {name: workspace.in_full(given[name]) for name in ("model", "cases") if isinstance(given.get(name), str)}
    for name in DATA_SETTINGS:
        if given.get(name, LIVE) not in (*NAMED_SETS, LIVE):
            given[name] = _data_path(given[name])
    if "suite" in given:
        suite = Path(os.path.expanduser(given["suite"])).resolve()
        given["suite"] = str(suite)
        if named := about_suite(unpacked(suite, workspace) if suite.is_file() else suite).get("data"):
            given.setdefault("data", named)  # which says whose weights a built-in model has
    for name in ("weights", "classes"):
        if name in given:
            given[name] = _file(given[name], f"{name} file")
    if is_model_path(given.get("model", "")):
        file, name = split_model_path(given["model"])
        if not name and file.endswith((".py", ".py:")):
            raise UserError(f"Say which class or function of {file} makes the model: --model FILE.py:NAME.")
        given["model"] = _file(file, "model file") + (f":{name}" if name else "")
    return _inherited(workspace, given) | given


def _file(name: str, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise UserError(f"Give the {what}.")
    if not os.path.isfile(os.path.expanduser(name)):
        raise UserError(f"There is no {what} {name}.")
    return str(Path(name).expanduser().resolve())


def _data_path(name: str) -> str:
    if not name:
        raise UserError("Give the images: a folder, a zip, a label CSV or an .npz file.")
    path = Path(os.path.expanduser(name))
    if os.path.exists(path):
        return str(path.resolve())
    if path.suffix or len(path.parts) > 1:
        raise UserError(f"There is no file or folder {name}.")
    raise unknown("data set", name, NAMED_SETS)


def _inherited(workspace: Workspace, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what goes without saying: cases bring their model, data and budget, and a trained model its data."""
    groups: list[tuple[str, ...]]
    if "cases" in given:
        source, groups = workspace.find(given["cases"]), [MODEL_SETTINGS, DATA_SETTINGS, ("norm", "eps")]
    elif is_run_id(given.get("model", "")):
        source, groups = workspace.find(given["model"]), [DATA_SETTINGS]
    else:
        return {}
    earlier = source.request.settings
    kept = [group for group in groups if given.get(group[0], earlier[group[0]]) == earlier[group[0]]]
    return {name: earlier[name] for group in kept for name in group}
