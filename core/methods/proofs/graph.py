"""A network as a list of simple layers in float64, and the means to write one."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from faultlens.core.methods.proofs.layers import (
    ROUNDOFF,
    UNDERFLOW,
    Dense,
    Larger,
    Layer,
    Linear,
    Pick,
    Pixels,
    Relu,
    Sum,
)

_ROUNDINGS_TO_SCALE = 8  # batch norm takes most: it works out its factor and its shift first
_MAX_TO_MERGE = 1e6  # a larger factor or shift keeps a layer of its own, whose range shows whether it can overflow


@dataclass(frozen=True)
class Graph:
    """The first layer is the image, flattened, and the last the logits."""

    layers: tuple[Layer, ...]
    squash: str = ""  # what the model then does to them: softmax, log_softmax or sigmoid

    def to(self, device: torch.device) -> Self:
        return replace(self, layers=tuple(layer.to(device) for layer in self.layers))

    @property
    def values(self) -> int:
        """How many one image makes, in all layers."""
        return sum(layer.size for layer in self.layers)

    def digest(self) -> bytes:
        """Return what two graphs on the CPU share only if they are the same."""
        digest = hashlib.sha256(self.squash.encode())
        for layer in self.layers:
            digest.update(type(layer).__name__.encode())
            for value in vars(layer).values():
                digest.update(value.numpy().tobytes() if isinstance(value, Tensor) else repr(value).encode())
        return digest.digest()

    def logits(self, x: Tensor) -> Tensor:
        values = [x.flatten(1).double()]
        for layer in self.layers[1:]:
            inputs = [values[source] for source in layer.sources]
            if isinstance(layer, Linear):
                values.append(layer.times(inputs[0], layer.weight) + layer.offset)
            elif isinstance(layer, Relu):
                values.append(inputs[0].relu())
            else:
                values.append(inputs[-2] + inputs[-1])
        return values[-1]


@dataclass(frozen=True)
class Value:
    """A tensor that depends on the image: each entry is one output of a layer."""

    layer: int
    index: Tensor  # of the tensor's shape

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Value":
        return Value(self.layer, move(self.index))


Operand = Value | Tensor | float


class GraphBuilder:
    def __init__(self, shape: Sequence[int]) -> None:
        self.layers: list[Layer] = []
        self.image = self.add(Pixels(sources=(), size=torch.Size(shape).numel()), shape)

    def add(self, layer: Layer, shape: Sequence[int]) -> Value:
        self.layers.append(layer)
        return Value(len(self.layers) - 1, torch.arange(layer.size).view(tuple(shape)))

    def flat(self, x: Value) -> int:
        """Return the place of a layer whose outputs are just `x`, in its order."""
        return x.layer if self._is_whole(x.layer, x.index) else self.scaled(x).layer

    def scaled(self, x: Value, factor: Tensor | float = 1.0, shift: Tensor | float = 0.0) -> Value:
        """Return x × factor + shift, broadcast as torch does."""
        index, weight, offset = torch.broadcast_tensors(x.index, exact(factor), exact(shift))
        shape = index.shape
        index, weight, offset = index.flatten(), weight.flatten(), offset.flatten()
        source = x.layer
        inner = self.layers[source]
        weight_error, offset_error = _errors_of_scaling(weight.detach(), offset.detach())
        if isinstance(inner, Pick) and _is_moderate(inner):  # two in a row are one
            weight_error, offset_error = _errors_after(inner, index, weight.detach(), weight_error, offset_error)
            offset = offset + weight * inner.offset[index]
            weight = weight * inner.weight[index]
            index = index if inner.index is None else inner.index[index]
            (source,) = inner.sources
        taken = index[weight != 0]
        rounds = bool(weight_error.any() or offset_error.any())
        layer = Pick(
            sources=(source,),
            size=len(index),
            weight=weight,
            offset=offset,
            index=None if self._is_whole(source, index) else index,
            source_size=self.layers[source].size,
            repeats=bool(len(taken)) and int(taken.bincount().max()) > 1,
            weight_error=weight_error if rounds else None,
            offset_error=offset_error if rounds else None,
        )
        return self.add(layer, shape)

    def sum(self, a: Value, b: Operand, *, is_ours: bool = False) -> Value:
        if not isinstance(b, Value):
            return self.scaled(a, shift=b)
        first, second = torch.broadcast_tensors(a.index, b.index)
        sources = (self.flat(Value(a.layer, first)), self.flat(Value(b.layer, second)))
        return self.add(Sum(sources=sources, size=first.numel(), is_ours=is_ours), first.shape)

    def relu(self, x: Value) -> Value:
        return self.add(Relu(sources=(self.flat(x),), size=x.index.numel()), x.index.shape)

    def dense(self, x: Value, weight: Tensor, bias: Tensor | float = 0.0, terms: int | None = None) -> Value:
        """Multiply the last axis by `weight` [outputs, inputs]. The model may add up more `terms` than `inputs`."""
        shape = torch.Size((*x.index.shape[:-1], len(weight)))
        layer = Dense(
            sources=(self.flat(x),),
            size=shape.numel(),
            weight=exact(weight),
            offset=exact(bias).expand(shape).flatten(),
            terms=terms or weight.shape[1],
        )
        return self.add(layer, shape)

    def largest(self, x: Value) -> Value:
        """Return the maximum over the last axis, by a tournament of pairs."""
        made_by = self.layers[x.layer]
        if isinstance(made_by, Relu):  # the same to the bit, with fewer units to relax
            return self.relu(self.largest(Value(made_by.sources[0], x.index)))
        while (count := x.index.shape[-1]) > 1:
            half = (count + 1) // 2
            a = Value(x.layer, x.index[..., :half])
            b = Value(x.layer, x.index[..., -half:])
            excess = self.relu(self.sum(a, self.scaled(b, -1.0), is_ours=True))
            x = self.add(
                Larger(sources=(self.flat(a), self.flat(b), excess.layer), size=a.index.numel()), a.index.shape
            )
        return Value(x.layer, x.index[..., 0])

    def joined(self, parts: Sequence[Value | Tensor], arrange: Callable[[list[Tensor]], Tensor]) -> Value:
        """Return `arrange(parts)`, for a function that only moves entries, such as `torch.cat`."""
        blanks = [torch.zeros_like(part.index if isinstance(part, Value) else part, dtype=torch.long) for part in parts]
        constants = [blank if isinstance(part, Value) else part for part, blank in zip(parts, blanks, strict=True)]
        total: Operand = arrange([exact(constant) for constant in constants])
        for number, part in enumerate(parts):
            if isinstance(part, Value):
                marks = arrange([*blanks[:number], part.index + 1, *blanks[number + 1 :]])
                placed = self.scaled(Value(part.layer, (marks - 1).clamp_min(0)), marks > 0)
                total = self.sum(placed, total, is_ours=True)
        assert isinstance(total, Value)
        return total

    def finished(self, logits: Value, squash: str) -> Graph:
        """Return the graph of the layers that `logits` depends on."""
        last = self.flat(logits)
        needed = {0, last}
        for place in range(last, 0, -1):
            if place in needed:
                needed.update(self.layers[place].sources)
        new_places = {place: new for new, place in enumerate(sorted(needed))}
        kept = (self.layers[place] for place in new_places)
        layers = (replace(one, sources=tuple(new_places[place] for place in one.sources)) for one in kept)
        return Graph(tuple(layers), squash)

    def _is_whole(self, layer: int, index: Tensor) -> bool:
        return torch.equal(index.flatten(), torch.arange(self.layers[layer].size))


def _errors_of_scaling(weight: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """Return a `Pick`'s two errors. A value that is only moved or negated has none."""
    scales = (weight != 0) & ((weight.abs() != 1) | (offset != 0))
    share = _ROUNDINGS_TO_SCALE * ROUNDOFF
    weight_error = (share * weight.abs() + UNDERFLOW).where(scales, 0)
    return weight_error, (share * offset.abs() + UNDERFLOW).where(scales | (offset != 0), 0)


def _is_moderate(layer: Pick) -> bool:
    return bool(layer.weight.abs().max() <= _MAX_TO_MERGE and layer.offset.abs().max() <= _MAX_TO_MERGE)


def _errors_after(
    inner: Pick, index: Tensor, weight: Tensor, weight_error: Tensor, offset_error: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the two errors of a scaling of the outputs `index` of `inner`, in terms of the inputs of `inner`."""
    on_weight = weight_error * inner.weight.detach()[index].abs()
    on_offset = weight_error * inner.offset.detach()[index].abs() + offset_error
    if inner.weight_error is None or inner.offset_error is None:
        return on_weight, on_offset
    gain = weight.abs() + weight_error
    return on_weight + gain * inner.weight_error[index], on_offset + gain * inner.offset_error[index]


def exact(constant: Tensor | float) -> Tensor:
    """Return a copy in float64, which the model cannot change afterwards."""
    if isinstance(constant, Tensor):
        return constant.to(torch.float64, copy=True)
    return torch.tensor(constant, dtype=torch.float64)
