"""Interval bounds (Gowal et al.) on the values that a model computes in float32, its rounding included."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.engine.backends import backend_of
from faultlens.core.methods.proofs.claims import Claims
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.layers import Dense, Larger, Linear, Pick, Relu
from faultlens.core.methods.proofs.regions import Region

# For each layer that rounds, by its place: the most [B, size] by which it can miss the exact result of its inputs.
Roundings = dict[int, Tensor]


class Interval(NamedTuple):
    low: Tensor
    high: Tensor

    def within(self, other: "Interval") -> "Interval":
        return Interval(self.low.maximum(other.low), self.high.minimum(other.high))

    def magnitude(self) -> Tensor:
        return self.high.maximum(-self.low)

    def chord(self) -> Tensor:
        """Return the slope of a ReLU's chord over each range."""
        high = self.high.relu()
        return (high / (high + (-self.low).relu())).where(high > 0, 0)


class Intervals(NamedTuple):
    ranges: list[Interval]  # of every layer's values [B, size]
    roundings: Roundings


class _Ball(NamedTuple):
    """Values that each follow a pixel of their own, so that the next layer can take the dual norm of an L2 ball."""

    centre: Tensor
    squared_reach: Tensor
    rounding: Tensor  # in all layers so far


def intervals(
    graph: Graph, region: Region, tighten: Callable[[int, Interval, Roundings], Interval] | None = None
) -> Intervals:
    """Bound every layer's values. `tighten` may improve on what enters the ReLU at a place."""
    found = [Interval(region.centre + region.down, region.centre + region.up)]
    roundings: Roundings = {}
    balls = {}
    if region.radius is not None:
        squared = torch.full_like(region.centre[:1], region.radius**2)
        balls[0] = _Ball(region.centre, squared, torch.zeros_like(region.centre))
    for place, layer in enumerate(graph.layers[1:], start=1):
        inputs = [found[source] for source in layer.sources]
        low, high = inputs[0]
        rounding: Tensor | float = 0.0
        if not layer.is_exact:
            with torch.no_grad():
                rounding = roundings[place] = layer.rounding(*(one.magnitude() for one in inputs))
        if isinstance(layer, Linear):
            middle = layer.times((low + high) / 2, layer.weight) + layer.offset
            reach = layer.times((high - low) / 2, layer.weight.abs()) + rounding
            bounds = Interval(middle - reach, middle + reach)
            if ball := balls.get(layer.sources[0]):
                ball = _Ball(
                    layer.times(ball.centre, layer.weight) + layer.offset,
                    layer.times(ball.squared_reach, layer.weight.square()),
                    layer.times(ball.rounding, layer.weight.abs()) + rounding,
                )
                reach = ball.squared_reach.sqrt() + ball.rounding
                bounds = bounds.within(Interval(ball.centre - reach, ball.centre + reach))
                if isinstance(layer, Pick) and not layer.repeats:
                    balls[place] = ball
        elif isinstance(layer, Relu):
            if tighten:
                low, high = tighten(place, inputs[0], roundings)
            bounds = Interval(low.relu(), high.relu())
        elif isinstance(layer, Larger):
            bounds = Interval(low.maximum(inputs[1].low), high.maximum(inputs[1].high))
        else:
            bounds = Interval(low + inputs[1].low - rounding, high + inputs[1].high + rounding)
        found.append(bounds)
    return Intervals(found, roundings)


def interval_leads(graph: Graph, bounds: Intervals, claims: Claims) -> Tensor:
    """Return lower bounds [B, R] on how far each claim is met. It is folded into the last dense layer first."""
    folded = []
    place = len(graph.layers) - 1
    while isinstance(layer := graph.layers[place], Linear):
        folded.append((place, layer))
        (place,) = layer.sources
        if isinstance(layer, Dense):
            break
    low, high = bounds.ranges[place]

    def lowest(rows: Tensor) -> Tensor:
        offset = torch.zeros_like(rows[..., 0])
        for at, layer in folded:
            offset = offset + rows @ layer.offset
            if at in bounds.roundings:
                offset = offset - dot(rows.abs(), bounds.roundings[at])
            rows = layer.transposed(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
        return offset + dot(rows.clamp_min(0), low) + dot(rows.clamp_max(0), high)

    widest = max(layer.size for layer in graph.layers[place:])
    return claims.bounded(
        lowest, graph.layers[-1].size, max(1, backend_of(low.device).values_at_once // (len(low) * widest))
    )


def unstable_places(ranges: Interval) -> Tensor:
    """Return the places [B, k] not shown to keep one sign, NaN included. An image with fewer gets stable ones too."""
    unstable = ~((ranges.low >= 0) | (ranges.high <= 0))
    most = int(unstable.sum(1).max()) if unstable.numel() else 0
    return unstable.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :most]


def dot(rows: Tensor, vector: Tensor) -> Tensor:
    """Return the product [B, R] of each image's rows [B, R, n] with its vector [B, n]."""
    return (rows @ vector[..., None])[..., 0]
