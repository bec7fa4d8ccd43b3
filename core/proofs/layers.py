"""The few kinds of layer that every network is rewritten in. Each takes and gives flat values [N, size]."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Layer:
    sources: tuple[int, ...]  # the places of earlier layers in the graph
    size: int

    @property
    def products(self) -> int:
        """About the multiplications for one image."""
        return self.size

    def to(self, device: torch.device) -> Self:
        tensors = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **tensors)  # type: ignore[arg-type]


class Pixels(Layer):
    """The image, which is the first layer of a graph."""


class Relu(Layer):
    """The only layer that is not linear."""


class Sum(Layer):
    """Adds its sources."""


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

    def times(self, x: Tensor, weight: Tensor) -> Tensor:
        return (x if self.index is None else x.index_select(1, self.index)) * weight

    def transposed(self, rows: Tensor) -> Tensor:
        scaled = rows * self.weight
        if self.index is None:
            return scaled
        return rows.new_zeros(len(rows), self.source_size).scatter_add_(1, self.index.expand_as(scaled), scaled)


class Dense(Linear):
    """Multiplies each run of inputs by `weight` [outputs, inputs]."""

    @property
    def products(self) -> int:
        return self.size * self.weight.shape[1]

    def times(self, x: Tensor, weight: Tensor) -> Tensor:
        return (x.reshape(-1, weight.shape[1]) @ weight.T).reshape(len(x), -1)

    def transposed(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self.weight)) @ self.weight).reshape(len(rows), -1)


@dataclass(frozen=True, kw_only=True)
class Convolution(Linear):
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
