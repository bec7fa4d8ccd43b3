"""What a page may ask the warm engine. Answers are plain data, because the server has no torch."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from faultlens.core.base.request import DATA_SETTINGS, MODEL_SETTINGS, Request
from faultlens.core.engine.methods import registry
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.interactive import close_up, faults, lessons, playground
from faultlens.core.runner.estimate import Estimate, estimate
from faultlens.core.runner.inputs import CallerInputs, Inputs
from faultlens.core.runner.study import Study
from faultlens.core.store.workspace import Workspace


def _estimate(inputs: Inputs, ctx: Context) -> Estimate | None:
    study = registry.build(["study"], inputs.request.study, inputs.request.options)
    assert isinstance(study, Study)
    study.prepare(inputs)
    return estimate(study, inputs, replace(ctx, batch_size=inputs.batch_size()))


_ON_A_SUBJECT: dict[str, Callable[..., Any]] = {
    "close_up": close_up.close_up,
    "faults": faults.faults,
    "surprise": faults.surprise,
    "shelf": playground.shelf,
    "uploaded": playground.uploaded,
    "attacked": playground.attacked,
    "smallest_budget": playground.smallest_budget,
    "path": playground.path,
    "attack_against_noise": lessons.attack_against_noise,
    "coverage_against_robustness": lessons.coverage_against_robustness,
}


def answer(workspace: Workspace, question: str, request: Request, **given: Any) -> Any:
    if question == "estimate":
        inputs, function = Inputs(request, workspace, CallerInputs.from_launcher()), _estimate
    else:
        subject = {name: getattr(request, name) for name in (*MODEL_SETTINGS, *DATA_SETTINGS, "device")}
        inputs, function = _loaded(workspace.root, json.dumps(subject)), _ON_A_SUBJECT[question]
    with run_conditions(inputs.device, request.seed):
        return function(
            inputs, Context(device=inputs.device, batch_size=inputs.batch_size(), resources=inputs), **given
        )


@lru_cache(maxsize=8)
def _loaded(root: Path, subject: str) -> Inputs:
    inputs = Inputs(Request(study="check", **json.loads(subject)), Workspace(root), CallerInputs.from_launcher())
    with run_conditions(inputs.device, 0):
        _ = inputs.model
    return inputs
