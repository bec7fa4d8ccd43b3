"""The operations of torch that can be bounded, each rewritten in simple layers. Arguments are in torch's own order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.methods.proofs.graph import GraphBuilder, Operand, Value, exact
from faultlens.core.methods.proofs.layers import Convolution

Sides = Sequence[int]


class Unbounded(Exception):
    """The model does something that cannot be bounded. The message names it, to follow "it uses"."""


def _add(build: GraphBuilder, a: Operand, b: Operand, alpha: float) -> Value:
    if not isinstance(b, Value):
        return build.sum(_varying(a), alpha * exact(b))
    return build.sum(b if alpha == 1 else build.scaled(b, alpha), a)


def _multiply(build: GraphBuilder, a: Operand, b: Operand) -> Value:
    if isinstance(b, Value):
        a, b = b, a
    return build.scaled(_varying(a), _constant(b, "mul"))


def _divide(build: GraphBuilder, a: Value, b: Operand, rounding: str | None = None) -> Value:
    if rounding is not None:
        raise Unbounded("div with rounding")
    return build.scaled(a, 1 / _constant(b, "div"))


def _matrix_product(build: GraphBuilder, a: Operand, b: Operand) -> Value:
    if isinstance(b, Value):
        return _swapped(build.dense(_swapped(b), _matrix(a)))
    return build.dense(_varying(a), _matrix(b).T)


def _matrix(factor: Operand) -> Tensor:
    matrix = _constant(factor, "matmul")
    if matrix.shape[:-2].numel() != 1:
        raise Unbounded("matmul with a stack of matrices")
    return matrix.reshape(matrix.shape[-2:])


def _add_product(build: GraphBuilder, bias: Operand, a: Operand, b: Operand, beta: float, alpha: float) -> Value:
    if isinstance(a, Value) and not isinstance(bias, Value):  # one sum, in which a large bias can swallow every term
        return build.dense(a, alpha * _matrix(b).T, beta * exact(bias))
    product = _matrix_product(build, a, b)
    return _add(build, product if alpha == 1 else build.scaled(product, alpha), bias, beta)


def _convolve(
    build: GraphBuilder,
    x: Value,
    kernels: Operand,
    bias: Operand | None,
    stride: Sides,
    padding: Sides,
    dilation: Sides,
    transposed: bool,
    _: Sides,
    groups: int,
    *__: bool,
) -> Value:
    weight = _constant(kernels, "convolution")
    if transposed or weight.ndim != 4:
        raise Unbounded("conv_transpose" if transposed else f"conv{weight.ndim - 2}d")
    stride, padding, dilation = _pair(stride), _pair(padding), _pair(dilation)
    spans = [step * (side - 1) + 1 for step, side in zip(dilation, weight.shape[2:], strict=True)]
    sides = [(x.index.shape[2 + axis] + 2 * padding[axis] - spans[axis]) // stride[axis] + 1 for axis in (0, 1)]
    shape = torch.Size((len(x.index), len(weight), *sides))
    layer = Convolution(
        sources=(build.flat(_varying(x)),),
        size=shape.numel(),
        weight=weight,
        offset=_constant(0.0 if bias is None else bias, "convolution").view(-1, 1, 1).expand(shape).flatten(),
        terms=weight[0].numel(),
        input_shape=tuple(x.index.shape[1:]),
        output_shape=tuple(shape[1:]),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )
    return build.add(layer, shape)


def _batch_norm(
    build: GraphBuilder, x: Value, weight: Any, bias: Any, mean: Any, var: Any, training: bool, _: float, eps: float
) -> Value:
    if training or mean is None:
        raise Unbounded("batch_norm or instance_norm with the statistics of its own input")

    def per_channel(values: Operand | None, absent: float = 0.0) -> Tensor:
        return _constant(absent if values is None else values, "batch_norm").view(-1, *[1] * (x.index.ndim - 2))

    factor = per_channel(weight, 1.0) / (per_channel(var) + eps).sqrt()
    # In two steps, since float32 rounds at the size of each shift, however well they cancel.
    return build.scaled(build.scaled(x, factor, -per_channel(mean) * factor), shift=per_channel(bias))


def _max_pool(
    build: GraphBuilder, x: Value, kernel: Sides, stride: Sides, padding: Sides, dilation: Sides, ceil: bool
) -> Value:
    kernel, stride, padding, dilation = _pair(kernel), _pair(stride or kernel), _pair(padding), _pair(dilation)
    sides = x.index.shape[-2:]
    counts = F.max_pool2d(torch.zeros(1, *sides), kernel, stride, padding, dilation, ceil).shape[1:]
    windows = []
    for axis in (0, 1):
        starts = torch.arange(counts[axis]) * stride[axis] - padding[axis]
        places = starts[:, None] + torch.arange(kernel[axis]) * dilation[axis]
        inside = (places >= 0) & (places < sides[axis])
        if not inside.any(1).all():
            raise Unbounded("max_pool2d with a window that is all padding")
        windows.append(places.where(inside, places.where(inside, -1).amax(1, keepdim=True)))  # a repeat changes nothing
    return _largest_in(build, x, *windows)


def _adaptive_max_pool(build: GraphBuilder, x: Value, size: Sides) -> Value:
    windows = []
    for side, count in zip(x.index.shape[-2:], size, strict=True):
        starts = torch.arange(count) * side // count
        ends = (torch.arange(1, count + 1) * side + count - 1) // count
        places = starts[:, None] + torch.arange(int((ends - starts).max()))
        windows.append(places.minimum(ends[:, None] - 1))
    return _largest_in(build, x, *windows)


def _largest_in(build: GraphBuilder, x: Value, rows: Tensor, columns: Tensor) -> Value:
    """Pool over windows, given as the rows [H, k] and the columns [W, k] that each covers."""
    return build.largest(x.moved(lambda index: index[..., rows[:, None, :, None], columns[None, :, None]].flatten(-2)))


def _average_pool(
    build: GraphBuilder, x: Value, kernel: Sides, stride: Sides, padding: Sides, ceil: bool, with_pad: bool, by: Any
) -> Value:
    if by is not None:
        raise Unbounded("avg_pool2d with divisor_override")
    kernel, stride, padding = _pair(kernel), _pair(stride or kernel), _pair(padding)
    return _each_axis(
        build, x, lambda eye, axis: F.avg_pool1d(eye, kernel[axis], stride[axis], padding[axis], ceil, with_pad)
    )


def _adaptive_average_pool(build: GraphBuilder, x: Value, size: Sides) -> Value:
    return _each_axis(build, x, lambda eye, axis: F.adaptive_avg_pool1d(eye, size[axis]))


def _each_axis(build: GraphBuilder, x: Value, pool: Callable[[Tensor, int], Tensor]) -> Value:
    """Average along the width and then the height, by the matrix that `pool` makes of an identity."""
    down, across = (pool(torch.eye(x.index.shape[axis - 2], dtype=torch.float64), axis).T for axis in (0, 1))
    window = int((down != 0).sum(1).max() * (across != 0).sum(1).max())  # which the model adds up in one go
    x = _swapped(build.dense(x, across, terms=window))
    return _swapped(build.dense(x, down))


def _reduced(x: Value, axes: Sides | None) -> Value:
    """Return `x` as rows, each of which holds what a reduction over `axes` makes one value of."""
    axes = list(axes or range(x.index.ndim))
    return x.moved(lambda index: index.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))


def _sum(build: GraphBuilder, x: Value, axes: Sides | None = None, *_: Any) -> Value:
    rows = _reduced(x, axes)
    return build.dense(rows, torch.ones(1, rows.index.shape[-1]))


def _mean(build: GraphBuilder, x: Value, axes: Sides | None = None, *_: Any) -> Value:
    total = _sum(build, x, axes)
    return build.scaled(total, total.index.numel() / x.index.numel())


def _pad(build: GraphBuilder, x: Value, sides: Sides, filling: float) -> Value:
    marks = F.pad(x.index + 1, list(sides))
    return build.scaled(Value(x.layer, (marks - 1).clamp_min(0)), marks > 0, exact(filling).where(marks == 0, 0))


def _copy(build: GraphBuilder, target: Value, source: Operand, *_: bool) -> Value:
    if isinstance(source, Value):
        return source.moved(lambda index: index.broadcast_to(target.index.shape))
    return build.scaled(target, 0.0, source)


def _swapped(x: Value) -> Value:
    return x.moved(lambda index: index.mT)


def _pair(sides: Sides) -> tuple[int, int]:
    return sides[0], sides[-1]


def _varying(operand: Operand) -> Value:
    if not isinstance(operand, Value):
        raise Unbounded("a layer whose weights depend on the image")
    return operand


def _constant(operand: Operand, operation: str) -> Tensor:
    if isinstance(operand, Value):
        raise Unbounded(f"{operation} with a factor that depends on the image")
    return exact(operand)


# Each gives the entries of its first result in their order; the tracer knows the shape.
REWRITES: dict[str, Callable[..., Value]] = {
    "add": _add,
    "sub": lambda build, a, b, alpha: _add(build, a, b, -alpha),
    "rsub": lambda build, a, b, alpha: _add(build, b, a, -alpha),
    "neg": lambda build, x: build.scaled(x, -1.0),
    "mul": _multiply,
    "div": _divide,
    "mm": _matrix_product,
    "bmm": _matrix_product,
    "addmm": _add_product,
    "convolution": _convolve,
    "_convolution": _convolve,  # in traced TorchScript
    "native_batch_norm": _batch_norm,
    "relu": lambda build, x: build.relu(x),
    "max_pool2d_with_indices": _max_pool,
    "adaptive_max_pool2d": _adaptive_max_pool,
    "amax": lambda build, x, axes, _: build.largest(_reduced(x, axes)),
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "sum": _sum,
    "mean": _mean,
    "constant_pad_nd": _pad,
    "cat": lambda build, parts, axis: build.joined(parts, lambda each: torch.cat(each, axis)),
    "stack": lambda build, parts, axis: build.joined(parts, lambda each: torch.stack(each, axis)),
    "copy": _copy,
    "fill": _copy,
    "clone": lambda build, x, *_: x,
    "_to_copy": lambda build, x, *_: x,
}
# These copy entries of their first argument, to places that the others fix.
MOVES = frozenset("flip roll repeat index index_select reflection_pad2d replication_pad2d".split())
