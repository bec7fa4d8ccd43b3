"""Watches the torch operations that a model runs, and reduces the output of each layer to its neurons."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from faultlens.core.engine.classifier import Classifier

_OPERATIONS = {
    "activation": "relu relu6 leaky_relu prelu elu selu celu gelu silu mish hardswish hardtanh hardsigmoid tanh "
    "sigmoid softplus",
    "pooling": "max_pool2d max_pool2d_with_indices avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d",
    "convolution": "conv2d",
    "dense": "linear",
    "normalisation": "batch_norm layer_norm group_norm instance_norm",
}
_KIND_OF = {name: kind for kind, names in _OPERATIONS.items() for name in names.split()}
LAYER_KINDS = frozenset(_OPERATIONS)

BatchAxes = dict[tuple[str, int], int | None]  # of each operation, by its kind and its turn among those


@cache
def operation_name(func: Any) -> str:
    """Return `relu` for F.relu, torch.relu_, Tensor.relu and aten.relu.default alike."""
    return str(getattr(func, "__name__", "")).partition(".")[0].strip("_")


class _OutputShapes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.by_kind = defaultdict[str, list[torch.Size]](list)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if kind := _KIND_OF.get(operation_name(func)):
            output = result[0] if isinstance(result, tuple) else result
            self.by_kind[kind].append(output.shape)
        return result


@torch.no_grad()
def batch_axes(model: Classifier, x: Tensor) -> BatchAxes:
    """Find the axis that grows with the batch. A transformer may put it second, and a table of positions has none."""
    with _OutputShapes() as for_two:
        model.raw(x[[0, 0]])
    with _OutputShapes() as for_three:
        model.raw(x[[0, 0, 0]])
    axes: BatchAxes = {}
    for kind, shapes in for_two.by_kind.items():
        for turn, (smaller, larger) in enumerate(zip(shapes, for_three.by_kind[kind], strict=False)):
            axes[kind, turn] = _first_difference(smaller, larger)
    return axes


def _first_difference(first: torch.Size, second: torch.Size) -> int | None:
    for axis, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return axis
    return None


class Recording(TorchFunctionMode):
    """Collects the neurons of the layers of these `kinds`, while a model runs on `count` images."""

    def __init__(self, count: int, axes: BatchAxes, kinds: Collection[str], *, extremes: bool = False) -> None:
        super().__init__()
        self.values: list[Tensor] = []  # [N, neurons] for each layer
        self.extremes: list[Tensor] = []  # [N, 2] for each layer, if asked for
        self._count = count
        self._axes = axes
        self._kinds = kinds
        self._with_extremes = extremes
        self._calls = Counter[str]()
        self._features_last = False  # as after a dense layer; a convolution puts them second
        self._latest_weight: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operation = operation_name(func)
        kind = _KIND_OF.get(operation)
        if kind is None:
            return result
        if kind in ("dense", "convolution", "pooling"):
            self._features_last = kind == "dense"
        if kind in ("dense", "convolution") and len(args) > 1:
            self._latest_weight = args[1]
        output = result[0] if isinstance(result, tuple) else result
        axis = self._axes.get((kind, self._calls[kind]), 0)
        self._calls[kind] += 1
        if axis is None or output.ndim < max(2, axis + 1) or output.shape[axis] % self._count:
            return result
        if kind in self._kinds:
            batch_first = output.movedim(axis, 0) if axis else output
            self._note(batch_first, kind, operation)
        return result

    def _note(self, output: Tensor, kind: str, operation: str) -> None:
        # Reduced at once, because a later step may overwrite the output in place.
        if self._features_last or output.ndim == 2:
            values = output.reshape(self._count, -1, output.shape[-1]).mean(1)
        else:
            values = _channel_means(output)
            if len(values) != self._count:  # the model has cut each image into several
                values = values.view(self._count, -1, values.shape[1]).mean(1)
        self.values.append(values)
        if self._with_extremes:
            self.extremes.append(extremes_of(output.detach().reshape(self._count, -1)))


class Survey(Recording):
    """A recording of every layer that also notes what each is. `path` comes from `module_path`."""

    def __init__(self, count: int, axes: BatchAxes, path: list[str]) -> None:
        super().__init__(count, axes, LAYER_KINDS)
        self.names: list[str] = []
        self.kinds: list[str] = []
        self.weights: list[Tensor | None] = []  # each neuron's mean incoming weight, where that is known
        self._path = path
        self._repeats = Counter[str]()

    def _note(self, output: Tensor, kind: str, operation: str) -> None:
        super()._note(output, kind, operation)
        name = f"{self._path[-1]}:{operation}".lstrip(":")
        self._repeats[name] += 1
        if self._repeats[name] > 1:
            name = f"{name}#{self._repeats[name]}"
        self.names.append(name)
        self.kinds.append(kind)
        weight = self._latest_weight
        if weight is not None and len(weight) == self.values[-1].shape[1]:
            self.weights.append(weight.flatten(1).mean(1))
        else:
            self.weights.append(None)


def _channel_means(maps: Tensor) -> Tensor:
    if maps.ndim == 4 and maps.is_contiguous(memory_format=torch.channels_last) and not maps.requires_grad:
        # As a matrix product, which is several times faster in this layout than `mean`.
        rows = maps.permute(0, 2, 3, 1).flatten(1, 2)
        sums = (rows.new_ones(len(rows), 1, rows.shape[1]) @ rows)[:, 0]
        return sums / rows.shape[1]
    return maps.flatten(2).mean(2)


def extremes_of(rows: Tensor) -> Tensor:
    """Return the least and the greatest [N, 2] of each row."""
    return torch.stack([rows.amin(1), rows.amax(1)], 1).detach()


@contextmanager
def module_path(network: nn.Module) -> Iterator[list[str]]:
    """Keep a stack of the names of the modules that are running."""
    path = [""]
    hooks = []

    def leave(*_: object) -> None:
        path.pop()

    for name, module in network.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            hooks.append(module.register_forward_pre_hook(lambda *_, name=name: path.append(name)))
            hooks.append(module.register_forward_hook(leave))
    try:
        yield path
    finally:
        for hook in hooks:
            hook.remove()
