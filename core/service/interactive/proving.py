"""Proofs that are short enough for a page: intervals, and then linear bounds."""

from typing import Any, NamedTuple, TypedDict
from weakref import WeakKeyDictionary

import torch

from faultlens.core.base import UserError
from faultlens.core.base.presets import QUICK
from faultlens.core.engine import Classifier, Context, LpBall, Samples
from faultlens.core.engine.balls import LinfBall, budget_ball
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.samples import InMemory
from faultlens.core.evaluation.certifying import Contradiction
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.noise import Noise
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.prover import Prover, is_too_large
from faultlens.core.results.studies import NO_TIME
from faultlens.core.service.interactive.lessons import few_images
from faultlens.core.service.interactive.playground import Picture, as_pictures
from faultlens.core.studies.runner.subject import ModelSubject

_SECONDS_FOR_AN_IMAGE = 5
_SECONDS_FOR_THE_LESSON = 1.5
_IMAGES_FOR_THE_LESSON = 40
_EXAMPLES = 4
_GRAPHS: WeakKeyDictionary[Classifier, Graph | str] = WeakKeyDictionary()  # or why the model has none


class Obstacle(TypedDict):
    refusal: str | None  # why nothing can be proved
    is_too_large: bool


class _Proofs(NamedTuple):
    proved: torch.Tensor
    out_of_time: bool


def obstacle(subject: ModelSubject, ctx: Context, quickly: bool = False) -> Obstacle:
    """Say what stands in the way of proofs. To do so `quickly`, the graph of a large network is not even read."""
    if quickly and cost.operations(subject.model, subject.data.test.first(ctx.device)) >= cost.MEDIUM:
        return Obstacle(refusal=None, is_too_large=True)
    graph = _graph_or_refusal(subject)
    if isinstance(graph, str):
        return Obstacle(refusal=graph, is_too_large=False)
    return Obstacle(refusal=None, is_too_large=is_too_large(graph))


def is_proved(subject: ModelSubject, ctx: Context, image: Picture, label: int, norm: str, eps: float) -> bool | str:
    """Return `NO_TIME` in place of False where a faster or idler machine might have found a proof."""
    one = Samples.of(InMemory(torch.tensor(image)[None]), torch.tensor([label]), "shown")
    every = torch.ones(1, dtype=torch.bool)
    proofs = _proofs(subject, one, budget_ball(norm, eps), every, every, ctx, _SECONDS_FOR_AN_IMAGE)
    return NO_TIME if proofs.out_of_time and not proofs.proved else bool(proofs.proved)


def attacks_against_proofs(subject: ModelSubject, ctx: Context, eps: float) -> dict[str, Any]:
    """Count the images that are still right after ever stronger attacks, and those that are proved.

    `proved` is None for a model that is too large or cannot be bounded.
    """
    model = subject.model
    threat = LinfBall(eps)
    few, _ = few_images(subject, ctx).split(_IMAGES_FOR_THE_LESSON, ctx.rng("proofs"))
    right = driver.predict(model, few, ctx) == few.labels
    after_noise = right & ~driver.generate(model, Noise(), few, threat, ctx).broken
    after_one_step = after_noise & ~driver.generate(model, FGSM(), few, threat, ctx).broken
    unbroken = after_one_step & ~worst_case(model, few, threat, ctx, None, after_one_step, preset=QUICK).broken
    in_the_way = obstacle(subject, ctx, quickly=True)
    is_bounded = not (in_the_way["refusal"] or in_the_way["is_too_large"])
    proofs = _Proofs(torch.zeros_like(right), out_of_time=False)
    if is_bounded:
        proofs = _proofs(subject, few, threat, right, unbroken, ctx, _SECONDS_FOR_THE_LESSON)
    if (proofs.proved & ~unbroken).any():
        raise Contradiction("An image is both proved and broken, so no proof of this model can be trusted.")
    groups = {"missed": after_one_step & ~unbroken, "open": unbroken & ~proofs.proved, "proved": proofs.proved}
    return {
        "total": len(few),
        "standing": [int(mask.sum()) for mask in (right, after_noise, after_one_step, unbroken)],
        "proved": int(proofs.proved.sum()) if is_bounded else None,
        "out_of_time": proofs.out_of_time,
        "obstacle": in_the_way,
        "examples": {name: _examples(few, mask, ctx) for name, mask in groups.items() if mask.any()},
    }


def _examples(samples: Samples, mask: torch.Tensor, ctx: Context) -> list[tuple[Picture, int]]:
    batch = samples.load(mask.nonzero()[:_EXAMPLES, 0], ctx.device)
    return list(zip(as_pictures(batch.x), batch.y.tolist(), strict=True))


def _proofs(
    subject: ModelSubject,
    samples: Samples,
    threat: LpBall,
    by_intervals: torch.Tensor,
    by_crown: torch.Tensor,
    ctx: Context,
    seconds: float,
) -> _Proofs:
    """Try each kind of bound on its own images [N]. Only the second is held to `seconds`."""
    graph = _graph_or_refusal(subject)
    if isinstance(graph, str):
        raise UserError(graph)
    prover = Prover(subject.model, graph, samples, threat)
    prover.run("intervals", by_intervals, ctx)
    timed = ctx.within(seconds)
    prover.run("crown", by_crown, timed)
    return _Proofs(prover.proved, timed.is_out_of_time)


def _graph_or_refusal(subject: ModelSubject) -> Graph | str:
    model = subject.model
    if model not in _GRAPHS:
        try:
            _GRAPHS[model] = checked_graph(model, subject.data.test.first(subject.device))
        except UserError as error:
            _GRAPHS[model] = str(error)
    return _GRAPHS[model]
