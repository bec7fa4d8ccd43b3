"""Requests made from a page, and questions put to the warm engine."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from faultlens.core.base.errors import UserError
from faultlens.core.base.model_names import HUB_PREFIXES, is_model_path, is_onnx
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.options import possible_models
from faultlens.core.base.request import Request
from faultlens.core.shipping.rules import measure_names, parse_rules
from faultlens.core.store.requests import build_request
from faultlens.core.store.workspace import is_run_id
from faultlens.dashboard.server import state

IMAGENET_MODELS = ("timm:resnet18.a1_in1k", "torchvision:resnet18")
_PATHS = ("data", "reference", "weights", "classes", "suite")


def request_for(study: str, settings: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> Request:
    methods = state.catalog()["methods"]
    if state.is_shared():
        _refuse_paths(settings, possible_models(methods, study, options or {}))
    request = build_request(state.workspace(), methods, study, settings, options or {})
    parse_rules(request.options.get("require", ()), measure_names(methods))  # so that a slip shows beside the form
    return request


def ask(question: str, request: Request, **given: Any) -> Any:
    """Return the engine's answer. The same question is not asked twice, whoever asks it."""
    shared = state.server()
    key = hashlib.sha256(pickle.dumps((question, request, given))).digest()
    return shared.answered.get(key, lambda: shared.answers.ask(question, request, **given))


def _refuse_paths(settings: Mapping[str, Any], other_models: Iterable[str]) -> None:
    """In shared mode a visitor may name only what is built in, what was uploaded, and what the host has used."""
    stored = [run.request.settings for run in state.workspace().runs() if run.study]
    allowed = {str(value) for known in (state.launched_with(), *stored) for value in known.values()}
    allowed |= {*NAMED_SETS, *IMAGENET_MODELS}
    uploads = state.workspace().uploads
    typed = [str(settings[name]) for name in _PATHS if settings.get(name)]
    if settings.get("baseline") and not is_run_id(settings["baseline"]):
        typed.append(settings["baseline"])
    typed = [path for path in typed if not Path(path).resolve().is_relative_to(uploads)]
    model = settings.get("model", "")
    if is_onnx(model) and Path(model).resolve().is_relative_to(uploads):
        model = ""
    for text in (model, *other_models):
        typed += filter(_is_path_or_hub, map(str.strip, text.split(",")))
    if any(name not in allowed for name in typed):
        raise UserError(
            "On a shared dashboard, paths and hub models cannot be typed in. Upload the file, or ask the host."
        )


def _is_path_or_hub(model: str) -> bool:
    return model.startswith((*HUB_PREFIXES, "~", ".")) or is_model_path(model)
