"""Finds the files and runs that a request names, and what it inherits from those runs."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from faultlens.core.base import Request, UserError, unknown
from faultlens.core.base.file_names import has_image_suffix, suffix_of
from faultlens.core.base.model_names import ADAPTER_CONFIG, ModelSource, adapter_file, holds_pretrained
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import DATA_SETTINGS, MODEL_SETTINGS, PYTHON_OBJECT
from faultlens.core.store.archives import keep_upload, suite_folder
from faultlens.core.store.run import MONITOR, Run
from faultlens.core.store.suites import about_suite
from faultlens.core.store.workspace import Workspace, full_path, is_run_id, names_a_run

_CLASS_LIST_SUFFIXES = ("txt", "csv", "tsv", "json", "names")


def with_own_files(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Take a typed name for the user's own folder of that name, where there is one: `photos` may be theirs.

    It is for names that a person typed in a terminal or a program. In a stored request or a list, a bare name is ours.
    """
    given = dict(settings)
    for name in ("data", "reference"):
        if isinstance(given.get(name), str) and given[name] in NAMED_SETS and holds_images(given[name]):
            given[name] = os.path.abspath(given[name])
    model = given.get("model")
    if isinstance(model, str) and model and holds_pretrained(model):
        given["model"] = os.path.abspath(model)
    return given


def holds_images(folder: str) -> bool:
    """A folder in which torchvision keeps its download of MNIST holds none, and `mnist` then still means ours."""
    for _, _, names in os.walk(folder, followlinks=True):
        if any(has_image_suffix(name) or suffix_of(name) in ("csv", "tsv") for name in names):
            return True
    return False


def check_subject(workspace: Workspace, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that were given or follow from them, with paths made absolute."""
    given = {name: value for name, value in settings.items() if value is not None}
    for name in ("model", "cases", "candidate"):
        if isinstance(given.get(name), str):
            given[name] = workspace.in_full(given[name])
    if "baseline" in given:
        given["baseline"] = _baseline(given["baseline"], workspace)
    for name in ("data", "reference"):
        if given.get(name, PYTHON_OBJECT) not in (*NAMED_SETS, PYTHON_OBJECT):
            given[name] = _data_path(given[name])
    if "suite" in given:
        if not given["suite"]:
            raise UserError("Give the suite: a folder or zip that `faultlens export` wrote.")
        suite = full_path(given["suite"])
        given["suite"] = str(suite)
        if named := about_suite(suite_folder(suite, workspace)).get("data"):
            given.setdefault("data", named)  # which says whose weights a built-in model has
    if isinstance(given.get("classes"), str) and lists_classes(given["classes"]):
        given["classes"] = keep_classes(workspace, [name.strip() for name in given["classes"].split(",")])
    if isinstance(given.get("weights"), str) and os.path.isfile(full_path(given["weights"]) / ADAPTER_CONFIG):
        given["weights"] = str(adapter_file(full_path(given["weights"])))
    for name in ("weights", "classes"):
        if name in given:
            given[name] = _file(given[name], f"{name} file")
    if given.get("model") == "":
        raise UserError("Give the model.")
    if ModelSource.of(given.get("model", "")).is_path:
        given["model"] = _model_path(given["model"])
    inherited = _inherited(workspace, given)
    if given.get("weights", inherited.get("weights")) != inherited.get("weights"):
        inherited.pop("weights_key", None)  # it named an entry of the other file
    if given.get("positive", inherited.get("positive")) != inherited.get("positive"):
        inherited |= {"threshold": None, "unsure": None}  # they were those of another class
    return inherited | given


def monitor_behind(workspace: Workspace, run_id: str | None) -> Run | None:
    """Return the run of `monitor` that this is, or that it picked from; None for a run of any other kind."""
    if run_id is None:
        return None
    run = workspace.find(run_id)
    if run.study == MONITOR:
        return run
    return workspace.find(str(run.request.cases)) if run.is_for_labelling else None


def reads_new_images(workspace: Workspace, request: Request) -> bool:
    """Say whether the request's data needs no labels, and is read to fit its reference."""
    return request.study == MONITOR or monitor_behind(workspace, request.cases) is not None


def lists_classes(text: str) -> bool:
    """Say whether it is names with commas between, and not the path of a file, which may be a mistyped one."""
    is_path = os.path.exists(os.path.expanduser(text)) or os.path.isabs(text) or suffix_of(text) in _CLASS_LIST_SUFFIXES
    return "," in text and not is_path


def keep_classes(workspace: Workspace, names: Sequence[str]) -> str:
    """Return the path of a class list, since a request holds only that."""
    return str(keep_upload(workspace, "classes.json", json.dumps(names).encode()))


def _baseline(name: str, workspace: Workspace) -> str:
    writing = "`faultlens report RUN --to baseline.json`"
    if not name or not isinstance(name, str):  # an empty one comes from a variable that is not set
        raise UserError(f"Give the baseline: a run's id, or a file that {writing} wrote.")
    path = full_path(name)
    if path.is_file() or (path / "request.json").is_file():
        return str(path)
    if names_a_run(name):
        return workspace.find(name).id
    raise UserError(f"There is no baseline file {name}. {writing} writes one.")


def _model_path(model: str) -> str:
    parsed = ModelSource.of(model)
    file, name = parsed.path, parsed.maker
    if not name and file.endswith((".py", ".py:")):
        raise UserError(f"Say which class or function of {file} makes the model: --model FILE.py:NAME.")
    folder = full_path(file)
    if os.path.isdir(folder):
        if not holds_pretrained(folder):
            raise UserError(f"{file} is a folder without a config.json, so save_pretrained did not write it.")
        return str(folder)
    found = _file(file, "model file")
    if suffix_of(found) != suffix_of(file):  # a link, as in a hub's cache; only its own name says what it is
        found = os.path.abspath(os.path.expanduser(file))
    return f"{found}:{name}" if name else found


def _file(name: str, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise UserError(f"Give the {what}.")
    if not os.path.isfile(os.path.expanduser(name)):
        raise UserError(f"There is no {what} {name}.")
    return str(full_path(name))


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
    if "cases" in given or "candidate" in given:
        source = workspace.find(given["cases"] if "cases" in given else given["candidate"])
        groups = [MODEL_SETTINGS, DATA_SETTINGS, ("norm", "eps")]
    elif is_run_id(given.get("model", "")):
        source = workspace.find(given["model"])
        groups = [DATA_SETTINGS]
    else:
        return {}
    earlier = source.request.settings
    kept = [group for group in groups if given.get(group[0], earlier[group[0]]) == earlier[group[0]]]
    return {name: earlier[name] for group in kept for name in group}
