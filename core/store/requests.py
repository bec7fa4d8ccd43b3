"""Builds the full request from what a user gave, the same way for every front end."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.file_names import has_image_suffix, suffix_of
from faultlens.core.base.method import GENERATOR_KINDS, STUDY_KIND
from faultlens.core.base.model_names import (
    ADAPTER_CONFIG,
    adapter_file,
    holds_pretrained,
    is_model_path,
    is_onnx,
    split_model_path,
    untrainable,
)
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.norms import Norm
from faultlens.core.base.options import resolve
from faultlens.core.base.presets import preset_for
from faultlens.core.base.request import (
    DATA_SETTINGS,
    MODEL_SETTINGS,
    PYTHON_OBJECT,
    SETTINGS,
    Request,
)
from faultlens.core.base.schema import MethodSchema, find
from faultlens.core.base.study_commands import STUDY_COMMANDS
from faultlens.core.store.archives import keep_upload, suite_folder
from faultlens.core.store.suites import about_suite
from faultlens.core.store.workspace import Workspace, full_path, is_run_id, names_a_run

# Carries the launcher's --model, --data and so on to the dashboard, as JSON.
SUBJECT_VARIABLE = "FAULTLENS_SUBJECT"
# The files that --trust-code was given for, as JSON. Only the launcher sets it, so no page can add one.
TRUSTED_VARIABLE = "FAULTLENS_TRUSTED"
# The access token, in shared mode.
TOKEN_VARIABLE = "FAULTLENS_TOKEN"
# Tells visitors apart there.
VISITOR_COOKIE = "faultlens_visitor"
# The access token of one's own dashboard behind a proxy, and its name in a link: Jupyter takes `token` for its own.
PROXY_TOKEN_VARIABLE = "FAULTLENS_PROXY_TOKEN"
PROXY_TOKEN_PARAMETER = "access"
_CLASS_LIST_SUFFIXES = ("txt", "csv", "tsv", "json", "names")


def build_request(
    workspace: Workspace,
    methods: Sequence[MethodSchema],
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Request:
    """Check everything that can be checked without loading a model. A setting of None was not given."""
    traits = find(methods, [STUDY_KIND], study)["traits"]
    if settings.get("suite") is not None and not traits["takes_suite"]:
        takers = " or ".join(method["name"] for method in methods if method["traits"].get("takes_suite"))
        raise UserError(f"Only {takers} takes a suite. To use its images otherwise, give the folder as data.")
    for name in settings:
        if name not in SETTINGS:
            raise unknown("argument", name, SETTINGS)
    for name in ("baseline", "candidate"):
        own = [other for other, command in STUDY_COMMANDS.items() if name in (*command.flags, *command.runs)]
        if settings.get(name) is not None and study not in own:
            raise UserError(f"Only {' or '.join(own)} takes a {name}.")
    request = Request(
        study=study, options=resolve(methods, study, options), **check_subject(workspace, settings)
    ).checked()
    if traits["trains_given_model"] and is_onnx(request.model):
        raise untrainable(Path(request.model).name)
    if request.suite_is_data and request.split != "test":
        raise UserError("A suite has no splits, and is replayed whole. Leave out --split.")
    if not takes_budget(request, methods) and (settings.get("norm"), settings.get("eps")) != (None, None):
        raise UserError(
            f"No norm measures the change that {request.options['method']} makes, so it takes neither --eps nor "
            "--norm. Its own options say how large the change may be: `faultlens methods` lists them."
        )
    if not has_paper_preset(request, methods):
        return request
    eps, defaults = preset_of(request, methods)
    if eps is not None and request.eps is None and request.norm != Norm.LINF:
        raise UserError(f"The {request.options['preset']} preset has L∞ budgets only. Give --eps too.")
    return replace(
        request, options=resolve(methods, study, options, defaults), eps=eps if request.eps is None else request.eps
    )


def takes_budget(request: Request, methods: Sequence[MethodSchema]) -> bool:
    """Say whether `--norm` and `--eps` mean anything to the request's attack, fuzzer or trainer, if it has one."""
    name = request.options.get("method")
    # A plug-in of another kind may have the same name, so only the kinds that this study takes count.
    studies = (method for method in methods if (method["kind"], method["name"]) == (STUDY_KIND, request.study))
    options = (option for study in studies for option in study["options"] if option["name"] == "method")
    kinds = {kind for option in options for kind in option["kinds"]}
    chosen = (method for method in methods if method["kind"] in kinds and method["name"] == name)
    return all(method["traits"].get("takes_budget", True) for method in chosen)


def has_paper_preset(request: Request, methods: Sequence[MethodSchema]) -> bool:
    traits = find(methods, [STUDY_KIND], request.study)["traits"]
    return traits["takes_paper_preset"] and bool(request.options.get("preset"))


def preset_of(request: Request, methods: Sequence[MethodSchema]) -> tuple[float | None, dict[str, Any]]:
    """Return the budget and the options that a request to generate takes from its paper."""
    named = NAMED_SETS.get(request.data) or NAMED_SETS.get(request.model.partition("@")[2])
    method = find(methods, GENERATOR_KINDS, request.options["method"])
    declared = method["traits"].get("presets", [])
    settings = preset_for(request.options["preset"], method["name"], declared, named.family if named else None)
    return settings["eps"], {f"method.{name}": value for name, value in settings["options"].items()}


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
    if is_model_path(given.get("model", "")):
        given["model"] = _model_path(given["model"])
    inherited = _inherited(workspace, given)
    if given.get("weights", inherited.get("weights")) != inherited.get("weights"):
        inherited.pop("weights_key", None)  # it named an entry of the other file
    return inherited | given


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
    file, name = split_model_path(model)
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
