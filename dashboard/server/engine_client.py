"""Requests made from a page, and questions put to the warm engine."""

import hashlib
import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from faultlens.core.base import Request, UserError
from faultlens.core.base.model_names import ModelSource
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.options import possible_models
from faultlens.core.results.measures import known_measures
from faultlens.core.results.monitoring import monitor_measures
from faultlens.core.results.rules import parse_rules
from faultlens.core.store.requests import build_request
from faultlens.core.store.run import MONITOR
from faultlens.core.store.workspace import is_run_id
from faultlens.dashboard.server import state

IMAGENET_MODELS = ("timm:resnet18.a1_in1k", "torchvision:resnet18")
_PATHS = ("data", "reference", "weights", "classes", "suite")
_PAUSE = 0.3  # seconds, after giving way


def request_for(study: str, settings: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> Request:
    methods = state.catalog()["methods"]
    if state.is_shared():
        _refuse_paths(settings, possible_models(methods, study, options or {}))
    request = build_request(state.workspace(), methods, study, settings, options or {})
    measures = monitor_measures(methods) if study == MONITOR else known_measures(methods)
    parse_rules(request.options.get("require", ()), measures)  # so that a slip shows beside the form
    return request


def ask(question: str, request: Request, **given: Any) -> Any:
    """Return the engine's answer. The same question is not asked twice, whoever asks it."""
    shared = state.server()
    return shared.answered.get(_key(question, request, given), lambda: shared.answers.ask(question, request, **given))


def ask_when_idle(question: str, request: Request, waiting: Callable[[], object], **given: Any) -> Any:
    """Ask a slow question, which gives way to every quick one, as often as it takes.

    `waiting` is called before each try. It must draw something, since that is where Streamlit ends an outdated draw.
    """
    shared = state.server()

    def insist() -> Any:
        while True:
            waiting()
            answer = shared.answers.ask(question, request, gives_way=True, **given)
            if answer is not None:
                return answer
            time.sleep(_PAUSE)

    return shared.answered.get(_key(question, request, given), insist)


def _key(question: str, request: Request, given: Mapping[str, Any]) -> bytes:
    return hashlib.sha256(pickle.dumps((question, request, given))).digest()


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
    if ModelSource.of(model).kind == "onnx" and Path(model).resolve().is_relative_to(uploads):
        model = ""
    for text in (model, *other_models):
        typed += filter(_is_path_or_hub, map(str.strip, text.split(",")))
    if any(name not in allowed for name in typed):
        raise UserError(
            "On a shared dashboard, paths and hub models cannot be typed in. Upload the file, or ask the host."
        )


def _is_path_or_hub(model: str) -> bool:
    return model.startswith(("~", ".")) or ModelSource.of(model).kind != "name"
