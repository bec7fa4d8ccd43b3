"""Interval bounds to train on: in float32, on the model's own weights and kernels.

They are the bounds of `proofs/intervals`, several times faster. No proof rests on them.
"""

from collections.abc import Callable
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate, map_arg

from faultlens.core.base import UserError
from faultlens.core.engine import Classifier
from faultlens.core.engine.outputs import score_tables

_aten = torch.ops.aten
_LAST = torch.channels_last
_SQUASHES = ("_softmax", "_log_softmax", "sigmoid")  # a proof is about the scores that go into a last one
_RESHAPES = (_aten.view.default, _aten._unsafe_view.default)
_KEEP_SCORES = (*_SQUASHES, "view", "_unsafe_view", "clone", "detach", "alias", "squeeze", "unsqueeze", "_to_copy")


class _Range:
    """The least and the greatest that each entry of a tensor can be."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low = low
        self.high = high


class _Recording(NamedTuple):
    operations: fx.GraphModule  # torch's basic ones. It holds the model's own weights, and so follows their training
    last_layer: fx.Node | None  # the dense layer that gives the scores
    scores: fx.Node


class IntervalPass:
    """Bounds a model that `proofs.agreement.checked_graph` accepts, as it runs in eval mode."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self._recordings: dict[torch.Size, _Recording] = {}  # each holds the size of its batch

    def worst_logits(self, x: Tensor, y: Tensor, eps: float) -> Tensor:
        """Return upper bounds [N, K] on each logit less the true class's, within L∞ `eps` of images [N, C, H, W]."""
        if x.shape not in self._recordings:
            self._recordings[x.shape] = _record(self.model, x)
        operations, last_layer, scores = self._recordings[x.shape]
        values: dict[fx.Node, Any] = {}
        for node in operations.graph.nodes:
            args: Any = map_arg(node.args, values.__getitem__)
            if node is last_layer:
                return _through_last_layer(y, *args[-2:], *args[:-2])
            if node.op == "placeholder":
                values[node] = _Range((x - eps).clamp_min_(0), (x + eps).clamp_max_(1))
            elif node.op == "get_attr":
                values[node] = _attribute(operations, node.target)
            elif node.op == "call_function":
                values[node] = _bounded(node, args, map_arg(node.kwargs, values.__getitem__))
        return _worst_of_scores(values[scores], y)


def _attribute(module: Any, path: str) -> Any:
    for name in path.split("."):
        module = getattr(module, name)
    return module


@torch.no_grad()
def _record(model: Classifier, x: Tensor) -> _Recording:
    from torch.fx.experimental.proxy_tensor import make_fx  # only here: every command loads this module

    def scores_of(images: Tensor) -> Tensor:
        table = score_tables([model.raw(images)], len(images))[0]
        column = model.info.output_column
        return table if column is None else table[:, column : column + 1]

    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        operations = make_fx(scores_of)(x.clone())
    scores: Any = operations.graph.output_node().args[0]
    source = scores
    while _name(source) in _KEEP_SCORES and len(source.users) == 1:
        source = source.args[0]
    is_dense = _name(source) in ("addmm", "mm") and not source.kwargs and len(source.users) == 1
    shape = scores.meta["val"].shape
    if is_dense and source.meta["val"].shape == shape and shape[1] > 1 and _only_rows_vary(source):
        return _Recording(operations, source, scores)
    return _Recording(operations, None, scores)


def _only_rows_vary(dense: fx.Node) -> bool:
    """Say whether the bias, if any, is one row, and neither it nor the weights depend on the image."""
    varying: set[Any] = set()
    for node in dense.graph.nodes:
        if node.op == "placeholder" or varying.intersection(node.all_input_nodes):
            varying.add(node)
    biases: Any = dense.args[:-2]
    return varying.intersection(dense.args) == {dense.args[-2]} and all(one.meta["val"].ndim == 1 for one in biases)


def _through_last_layer(y: Tensor, x: _Range, weight: Tensor, bias: Tensor | float = 0) -> Tensor:
    """Bound the differences of the logits as a layer of their own, which is far tighter than bounding each logit."""
    rows = weight.T - weight.T[y, None]
    logits = (x.high + x.low) / 2 @ weight + bias
    reach = (rows.abs() @ ((x.high - x.low) / 2)[..., None])[..., 0]
    worst: Tensor = logits - logits.gather(1, y[:, None]) + reach
    return worst


