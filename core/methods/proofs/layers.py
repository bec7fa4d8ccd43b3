"""The few kinds of layer that every network is rewritten in. Each takes and gives flat values [N, size].

Each also bounds its own rounding in float32. A sum of n products is off by at most about n roundings of the sum of
their sizes, in whatever order it is added up.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDOFF = 2.0**-24  # the most that one operation loses, as a share of its result
UNDERFLOW = 2.0**-126  # and the most that it loses where the result is too small for float32
_SPARE_ROUNDINGS = 2  # for a bias, and a division


@dataclass(frozen=True, kw_only=True)
class Layer:
    sources: tuple[int, ...]  # the places of earlier layers in the graph
    size: int

    @property
    def products(self) -> int:
        """About the multiplications for one image."""
        return self.size

    @property
    def is_exact(self) -> bool:
        """Whether float32 computes it without rounding."""
        return True

    def rounding(self, *magnitudes: Tensor) -> Tensor:
        """Return the most [N, size] by which float32 can miss its result, for inputs of at most these sizes."""
        raise NotImplementedError

    def to(self, device: torch.device) -> Self:
        tensors = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **tensors)  # type: ignore[arg-type]


class Pixels(Layer):
    """The image, which is the first layer of a graph."""


class Relu(Layer):
    """The only layer that is not linear."""


@dataclass(frozen=True, kw_only=True)
class Sum(Layer):
    """Adds its sources."""

    is_ours: bool  # it only helps to write down a maximum or a join, and the model adds nothing

    @property
    def is_exact(self) -> bool:
        return self.is_ours

    def rounding(self, *magnitudes: Tensor) -> Tensor:
        total = magnitudes[0] + magnitudes[1]
        return ROUNDOFF * total + UNDERFLOW * total.sign()


class Larger(Layer):
    """max(a, b), from the sources a, b and relu(a − b). It is the sum of the last two; intervals use the first two."""


@dataclass(frozen=True, kw_only=True)
class Linear(Layer):
    """`times(x, weight) + offset`. Each output is a sum of inputs, each times one entry of `weight`."""

    weight: Tensor
    offset: Tensor  # [size]

    def times(self, x: Tensor, weight: Tensor) -> Tensor:
        """Apply the map with these weights in place of its own, such as their absolute values."""
        raise NotImplementedError

    def transposed(self, rows: Tensor) -> Tensor:
        """Turn coefficients of its outputs [N, size] into those of its inputs."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Pick(Linear):
    """Each output is one input, scaled: slicing, padding, batch norm and the like."""

    index: Tensor | None  # None takes all in their order
    source_size: int
    repeats: bool  # some input is taken twice
    # Float32 is off by at most |input| × the first + the second. Both are None if it only moves values.
    weight_error: Tensor | None
    offset_error: Tensor | None

    @property
    def is_exact(self) -> bool:
        return self.weight_error is None

    def rounding(self, *magnitudes: Tensor) -> Tensor:
        assert self.weight_error is not None and self.offset_error is not None
        return self.times(magnitudes[0], self.weight_error) + self.offset_error

    def times(self, x: Tensor, weight: Tensor) -> Tensor:
        return (x if self.index is None else x.index_select(1, self.index)) * weight

    def transposed(self, rows: Tensor) -> Tensor:
        scaled = rows * self.weight
        if self.index is None:
            return scaled
        return rows.new_zeros(len(rows), self.source_size).scatter_add_(1, self.index.expand_as(scaled), scaled)


@dataclass(frozen=True, kw_only=True)
class _Summing(Linear):
    terms: int  # the most products that the model adds up for one output

    @property
    def is_exact(self) -> bool:
        return False

    def rounding(self, *magnitudes: Tensor) -> Tensor:
        (inputs,) = magnitudes
        # A zero adds exactly, and most ReLUs give one.
        steps = (inputs != 0).sum(1, keepdim=True).clamp_max(self.terms).to(inputs.dtype) + _SPARE_ROUNDINGS
        total = self.times(inputs, self.weight.abs()) + self.offset.abs()
        return (steps * ROUNDOFF).expm1() * total + 2 * steps * UNDERFLOW * total.sign()


class Dense(_Summing):
    """Multiplies each run of inputs by `weight` [outputs, inputs]."""

    @property
    def products(self) -> int:
        return self.size * self.weight.shape[1]

    def times(self, x: Tensor, weight: Tensor) -> Tensor:
        return (x.reshape(-1, weight.shape[1]) @ weight.T).reshape(len(x), -1)

    def transposed(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self.weight)) @ self.weight).reshape(len(rows), -1)


@dataclass(frozen=True, kw_only=True)
class Convolution(_Summing):
    input_shape: tuple[int, ...]  # channels, height and width
    output_shape: tuple[int, ...]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int

    @property
    def products(self) -> int:
        return self.size * math.prod(self.weight.shape[1:])

    def times(self, x: Tensor, weight: Tensor) -> Tensor:
        images = x.reshape(-1, *self.input_shape)
        return F.conv2d(images, weight, None, self.stride, self.padding, self.dilation, self.groups).reshape(len(x), -1)

    def transposed(self, rows: Tensor) -> Tensor:
        # In float64 on a CPU this takes two thirds of the time of torch's own transposed convolution.
        kernels = self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)
        maps = rows.reshape(-1, *kernels.shape[:2], math.prod(self.output_shape[1:]))
        patches = (kernels.mT @ maps).flatten(1, 2)
        found = F.fold(patches, self.input_shape[1:], self.weight.shape[2:], self.dilation, self.padding, self.stride)
        return found.reshape(len(rows), -1)
