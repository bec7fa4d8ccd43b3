"""What a page may ask the warm engine. Answers are plain data, because the server has no torch."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.errors import Cancelled
from faultlens.core.base.request import DATA_SETTINGS, MODEL_SETTINGS
from faultlens.core.engine.runtime.context import Journal
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.service.interactive import (
    clean_images,
    close_up,
    explaining,
    faults,
    lessons,
    playground,
    proving,
    transformed,
)
from faultlens.core.store.locating import reads_new_images
from faultlens.core.store.run import MONITOR
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner.estimate import Estimate, estimate
from faultlens.core.studies.runner.execute import context_for, prepare
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.subject import ModelSubject

_ON_A_SUBJECT: dict[str, Callable[..., Any]] = {
    "clean_images": clean_images.clean_images,
    "close_up": close_up.close_up,
    "explained": explaining.explained,
    "placed_cases": explaining.placed_cases,
    "faults": faults.faults,
    "surprise": faults.surprise,
    "severities": transformed.severities,
    "severities_in_run": transformed.severities_in_run,
    "turned": transformed.turned,
    "right_by_angle": transformed.right_by_angle,
    "patched": transformed.patched,
    "shelf": playground.shelf,
    "uploaded": playground.uploaded,
    "attacked": playground.attacked,
    "smallest_budget": playground.smallest_budget,
    "path": playground.path,
    "attack_against_noise": lessons.attack_against_noise,
    "coverage_against_robustness": lessons.coverage_against_robustness,
    "obstacle": proving.obstacle,
    "is_proved": proving.is_proved,
    "attacks_against_proofs": proving.attacks_against_proofs,
}


def answer(workspace: Workspace, question: str, request: Request, gives_way: bool = False, **given: Any) -> Any:
    """Return the answer; or None, if the question `gives_way` and another is waiting."""
    if question == "estimate":
        return _estimate(workspace, request)
    if question == "map_of_new_images":
        return explaining.map_of_new_images(workspace.find(given["run"]))
    journal = Journal(is_cancelled=workspace.question_waiting.exists) if gives_way else Journal()
    try:
        return _on_a_subject(workspace, question, request, journal, given)
    except Cancelled:
        return None
    except clean_images.DataChanged:  # what is loaded may be older than the run
        _loaded.cache_clear()
        return _on_a_subject(workspace, question, request, journal, given)


def _on_a_subject(
    workspace: Workspace, question: str, request: Request, journal: Journal, given: dict[str, Any]
) -> Any:
    settings = {name: getattr(request, name) for name in (*MODEL_SETTINGS, *DATA_SETTINGS, "device")}
    is_of_new_images = request.study == MONITOR or (request.reference and reads_new_images(workspace, request))
    subject = _loaded(workspace.root, json.dumps(settings | {"study": MONITOR if is_of_new_images else ""}))
    with run_conditions(subject.device, request.seed):
        ctx = replace(context_for(subject, subject.batch_size()), journal=journal)
        return _ON_A_SUBJECT[question](subject, ctx, **given)


def _estimate(workspace: Workspace, request: Request) -> Estimate | None:
    study, subject = prepare(request, workspace, CallerInputs.from_launcher())
    with run_conditions(subject.device, request.seed):
        return estimate(study, subject, context_for(subject, subject.batch_size()))


@lru_cache(maxsize=8)
def _loaded(root: Path, settings: str) -> ModelSubject:
    loader = Loader.of(Request(**json.loads(settings)), Workspace(root), CallerInputs.from_launcher())
    with run_conditions(loader.device, 0):
        return ModelSubject.load(loader)
