"""Linear bounds passed backwards through the whole graph (Zhang et al., CROWN), in float64."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from faultlens.core.engine.backends import backend_of
from faultlens.core.methods.proofs.claims import Claims
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.intervals import Interval, Roundings, dot, intervals, unstable_places
from faultlens.core.methods.proofs.layers import Linear, Pick, Relu
from faultlens.core.methods.proofs.regions import Region
from faultlens.core.methods.proofs.windows import Window, windows_behind

_FLOOR_STEPS = (0.5, 0.25)  # by which the lower slopes move, where the usual ones prove too little
_WINDOWS_SHRINK = 2  # a pass over windows holds more tensors at a time, so each is smaller


class _Lines(NamedTuple):
    """Each [B, size]. A ReLU lies above `floor` × z, and below (`floor` + `rise`) × z + `gap`."""

    floor: Tensor
    rise: Tensor
    gap: Tensor

    @staticmethod
    def within(ranges: Interval) -> "_Lines":
        """Return CROWN's, which leave the least area."""
        low = ranges.low.clamp_max(0)
        high = ranges.high.clamp_min(0)
        chord = ranges.chord()
        floor = (high > -low).to(chord.dtype)
        # The gap clears the ReLU at both ends, so the line is above it whatever the slope.
        return _Lines(floor, chord - floor, torch.maximum(-low * chord, high * (1 - chord)))

    def with_floor(self, floor: Tensor) -> "_Lines":
        """Any slope in 0 to 1 is under a ReLU."""
        return _Lines(floor, self.floor + self.rise - floor, self.gap)


class Crown:
    """Bounds on a graph. `check` is called often, and may raise to stop the work."""

    def __init__(self, graph: Graph, check: Callable[[], None]) -> None:
        self.graph = graph
        self.check = check
        sources = [layer.sources[0] for layer in graph.layers if isinstance(layer, Relu)]
        self.windows = {place: windows_behind(graph, place) for place in sources}

    def leads(self, region: Region, claims: Claims) -> Tensor:
        """Return lower bounds [B, R] on how far each claim is met in the region."""
        bounds = _Bounds(self, region)
        bounds.roundings = intervals(self.graph, region, bounds.tighten).roundings
        best = bounds.of_claims(claims)
        for step in _FLOOR_STEPS:
            if (best > 0).all() or not bounds.lines:
                break
            worst = best.argmin(1, keepdim=True)
            bounds.move_floors(Claims(*(part.gather(1, worst) for part in claims)), step)
            best = best.fmax(bounds.of_claims(claims))
        return best


