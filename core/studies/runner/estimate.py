"""How long a run will take and how much memory it needs, from a moment's measuring."""

from dataclasses import replace
from typing import Any, TypedDict

import torch

from faultlens.core.engine import Context
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.runtime.context import Journal
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject, Subject

_ENGINE_BYTES = 600 << 20  # Python, torch and the rest, before any work
_COPIES_OF_WEIGHTS = 3
_MEGABYTE = 2**20
_TIMED = 512  # images at once, at which a pass costs about as little as it will


class Estimate(TypedDict):
    seconds: float
    megabytes: float


def estimate(study: Study[Any], subject: Subject, ctx: Context) -> Estimate | None:
    """Return a rough estimate, or None for a study that is always quick."""
    if isinstance(subject, ModelSubject) and not subject.model.capabilities.float_input:
        return None  # timing a function would cost queries
    passes = study.passes(subject, replace(ctx, journal=Journal()))
    if passes is None or not isinstance(subject, ModelSubject):
        return None
    model = subject.model
    images = subject.data.test
    count = min(ctx.batch_size, max(len(images), _TIMED))
    x = images.load(torch.arange(count) % len(images), ctx.device).x
    seconds = passes * cost.seconds_per_pass(tuned_copy(model, x), x)
    memory = _ENGINE_BYTES + _COPIES_OF_WEIGHTS * cost.weight_bytes(model) + len(x) * cost.bytes_per_image(model, x)
    return Estimate(seconds=min(seconds, subject.request.seconds or seconds), megabytes=memory / _MEGABYTE)
