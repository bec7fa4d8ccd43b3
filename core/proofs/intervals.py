"""Interval bounds (Gowal et al.). They are differentiable, so a model can be trained on them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.proofs.graph import Graph
from faultlens.core.proofs.layers import Dense, Larger, Linear, Pick, Relu
from faultlens.core.proofs.regions import Region


class Interval(NamedTuple):
    low: Tensor
    high: Tensor

    def within(self, other: "Interval") -> "Interval":
        return Interval(self.low.maximum(other.low), self.high.minimum(other.high))


class _Ball(NamedTuple):
    """Values that each follow a pixel of their own, so that the next layer can take the dual norm of an L2 ball."""

    centre: Tensor
    squared_reach: Tensor


def intervals(
    graph: Graph, region: Region, tighten: Callable[[int, Interval], Interval] | None = None
) -> list[Interval]:
    """Bound every layer's values [B, size]. `tighten` may improve on what enters the ReLU at a place."""
    found = [Interval(region.centre + region.down, region.centre + region.up)]
    balls = {}
    if region.radius is not None:
        balls[0] = _Ball(region.centre, torch.full_like(region.centre[:1], region.radius**2))
    for place, layer in enumerate(graph.layers[1:], start=1):
        inputs = [found[source] for source in layer.sources]
        low, high = inputs[0]
        if isinstance(layer, Linear):
            middle = layer.times((low + high) / 2, layer.weight) + layer.offset
            reach = layer.times((high - low) / 2, layer.weight.abs())
            bounds = Interval(middle - reach, middle + reach)
            if ball := balls.get(layer.sources[0]):
                centre = layer.times(ball.centre, layer.weight) + layer.offset
                squared = layer.times(ball.squared_reach, layer.weight.square())
                reach = squared.clamp_min(torch.finfo(squared.dtype).tiny).sqrt()
                bounds = bounds.within(Interval(centre - reach, centre + reach))
                if isinstance(layer, Pick) and not layer.repeats:
                    balls[place] = _Ball(centre, squared)
        elif isinstance(layer, Relu):
            if tighten:
                low, high = tighten(place, inputs[0])
            bounds = Interval(low.relu(), high.relu())
        elif isinstance(layer, Larger):
            bounds = Interval(low.maximum(inputs[1].low), high.maximum(inputs[1].high))
        else:
            bounds = Interval(low + inputs[1].low, high + inputs[1].high)
        found.append(bounds)
    return found


def lead_rows(labels: Tensor, classes: int) -> Tensor:
    """Return the rows [B, K − 1, K] that give the lead of each true class over each rival."""
    own = labels[:, None]
    others = torch.arange(classes - 1, device=labels.device)
    rivals = others + (others >= own)
    each = torch.arange(classes, device=labels.device)
    return (each == own[..., None]).double() - (each == rivals[..., None]).double()


def interval_leads(graph: Graph, bounds: list[Interval], labels: Tensor) -> Tensor:
    """Return lower bounds [B, K − 1] on those leads. The difference is folded into the last dense layer first."""
    place = len(graph.layers) - 1
    rows = lead_rows(labels, graph.layers[place].size)
    offset = torch.zeros_like(rows[..., 0])
    while isinstance(layer := graph.layers[place], Linear):
        offset = offset + rows @ layer.offset
        rows = layer.transposed(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
        (place,) = layer.sources
        if isinstance(layer, Dense):
            break
    low, high = bounds[place]
    return offset + (rows.clamp_min(0) @ low[..., None] + rows.clamp_max(0) @ high[..., None])[..., 0]


def unstable_places(ranges: Interval) -> Tensor:
    """Return the places [B, k] not shown to keep one sign, NaN included. An image with fewer gets stable ones too."""
    unstable = ~((ranges.low >= 0) | (ranges.high <= 0))
    most = int(unstable.sum(1).max()) if unstable.numel() else 0
    return unstable.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :most]
