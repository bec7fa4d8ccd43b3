"""Cuts a graph down to its unstable ReLUs, layer by layer. Within a small region all the others are linear."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.backends import backend_of
from faultlens.core.methods.proofs.claims import Claims
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.intervals import Interval, Roundings, dot, intervals, unstable_places
from faultlens.core.methods.proofs.layers import Linear, Relu
from faultlens.core.methods.proofs.reduced import Affine, Reduced
from faultlens.core.methods.proofs.regions import Region
from faultlens.core.methods.proofs.relaxation import Relaxation

_MAX_COEFFICIENTS = 1 << 25  # of one image's reduced network: 256 MB
_MAX_PRODUCTS_A_STEP = 1 << 31  # beyond that, a layer's ranges keep CROWN's slopes


class TooLoose(Exception):
    """So many ReLUs are unstable that bounds would take much memory, and prove nothing."""


class _Gate(NamedTuple):
    """What became of a layer of ReLUs."""

    passes: Tensor  # [B, size]: 1 where it is always on, and no unit
    kept: Tensor  # [B, k]: those that are units
    start: int  # the place of the first among all units


def reduce(
    graph: Graph, region: Region, claims: Claims, steps: int, check: Callable[[], None]
) -> tuple[Reduced, Affine]:
    """Return the reduced network, and in its terms how far each claim is met.

    Ranges come from CROWN, with its slopes optimised for `steps`, and are worked out in float64.
    """
    reducer = _Reducer(graph, region, steps, check)
    roundings = intervals(graph, region, reducer.tighten).roundings
    last = len(graph.layers) - 1
    parts = claims.rows(graph.layers[last].size, reducer.rows_at_once(last + 1))
    leads = Affine.joined([reducer.express(last, rows, roundings) for rows in parts])
    return reducer.network, leads._replace(offset=leads.offset - claims.least)


class _Reducer:
    def __init__(self, graph: Graph, region: Region, steps: int, check: Callable[[], None]) -> None:
        self.graph = graph
        self.steps = steps
        self.check = check
        self.gates: dict[int, _Gate] = {}
        count, pixels = region.centre.shape
        none = region.centre.new_zeros(count, 0)
        no_inputs = Affine(none.new_zeros(count, 0, pixels), none.new_zeros(count, 0, 0), none, none)
        self.network = Reduced(region, no_inputs, Interval(none, none), (0,))

    def rows_at_once(self, place: int) -> int:
        """Return how many rows may go through the layers before a place together."""
        centre = self.network.region.centre
        widest = max(layer.size for layer in self.graph.layers[:place])
        return max(1, backend_of(centre.device).values_at_once // (len(centre) * widest))

    def tighten(self, place: int, bounds: Interval, roundings: Roundings) -> Interval:
        """Improve the ranges that enter a layer of ReLUs, and make units of those that are still unstable."""
        (source,) = self.graph.layers[place].sources
        low, high = bounds.low.clone(), bounds.high.clone()
        at_once = self.rows_at_once(place)
        start = self.network.edges[-1]
        doubtful = unstable_places(bounds)
        rough = self.network.rough() if self.steps and self._is_worth_optimising(doubtful.shape[1]) else None
        kept = [doubtful[:, :0]]
        parts = []
        for first in range(0, doubtful.shape[1], at_once):
            self.check()
            index = doubtful[:, first : first + at_once]
            single = low.new_zeros(*index.shape, low.shape[1]).scatter_(2, index[..., None], 1.0)
            rows = self.express(source, single, roundings)
            for search in (None, rough) if rough else (None,):
                ranges = self._ranges(rows, search).within(Interval(low.gather(1, index), high.gather(1, index)))
                low.scatter_(1, index, ranges.low)
                high.scatter_(1, index, ranges.high)
                still = unstable_places(ranges)
                if still.shape != index.shape:
                    index = index.gather(1, still)
                    rows = rows.rows(still)
            kept.append(index)
            parts.append(rows)
            units = start + sum(one.shape[1] for one in kept)
            if units * (units + rows.pixels.shape[2]) > _MAX_COEFFICIENTS:
                raise TooLoose
        index = torch.cat(kept, 1)
        self.gates[place] = _Gate((low >= 0).to(low.dtype).scatter_(1, index, 0.0), index, start)
        if index.shape[1]:
            self._add_stage(parts, Interval(low.gather(1, index), high.gather(1, index)))
        return Interval(low, high)

    def express(self, place: int, rows: Tensor, roundings: Roundings) -> Affine:
        """Write combinations [B, R, size] of a layer's values in terms of the pixels and the units."""
        batch = rows.shape[:2]
        centre = self.network.region.centre
        units = rows.new_zeros(*batch, self.network.edges[-1])
        offset = rows.new_zeros(batch)
        rounding = rows.new_zeros(batch)
        waiting = {place: rows}
        for at in range(place, 0, -1):
            if at not in waiting:
                continue
            rows = waiting.pop(at)
            layer = self.graph.layers[at]
            if at in roundings:
                rounding += dot(rows.abs(), roundings[at])
            if isinstance(layer, Linear):
                offset += rows @ layer.offset
                rows = layer.transposed(rows.flatten(0, 1)).unflatten(0, batch)
            elif isinstance(layer, Relu):
                passes, kept, start = self.gates[at]
                units[..., start : start + kept.shape[1]] = rows.gather(2, kept[:, None].expand(*batch, -1))
                rows = rows * passes[:, None]
            for source in layer.sources[-2:]:  # a `Larger` is the sum of its last two
                waiting[source] = waiting[source] + rows if source in waiting else rows
        return Affine(waiting[0], units, offset + dot(waiting[0], centre), rounding)

    def _is_worth_optimising(self, rows: int) -> bool:
        _, units, pixels = self.network.inputs.pixels.shape
        return 0 < rows * units * (units + pixels) <= _MAX_PRODUCTS_A_STEP

    def _ranges(self, rows: Affine, rough: Reduced | None) -> Interval:
        """Bound rows from both sides. With `rough`, slopes are optimised on that first."""
        if not rows.offset.numel():
            return Interval(rows.offset, rows.offset)
        region = self.network.region
        if not self.network.edges[-1] and region.radius is None:
            least = region.lowest(rows.pixels) - rows.rounding
            return Interval(rows.offset + least, rows.offset - least)
        both = Affine.joined([rows, rows.negated()])
        choices = None
        if rough:
            search = Relaxation(rough)
            _, choices = search.optimised(both.map(Tensor.float), search.usual_choices(), self.steps, self.check)
        low, negated_high = Relaxation(self.network).bound(both, choices).chunk(2, 1)
        return Interval(low, -negated_high)

    def _add_stage(self, parts: list[Affine], ranges: Interval) -> None:
        old = self.network
        added = ranges.low.shape[1]
        inputs = Affine.joined([old.inputs, *parts])
        self.network = Reduced(
            old.region,
            inputs._replace(units=F.pad(inputs.units, (0, added))),
            Interval(*(torch.cat(ends, 1) for ends in zip(old.ranges, ranges, strict=True))),
            (*old.edges, old.edges[-1] + added),
        )
