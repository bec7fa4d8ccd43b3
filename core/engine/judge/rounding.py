"""Turns failures found in floating point into 8-bit images that still fail, so that a saved PNG really does."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.engine.losses import firmly_wrong, input_gradient
from faultlens.core.engine.pixels import per_image, to_bytes, to_levels, to_unit
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.threat import Threat

_REPAIR_STEPS = 10
_DIGEST_BYTES = 6
_DUST = 2**-23  # two steps of a float32 near 1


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
    chains: list[str] | None = None
    # More columns of the case table, such as a severity. `chain` says in words what was done to each seed.
    details: dict[str, list[Any]] = field(default_factory=dict)
    scores: dict[str, Tensor] = field(default_factory=dict)  # more columns again, if a worker has computed them

    @property
    def names(self) -> list[str]:
        """The cases' ids. A fuzzer finds many from one seed, which their pixels tell apart."""
        names = [f"{seed}#{self.method}" for seed in self.seed_ids]
        if self.chains is None:
            return names
        pixels = to_bytes(self.images).cpu().numpy()
        digests = (hashlib.blake2b(image.tobytes(), digest_size=_DIGEST_BYTES) for image in pixels)
        return [f"{name}-{digest.hexdigest()}" for name, digest in zip(names, digests, strict=True)]

    def take(self, rows: list[int]) -> "Failures":
        return Failures(
            images=self.images[rows],
            seeds=self.seeds[rows],
            labels=self.labels[rows],
            logits=self.logits[rows],
            seed_logits=self.seed_logits[rows],
            repaired=self.repaired[rows],
            seed_ids=[self.seed_ids[row] for row in rows],
            method=self.method,
            chains=None if self.chains is None else [self.chains[row] for row in rows],
            details={name: [values[row] for row in rows] for name, values in self.details.items()},
            scores={name: values[rows] for name, values in self.scores.items()},
        )

    def packed(self) -> "Failures":
        """Return them on the CPU and with their pixels as bytes, to travel."""
        return replace(self, images=to_bytes(self.images), seeds=to_bytes(self.seeds))._on(torch.device("cpu"))

    def unpacked(self, device: torch.device) -> "Failures":
        return replace(self, images=to_unit(self.images), seeds=to_unit(self.seeds))._on(device)

    def _on(self, device: torch.device) -> "Failures":
        moved: dict[str, Any] = {name: one.to(device) for name, one in vars(self).items() if isinstance(one, Tensor)}
        return replace(self, **moved, scores={name: values.to(device) for name, values in self.scores.items()})


class Seen(NamedTuple):
    """What the unmodified model has been asked already, with a row for each candidate. It need not be asked again."""

    images: Tensor
    logits: Tensor
    seed_logits: Tensor | None


def without_float_dust(images: Tensor) -> Tensor:
    """Return the very 8-bit image for each that only the error of a sum keeps from being one, as 3/255 + 1/255 does."""
    levels = to_levels(images)
    is_8_bit = (levels - images).flatten(1).abs().amax(1) <= _DUST
    return torch.where(per_image(is_8_bit), levels, images)


def _logits(model: Classifier, images: Tensor, seen: Tensor, seen_logits: Tensor) -> Tensor:
    """Return the logits of `images`, asking only for those that differ from the `seen` ones in any bit."""
    new = (images != seen).flatten(1).any(1).nonzero()[:, 0]
    return seen_logits.index_copy(0, new, model.logits(images[new])) if len(new) else seen_logits


def round_to_8_bits(
    model: Classifier,
    candidates: Candidates,
    proposals: Tensor,
    rows: Tensor,
    threat: Threat,
    ctx: Context,
    seen: Seen | None = None,
) -> Failures:
    """Round these rows of the fair `proposals`, judge them again, repair those undone, and drop the rest."""
    batch = candidates.seeds.take(rows)
    seeds = to_unit(to_bytes(batch.x))
    labels = batch.y
    unrounded = proposals[rows]
    rounded = threat.quantize(unrounded, seeds)
    logits = _logits(model, rounded, seen.images[rows], seen.logits[rows]) if seen else model.logits(rounded)
    failing = firmly_wrong(logits, labels)
    repaired = ~failing
    for _ in range(_REPAIR_STEPS):
        undone = (~failing).nonzero()[:, 0]
        if len(undone) == 0:
            break
        _, gradient = input_gradient(model, rounded[undone], labels[undone], ctx)
        unrounded[undone] = threat.nudge(unrounded[undone], gradient, seeds[undone])
        rounded[undone] = threat.quantize(unrounded[undone], seeds[undone])
        logits[undone] = model.logits(rounded[undone])
        failing = firmly_wrong(logits, labels)
    if seen is None or seen.seed_logits is None:
        seed_logits = model.logits(seeds)
    else:
        seed_logits = _logits(model, seeds, batch.x, seen.seed_logits[rows])
    chains = None if candidates.chains is None else [candidates.chains[row] for row in rows.tolist()]
    details = threat.details(unrounded)
    found = Failures(
        rounded, seeds, labels, logits, seed_logits, repaired, batch.ids, candidates.method, chains, details
    )
    # A seed that came as floats is stored rounded too, and must still be right.
    verified = failing & (predicted(seed_logits) == labels)
    return found.take(verified.nonzero()[:, 0].tolist())
