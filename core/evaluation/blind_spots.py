"""Images whose gradient says nothing of their ball, in a model that has gradients elsewhere.

Such an image lies on a plateau. That may be honest, as behind dead ReLUs, or a step such as rounding may hide the
slope. The edge of the plateau tells which: an honest model leaves it along a slope that its gradient shows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code
from faultlens.core.base.phrases import plural
from faultlens.core.engine import Attack, Classifier, Context, LpBall, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.losses import input_gradient, log_odds, margin, tolerance
from faultlens.core.engine.pixels import per_image
from faultlens.core.evaluation.ensemble import EnsembleResult, Stages
from faultlens.core.methods.attacks.rays import dot
from faultlens.core.methods.attacks.secant import Secant
from faultlens.core.methods.attacks.square import Square

_NEGLIGIBLE = 0.02  # of an image's lead: what its gradient promises to gain with no limit on the change
_UNEXPLAINED = 10  # a change in the lead that is so many times what the gradient allows
_CLEAR_CHANGE = 10  # times what rounding can do to the logits
_EDGE_SHARE = 0.05  # of the change on the way to another image: there the plateau has ended
_BISECTIONS = 8
_IF_QUICK: Stages = {Secant.name: Secant(steps=1)}
_ON_ANY_PLATEAU: Stages = _IF_QUICK | {Square.name: Square(queries=1000)}
_IF_HIDDEN: Stages = {Secant.name: Secant(), "square-long": Square()}


class _Edge(NamedTuple):
    """Two images [N, C, H, W] close together, one on each plateau and one off it."""

    inside: Tensor
    outside: Tensor
    is_found: Tensor  # [N]


@dataclass(frozen=True, kw_only=True)
class _FromTheEdge(Attack):
    """Takes one step across the ball, along the gradient at the edge of the plateau."""

    name = "edge"
    others: Tensor = field(repr=False)

    def passes(self, shape: tuple[int, ...]) -> float:
        return _BISECTIONS

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        edge = _edge(model, x, y, threat, self.others.to(x.device), ctx)
        return threat.step(x, input_gradient(model, edge.outside, y, ctx, margin)[1], threat.eps, around=x)


def search_blind_spots(
    model: Classifier,
    result: EnsembleResult,
    samples: Samples,
    threat: LpBall,
    ctx: Context,
    sink: driver.FailureSink | None = None,
    *,
    quick: bool = False,
) -> None:
    """Give those images the searches that need no gradient of theirs, and warn of survivors whose slope is hidden."""
    if not result.goes_on or threat.eps == 0:
        return
    untimed = ctx.child("blind spots").within(None)
    suspects = torch.stack([result.alive, *result.broken_without_gradients.values()]).any(0)
    blind = _where(partial(_is_blind, model, threat), samples, suspects, untimed)
    if (blind & result.alive).any():
        others = samples.load(sanity.spread(samples), ctx.device).x
        others = torch.cat([others, torch.zeros_like(others[:1]), torch.ones_like(others[:1])])
        stages = {"edge": _FromTheEdge(others=others.cpu())} | (_IF_QUICK if quick else _ON_ANY_PLATEAU)
        result.attack(model, stages, samples, threat, ctx, sink, blind)
        hidden = _where(partial(_hides_its_slope, model, threat, others), samples, blind & result.alive, untimed)
        if hidden.any():
            result.attack(model, _IF_HIDDEN, samples, threat, ctx, sink, hidden)
        if (left := hidden & result.alive).any():
            result.masked_gradients = True
            ctx.warn(_hidden_slopes(samples.take(left)))
    for broken in result.broken_without_gradients.values():  # those say nothing against the other images' gradients
        broken &= ~blind


def _hidden_slopes(images: Samples) -> Caveat:
    return Caveat(
        Code.MASKED_GRADIENTS,
        f"Gradients are masked near {plural(len(images), 'image')} that no attack broke, such as {images.ids[0]}: the "
        "scores change where the gradient says that they do not. Gradient-free search was added, but the true robust "
        "accuracy may be lower still. Give the model without the step that hides them, such as rounding.",
    )


def _where(test: Callable[[Tensor, Tensor, Context], Tensor], samples: Samples, among: Tensor, ctx: Context) -> Tensor:
    """Return a mask [N] of the images `among` these that pass a test."""
    places = among.nonzero()[:, 0]
    found = torch.zeros_like(among)
    for batch in samples.batches(ctx.batch_size, ctx.device, places):
        ctx.check()
        found[batch.places] = test(batch.x, batch.y, ctx.for_images(batch.ids)).cpu()
    return found


def _is_blind(model: Classifier, threat: LpBall, x: Tensor, y: Tensor, ctx: Context) -> Tensor:
    """Say where the gradient is next to nothing, or far too small for what a random change does."""
    logits, gradient = input_gradient(model, x, y, ctx)
    slope = dot(gradient, threat.direction(gradient))
    change = (log_odds(model.logits(_corner(x, threat, ctx)), y) - log_odds(logits, y)).abs() - tolerance(logits)
    is_negligible = slope * threat.diameter(x.shape[1:]) <= _NEGLIGIBLE * margin(logits, y).abs()
    return is_negligible | (change > _UNEXPLAINED * slope * threat.eps)


def _hides_its_slope(model: Classifier, threat: LpBall, others: Tensor, x: Tensor, y: Tensor, ctx: Context) -> Tensor:
    edge = _edge(model, x, y, threat, others, ctx)
    step = edge.outside - edge.inside
    before, gradient_before = input_gradient(model, edge.inside, y, ctx, margin)
    after, gradient_after = input_gradient(model, edge.outside, y, ctx, margin)
    explained = dot(gradient_before, step).abs() + dot(gradient_after, step).abs()
    return edge.is_found & ((margin(after, y) - margin(before, y)).abs() > _UNEXPLAINED * explained)


def _edge(model: Classifier, x: Tensor, y: Tensor, threat: LpBall, others: Tensor, ctx: Context) -> _Edge:
    """Bisect towards a corner of the ball if the scores differ there, and otherwise towards one of the `others`."""
    logits = model.logits(x)

    def change_to(scores: Tensor) -> Tensor:
        return (margin(scores, y) - margin(logits, y)).abs().nan_to_num(0, 0, 0)

    least = _CLEAR_CHANGE * tolerance(logits)
    corner = _corner(x, threat, ctx)
    rows = torch.cat([model.logits(part) for part in others.split(ctx.batch_size)])
    most_unlike = torch.stack([change_to(row.expand_as(logits)) for row in rows]).argmax(0)
    outside = torch.where(per_image(change_to(model.logits(corner)) > least), corner, others[most_unlike])
    whole = change_to(model.logits(outside))
    inside = x
    for _ in range(_BISECTIONS):
        ctx.check()
        middle = (inside + outside) / 2
        has_left = per_image(change_to(model.logits(middle)) > _EDGE_SHARE * whole)
        inside = torch.where(has_left, inside, middle)
        outside = torch.where(has_left, middle, outside)
    return _Edge(inside, outside, whole > least)


def _corner(x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    return threat.step(x, ctx.noise(torch.randn, x.shape, "corner"), threat.eps, around=x)