class _Bounds:
    """The work on one region."""

    def __init__(self, crown: Crown, region: Region) -> None:
        self._graph = crown.graph
        self._check = crown.check
        self._windows = crown.windows
        self._region = region
        self.lines: dict[int, _Lines] = {}  # by the place of a layer of ReLUs
        self.roundings: Roundings = {}

    def of_claims(self, claims: Claims) -> Tensor:
        last = len(self._graph.layers) - 1
        return claims.bounded(partial(self.lowest, last), self._graph.layers[last].size, self.rows_at_once(last))

    @torch.enable_grad()
    def move_floors(self, claims: Claims, step: float) -> None:
        """Turn the floor of each ReLU that can switch the way that raises the bounds on these claims."""
        before = self.lines
        floors = {place: lines.floor.clone().requires_grad_() for place, lines in before.items()}
        self.lines = {place: before[place].with_floor(floor) for place, floor in floors.items()}
        gradients = torch.autograd.grad(self.of_claims(claims).sum(), list(floors.values()))
        for (place, lines), gradient in zip(before.items(), gradients, strict=True):
            moved = lines.floor + step * gradient.nan_to_num(0).sign() * (lines.gap > 0)
            self.lines[place] = lines.with_floor(moved.clamp(0, 1))

    def tighten(self, place: int, bounds: Interval, roundings: Roundings) -> Interval:
        """Improve the ranges that enter a layer of ReLUs."""
        self.roundings = roundings
        (source,) = self._graph.layers[place].sources
        low, high = bounds.low.clone(), bounds.high.clone()
        # First the end that may show a ReLU to be stable, since then the other is not needed.
        likely = torch.where(low + high > 0, 1, -1).to(low.dtype)
        for sides in () if self._is_first_linear_map(source) else (likely, -likely):
            index = unstable_places(Interval(low, high))
            if index.shape[1]:
                signs = sides.gather(1, index)
                found = self._lowest_of(source, index, signs)
                low.scatter_(1, index, low.gather(1, index).maximum(found.where(signs > 0, -torch.inf)))
                high.scatter_(1, index, high.gather(1, index).minimum(-found.where(signs < 0, -torch.inf)))
        self.lines[place] = _Lines.within(Interval(low, high))
        return Interval(low, high)

    def rows_at_once(self, place: int) -> int:
        if windows := self._windows.get(place):
            width = _WINDOWS_SHRINK * max(window.sites.shape[1] for window in windows)
        else:
            width = max(layer.size for layer in self._graph.layers[: place + 1])
        centre = self._region.centre
        return max(1, backend_of(centre.device).values_at_once // (len(centre) * width))

    def _is_first_linear_map(self, place: int) -> bool:
        """Say whether intervals are exact there already, as behind one convolution of the scaled pixels of a box."""
        before = self._graph.layers[1 : place + 1]
        others = [layer for layer in before if not (isinstance(layer, Pick) and layer.index is None)]
        return self._region.radius is None and len(others) == 1

    def _lowest_of(self, place: int, index: Tensor, signs: Tensor) -> Tensor:
        """Return lower bounds [B, R] on the values `index` [B, R] of a layer, each times its sign."""
        at_once = self.rows_at_once(place)
        found = []
        for part, sign in zip(index.split(at_once, 1), signs.split(at_once, 1), strict=True):
            if windows := self._windows[place]:
                positions, channels = windows[0].sites.shape
                rows = _single(part // positions, sign, channels)
                found.append(self._lowest_in_windows(windows, part % positions, rows))
            else:
                found.append(self.lowest(place, _single(part, sign, self._graph.layers[place].size)))
        return torch.cat(found, 1)

    def lowest(self, place: int, rows: Tensor) -> Tensor:
        """Return lower bounds [B, R] on combinations [B, R, size] of a layer's values."""
        self._check()
        batch = rows.shape[:2]
        offset = rows.new_zeros(batch)
        waiting = {place: rows}
        for at in range(place, 0, -1):
            if at not in waiting:
                continue
            rows = waiting.pop(at)
            layer = self._graph.layers[at]
            if at in self.roundings:
                offset -= dot(rows.abs(), self.roundings[at])
            if isinstance(layer, Linear):
                offset += rows @ layer.offset
                rows = layer.transposed(rows.flatten(0, 1)).unflatten(0, batch)
            elif isinstance(layer, Relu):
                floor, rise, gap = self.lines[at]
                negative = rows.clamp_max(0)
                offset += dot(negative, gap)
                rows = negative.mul_(rise[:, None]).addcmul_(rows, floor[:, None])
            for source in layer.sources[-2:]:  # a `Larger` is the sum of its last two
                waiting[source] = waiting[source] + rows if source in waiting else rows
        return offset + dot(waiting[0], self._region.centre) + self._region.lowest(waiting[0])

    def _lowest_in_windows(self, windows: list[Window], positions: Tensor, rows: Tensor) -> Tensor:
        """Do the same for rows [B, R, k] that each depend on a small part of the image, and touch only that."""
        self._check()
        offset = rows.new_zeros(positions.shape)
        for window in windows[:-1]:
            layer = self._graph.layers[window.place]
            if window.place in self.roundings:
                offset -= vecdot(rows.abs(), window.pick(self.roundings[window.place], positions))
            if isinstance(layer, Linear):
                offset += vecdot(rows, window.pick(layer.offset.expand(len(rows), -1), positions))
                if window.matrix is None:
                    rows = rows * window.pick(layer.weight.expand(len(rows), -1), positions)
                else:
                    rows = rows.mul_(window.pick(rows.new_ones(len(rows), layer.size), positions)) @ window.matrix
            else:
                floor, rise, gap = (window.pick(part, positions) for part in self.lines[window.place])
                negative = rows.clamp_max(0)
                offset += vecdot(negative, gap)
                rows = negative.mul_(rise).addcmul_(rows, floor)
        region = self._region
        ends = (windows[-1].pick(part, positions).flatten(0, 1) for part in (region.centre, region.down, region.up))
        centre, down, up = ends
        rows = rows.flatten(0, 1)
        least: Tensor = vecdot(rows, centre) + Region(centre, down, up, region.radius).lowest(rows[:, None])[:, 0]
        return offset + least.view_as(offset)


def _single(index: Tensor, signs: Tensor, size: int) -> Tensor:
    """Return rows [B, R, size] that are zero but for one sign each."""
    return signs.new_zeros(*index.shape, size).scatter_(2, index[..., None], signs[..., None])
