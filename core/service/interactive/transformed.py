"""One image under a corruption, a turn or a patch."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from faultlens.core.engine import Context, Corruption
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.patches import paste
from faultlens.core.engine.pixels import to_levels
from faultlens.core.engine.turns import turn_and_shift
from faultlens.core.evaluation.corrupting import ladder
from faultlens.core.methods.attacks.patch import Patch, optimise_patch
from faultlens.core.service.interactive.clean_images import clean_images
from faultlens.core.service.interactive.playground import Picture, as_pictures, as_tensor, outputs_of, tuned_for
from faultlens.core.studies.runner.subject import ModelSubject

_COARSE_DEGREES = 5


def severities(subject: ModelSubject, ctx: Context, image: Picture, label: int, corruption: str) -> dict[str, Any]:
    """Return any image at every severity."""
    return _ladder(subject, ctx.for_images(["playground"]), image, corruption, {})


def severities_in_run(subject: ModelSubject, ctx: Context, run: str, image: str, corruption: str) -> dict[str, Any]:
    """Return one of a run's images at every severity, as the run drew it."""
    request = subject.loader.workspace.find(run).request
    (pixels,) = clean_images(subject, ctx, run, [image])
    return _ladder(subject, replace(ctx, seed=request.seed, images=[image]), pixels, corruption, request.options)


def turned(subject: ModelSubject, ctx: Context, image: Picture, label: int, degrees: float) -> dict[str, Any]:
    x = as_tensor(image, ctx)
    return _shown(subject, torch.cat([x, _turn(x, torch.tensor([degrees]))]))


def right_by_angle(subject: ModelSubject, ctx: Context, image: Picture, label: int, most: int) -> dict[int, bool]:
    """Say at which angles the model is right: at every degree for a small model, and otherwise at fewer."""
    x = as_tensor(image, ctx)
    step = 1 if cost.operations(subject.model, x) < cost.SMALL else _COARSE_DEGREES
    angles = torch.arange(-most, most + 1, step)
    said = torch.cat([subject.model.predict(_turn(x, some)) for some in angles.split(ctx.batch_size)])
    return dict(zip(angles.tolist(), (said == label).tolist(), strict=True))


def patched(
    subject: ModelSubject, ctx: Context, image: Picture, label: int, top: int, left: int, side: int
) -> dict[str, Any]:
    """Return the image as it is, under a grey square, and under a patch that is crafted for that place."""
    Patch().require_fit_model(subject.model, subject.data.test, ctx)
    x = as_tensor(image, ctx)
    y = torch.tensor([label], device=ctx.device)
    place = torch.tensor([[top, left]], device=ctx.device)
    crafted = optimise_patch(tuned_for(subject), x, y, Goal(y), place, side, ctx)
    grey = to_levels(torch.full_like(crafted, 0.5))
    return _shown(subject, torch.cat([x, paste(x, grey, place), paste(x, crafted, place)]))


def _turn(x: Tensor, degrees: Tensor) -> Tensor:
    degrees = degrees.to(x)
    still = torch.zeros_like(degrees)
    return turn_and_shift(x.expand(len(degrees), -1, -1, -1), degrees, still, still)


def _shown(subject: ModelSubject, images: Tensor) -> dict[str, Any]:
    return {"images": as_pictures(images), **outputs_of(subject.model, subject.model.logits(images))}


def _ladder(subject: ModelSubject, ctx: Context, image: Picture, name: str, options: dict[str, Any]) -> dict[str, Any]:
    corruption = registry.build([Corruption.kind], name, options, f"corruptions.{name}.")
    assert isinstance(corruption, Corruption)
    images, logits = ladder(subject.model, as_tensor(image, ctx), corruption, ctx)
    return {
        "pictures": as_pictures(images),
        "predictions": predicted(logits).tolist(),
        "confidences": subject.model.rule.confidence(logits).tolist(),
    }
