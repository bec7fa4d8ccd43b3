"""Turns failures found in floating point into 8-bit images that still fail, so that a saved PNG really does."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.engine.classifier import Classifier, answers
from faultlens.core.engine.context import Context
from faultlens.core.engine.losses import firmly_wrong, input_gradient
from faultlens.core.engine.samples import Batch
from faultlens.core.engine.threat import LEVELS, Threat, to_bytes, to_unit

_REPAIR_STEPS = 10


@dataclass(frozen=True)
class Failures:
    """Verified 8-bit failures with their 8-bit seeds, as floats on the device."""

    images: Tensor
    seeds: Tensor
    labels: Tensor
    logits: Tensor
    seed_logits: Tensor
    repaired: Tensor  # [N] bool: rounding undid the failure, and further steps restored it
    seed_ids: list[str]
    method: str


def round_to_8_bits(
    model: Classifier,
    tuned: Classifier,
    images: Tensor,
    batch: Batch,
    wrong: Tensor,
    threat: Threat,
    method: str,
    ctx: Context,
) -> Failures:
    """Round the `wrong` ones of `images`, judge them again, repair those undone, and drop what is beyond repair."""
    places = wrong.nonzero()[:, 0]
    seeds, labels, search = to_unit(to_bytes(batch.x[places])), batch.y[places], images[places]
    rounded = threat.quantize(search, seeds)
    logits = model.verdict(rounded)
    failing = firmly_wrong(logits, labels)
    repaired = ~failing
    for _ in range(_REPAIR_STEPS):
        undone = (~failing).nonzero()[:, 0]
        if len(undone) == 0:
            break
        _, gradient = input_gradient(tuned, rounded[undone], labels[undone], ctx)
        search[undone] = threat.step(search[undone], gradient, _repair_step(threat, seeds), seeds[undone])
        rounded[undone] = threat.quantize(search[undone], seeds[undone])
        logits[undone] = model.verdict(rounded[undone])
        failing = firmly_wrong(logits, labels)
    seed_logits = model.verdict(seeds)
    # A seed that came as floats is stored rounded too, and must still be right.
    kept = (failing & (answers(seed_logits) == labels)).nonzero()[:, 0]
    return Failures(
        images=rounded[kept],
        seeds=seeds[kept],
        labels=labels[kept],
        logits=logits[kept],
        seed_logits=seed_logits[kept],
        repaired=repaired[kept],
        seed_ids=[batch.ids[place] for place in places[kept].tolist()],
        method=method,
    )


def _repair_step(threat: Threat, seeds: torch.Tensor) -> float:
    """Return a step of about one grey level per pixel, so that a repaired case stays close to what was found."""
    return 1 / LEVELS if threat.norm == "linf" else math.sqrt(seeds[0].numel()) / LEVELS / 2
