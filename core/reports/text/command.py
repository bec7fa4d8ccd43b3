"""The command line that repeats a run, or that follows from one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from faultlens.core.base import Request, UserError
from faultlens.core.base.commands import command_line
from faultlens.core.base.model_names import ModelSource
from faultlens.core.base.numbers import eps_text
from faultlens.core.base.options import changed
from faultlens.core.base.request import DATA_SETTINGS, MODEL_SETTINGS, OPTION_FLAGS, PYTHON_OBJECT
from faultlens.core.base.schema import MethodSchema
from faultlens.core.base.study_commands import REPEATED_FLAGS, STUDY_COMMANDS
from faultlens.core.store.requests import has_paper_preset, preset_of, takes_budget


def repeat_command(request: Request, methods: Sequence[MethodSchema], workspace: Path | None = None) -> str | None:
    """Return the command; None if the run had a Python object as input."""
    settings = _settings(request)
    if not takes_budget(request, methods):  # its cases may have brought one
        settings = {name: value for name, value in settings.items() if name not in ("norm", "eps")}
    if PYTHON_OBJECT in settings.values():
        return None
    words = [request.study] if request.study in STUDY_COMMANDS else ["study", request.study]
    words += [getattr(request, name) for name in _runs_taken(request)]
    return command_line([*words, *_flags(_options(request, methods), settings)], workspace)


def harden_command(request: Request, options: Mapping[str, str], workspace: Path | None = None) -> str | None:
    """Return the command that hardens the model of `request` on its data; None if either was a Python object."""
    budget = () if "corruptions" in options else ("norm", "eps")  # no norm measures those
    kept = (*MODEL_SETTINGS, *DATA_SETTINGS, *budget)
    settings = {name: value for name, value in _settings(request).items() if name in kept}
    if PYTHON_OBJECT in settings.values():
        return None
    return command_line(["harden", *_flags(options, settings)], workspace)


def repair_command(audit: str, request: Request, options: Mapping[str, str], workspace: Path | None) -> str | None:
    """Return the command that repairs what the audit of `request` found, which brings its model and data."""
    if PYTHON_OBJECT in request.settings.values():
        return None
    trust = ["--trust-code"] if ModelSource.of(request.model).runs_code else []
    return command_line(["harden", *_flags(options, {"cases": audit}), *trust], workspace)


def _flags(options: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in options.items():
        if key in REPEATED_FLAGS:
            words += [word for one in value for word in _flag(key, one)]
        else:
            words += _flag(key, _text(value)) if key in OPTION_FLAGS else ["--set", f"{key}={_text(value)}"]
    for name, value in settings.items():
        if name in REPEATED_FLAGS:
            words += [word for argument in value for word in _flag(name, argument)]
        elif value is True:
            words.append(f"--{name}")
        else:
            words += _flag(name, eps_text(float(value)) if name == "eps" else _text(value))
    if ModelSource.of(settings.get("model", "")).runs_code:
        words.append("--trust-code")
    return words


def _runs_taken(request: Request) -> list[str]:
    return list(STUDY_COMMANDS[request.study].runs) if request.study in STUDY_COMMANDS else []


def _settings(request: Request) -> dict[str, Any]:
    if request.study in STUDY_COMMANDS and not STUDY_COMMANDS[request.study].loads_model:
        return {}
    defaults = Request(study=request.study).settings
    # Model and data are named even where they are the default, which cases and trained models would override.
    settings: dict[str, Any] = {"model": request.model, "data": request.data}
    settings |= {name: value for name, value in request.settings.items() if value != defaults[name]}
    if request.suite_is_data and request.data == defaults["data"]:
        del settings["data"]
    if runs := _runs_taken(request):  # most strategies need neither the model nor the data
        return {name: value for name, value in settings.items() if value != PYTHON_OBJECT and name not in runs}
    if request.cases:
        settings |= {"norm": request.norm, "eps": request.budget}
    return settings


def _options(request: Request, methods: Sequence[MethodSchema]) -> dict[str, Any]:
    try:
        options = changed(methods, request.study, request.options)
    except UserError:  # it names a plug-in that is no longer installed
        return {key: value for key, value in request.options.items() if value is not None}
    if request.cases and request.reference and "method" in request.options:  # new images have other usual methods
        options = {"method": request.options["method"], **options}
    if has_paper_preset(request, methods):  # left out, these would be the preset's
        options |= {key: request.options[key] for key in preset_of(request, methods)[1]}
    return options


def _flag(name: str, text: str) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)
