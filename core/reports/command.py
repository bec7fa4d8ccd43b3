"""The command line that repeats a run."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import Any

from faultlens.core.base.errors import UserError
from faultlens.core.base.numbers import eps_text
from faultlens.core.base.options import changed
from faultlens.core.base.request import COMMANDS, LIVE, OPTION_FLAGS, Request, is_model_path
from faultlens.core.base.schema import MethodSchema


def repeat_command(request: Request, methods: Sequence[MethodSchema], workspace: str | None = None) -> str | None:
    """Return the command, quoted for this system's shell; None if the run had a Python object as input."""
    defaults = Request(study=request.study).settings
    settings = {name: value for name, value in request.settings.items() if value != defaults[name]}
    words = ["faultlens", *([] if request.study in COMMANDS else ["study"]), request.study]
    if request.study == "select":
        words.append(str(request.cases))
        settings = {name: value for name, value in settings.items() if name == "seed"}
    else:  # named even where they are the default, which cases and trained models would otherwise override
        settings = {"model": request.model, "data": request.data} | settings
        if request.suite and request.data == defaults["data"]:
            del settings["data"]
        if request.cases:
            settings |= {"norm": request.norm, "eps": request.budget}
    if LIVE in settings.values():
        return None
    try:
        options = changed(methods, request.study, request.options)
    except UserError:  # it names a plug-in that is no longer installed
        options = {key: value for key, value in request.options.items() if value is not None}
    for key, value in options.items():
        words += (
            [f"--{key.replace('_', '-')}", _text(value)] if key in OPTION_FLAGS else ["--set", f"{key}={_text(value)}"]
        )
    for name, value in (settings | ({"workspace": workspace} if workspace else {})).items():
        flag, text = f"--{name.replace('_', '-')}", eps_text(float(value)) if name == "eps" else _text(value)
        words += [flag] if value is True else [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    words += ["--trust-code"] if is_model_path(request.model) and request.study != "select" else []
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)