def _worst_of_scores(scores: _Range, y: Tensor) -> Tensor:
    low: Tensor = scores.low
    high: Tensor = scores.high
    if low.shape[1] == 1:  # it stands for two classes
        low, high = (torch.cat([torch.zeros_like(end), end], 1) for end in (low, high))
    return (high - low.gather(1, y[:, None])).scatter(1, y[:, None], 0)


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _bounded(node: fx.Node, args: Any, kwargs: Any) -> Any:
    """Run one operation, on ranges if it is given any."""
    operation: Any = _aten.reshape.default if node.target in _RESHAPES else node.target
    ranges: list[_Range] = []
    map_aggregate(args, lambda one: ranges.append(one) if isinstance(one, _Range) else None)
    if not ranges:
        return operation(*args, **kwargs)
    name = _name(node)
    if name in _SQUASHES:
        return args[0]
    if rule := _SIGNED.get(name.removesuffix("_")):
        found = rule(*args, **kwargs)
        return _Range(args[0].low.copy_(found.low), args[0].high.copy_(found.high)) if name.endswith("_") else found
    if not (operation is getitem or operation.is_view or name.removesuffix("_") in _RISING):
        raise UserError(f"Certified training cannot pass intervals through {name}, which the model uses.")
    if name == "max_pool2d_with_indices":
        operation = _max_pool
    return _Range(operation(*_ends(args, "low"), **kwargs), operation(*_ends(args, "high"), **kwargs))


def _max_pool(x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    pooled, indices = _aten.max_pool2d_with_indices(x, *settings)
    if pooled.requires_grad and pooled.is_contiguous(memory_format=_LAST):
        # A gradient in another layout makes the backward pass three times as long.
        pooled.register_hook(lambda gradient: gradient.contiguous(memory_format=_LAST))
    return pooled, indices


def _ends(args: Any, end: str) -> Any:
    return map_aggregate(args, lambda one: getattr(one, end) if isinstance(one, _Range) else one)


def _linear(x: _Range, on_sums: Callable[[Tensor], Tensor], on_widths: Callable[[Tensor], Tensor]) -> _Range:
    """The first map takes twice the middle of `x` and the second its width. Halving their weights saves a pass."""
    middle = on_sums(x.high + x.low)
    reach = on_widths(x.high - x.low)
    return _Range(middle - reach, middle + reach)


def _convolution(x: _Range, weight: Tensor, bias: Tensor | None, *settings: Any) -> _Range:
    half = weight / 2
    return _linear(
        x,
        lambda sums: _aten.convolution(sums, half, bias, *settings[:6]),
        lambda widths: _aten.convolution(widths, half.abs(), None, *settings[:6]),
    )


def _product(a: Any, b: Any) -> _Range:
    if isinstance(a, _Range):
        half = b / 2
        return _linear(a, lambda sums: sums @ half, lambda widths: widths @ half.abs())
    half = a / 2
    return _linear(b, lambda sums: half @ sums, lambda widths: half.abs() @ widths)


def _times(a: Any, b: Any) -> Any:
    x, factor = (b, a) if isinstance(b, _Range) else (a, b)
    if not isinstance(factor, Tensor) and factor == 1:
        return x
    if not isinstance(x, _Range):
        return x * factor
    half = factor / 2
    return _linear(x, lambda sums: sums * half, lambda widths: widths * abs(half))


def _add(a: Any, b: Any, alpha: float = 1) -> _Range:
    terms = (a, _times(b, alpha))
    return _Range(torch.add(*_ends(terms, "low")), torch.add(*_ends(terms, "high")))


def _batch_norm(x: _Range, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *settings: Any) -> _Range:
    factor = (variance + settings[-1]).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * factor
    per_channel = (-1, *[1] * (x.low.ndim - 2))
    found = _add(_times(x, factor.view(per_channel)), shift.view(per_channel))
    return _Range(*([end, None, None, None] for end in (found.low, found.high)))  # torch also gives statistics


# Operations that can turn a range round.
_SIGNED: dict[str, Callable[..., _Range]] = {
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
    "rsub": lambda a, b, alpha=1: _add(b, a, -alpha),
    "neg": lambda x: _times(x, -1),
    "mul": _times,
    "div": lambda x, divisor, rounding_mode=None: _times(x, 1 / divisor),
    "mm": _product,
    "bmm": _product,
    "addmm": lambda bias, a, b, beta=1, alpha=1: _add(_times(_product(a, b), alpha), bias, beta),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"), _batch_norm),
    **dict.fromkeys(("_native_batch_norm_legit_no_training", "_batch_norm_no_update"), _batch_norm),
}
# No output of these falls when an input rises, so each end goes through alone.
_RISING = frozenset(
    "relu max_pool2d_with_indices max_pool2d adaptive_max_pool2d amax avg_pool2d _adaptive_avg_pool2d sum mean "
    "constant_pad_nd reflection_pad2d replication_pad2d cat stack copy fill clone _to_copy flip roll repeat index "
    "index_select as_strided zeros_like ones_like full_like new_zeros new_ones new_full new_empty empty_like".split()
)
