"""Neuron values of any model. It records the operations that run, so it matters not how the model is written."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from faultlens.core.base.errors import UserError
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.outputs import logits_of
from faultlens.core.engine.speed.tuning import SAME_LAYERS, tuned_copy

_KINDS = {
    name: kind
    for kind, names in {
        "activation": "relu relu6 leaky_relu prelu elu selu celu gelu silu mish hardswish hardtanh hardsigmoid tanh "
        "sigmoid softplus",
        "pooling": "max_pool2d max_pool2d_with_indices avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d",
        "convolution": "conv2d",
        "dense": "linear",
        "normalisation": "batch_norm layer_norm group_norm instance_norm",
    }.items()
    for name in names.split()
}
_USUAL = ("activation", "pooling", "output")

Axes = dict[tuple[str, int], int | None]  # the batch axis of each operation, by its kind and its turn among those


@cache
def operation_name(func: Any) -> str:
    """Return `relu` for F.relu, torch.relu_, Tensor.relu and aten.relu.default alike."""
    return str(getattr(func, "__name__", "")).partition(".")[0].strip("_")


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    size: int  # of neurons


@dataclass(frozen=True)
class Trace:
    """The neurons of a batch of images, layer after layer."""

    values: Tensor  # [N, neurons]: a dense unit, or a channel's mean over positions or tokens
    sizes: tuple[int, ...]
    logits: Tensor  # [N, K]
    hidden: int  # the place of the last layer before the logits
    extremes: Tensor | None = None  # [N, layers, 2]: least and greatest of each layer's whole output

    @cached_property
    def layers(self) -> tuple[Tensor, ...]:
        return tuple(self.values.split(list(self.sizes), 1))

    @property
    def predictions(self) -> Tensor:
        return self.logits.argmax(1)

    def detach(self) -> "Trace":
        return replace(self, values=self.values.detach(), logits=self.logits.detach())


class Recorder:
    """Reads a model's neurons. By default: every activation's and pooling's output, the logits and the softmax.

    `patterns` choose other layers, by kind or by name with wildcards.
    """

    def __init__(
        self, model: Classifier, x: Tensor, patterns: Sequence[str] | None = None, *, extremes: bool = False
    ) -> None:
        self.original, self._extremes = model, extremes
        visible = model.in_torch()
        self._axes = _batch_axes(visible, x)
        with torch.no_grad(), _naming(visible.network) as path, _Recording(2, self._axes, None, False, path) as seen:
            classes = logits_of(visible.raw, x[[0, 0]], model.info.output).shape[1]
        final = model.info.output == "sigmoid" and bool(seen.layers)  # it stands in for the softmax
        inner = seen.layers[:-1] if final else seen.layers
        self.offered = [*inner, Layer("logits", "output", classes), Layer("softmax", "output", classes)]
        chosen = [any(p == one.kind or fnmatchcase(one.name, p) for p in patterns or _USUAL) for one in self.offered]
        if not any(chosen):
            names = ", ".join(layer.name for layer in self.offered[:12])
            raise UserError(f"No layer matches {', '.join(patterns or ())}. Give kinds, or names such as {names}.")
        self.layers = [layer for layer, taken in zip(self.offered, chosen, strict=True) if taken]
        self.weights = [weight for weight, taken in zip(seen.weights, chosen[:-2], strict=False) if taken]
        self._outputs, kinds = chosen[-2:], {layer.kind for layer in self.layers}
        # Folding batch norm keeps every activation and pooling as it is, so those are counted among themselves.
        self._kinds = set(_USUAL) if kinds <= set(_USUAL) else set(_KINDS.values())
        self._taken = [taken for layer, taken in zip(inner, chosen, strict=False) if layer.kind in self._kinds]
        self.model = tuned_copy(model, x, SAME_LAYERS) if kinds <= set(_USUAL) else visible

    @property
    def neurons(self) -> int:
        return sum(layer.size for layer in self.layers)

    def __call__(self, x: Tensor) -> Trace:
        """Return the trace of images [N, C, H, W]. Gradients flow through it."""
        with _Recording(len(x), self._axes, self._kinds, self._extremes) as seen:
            logits = logits_of(self.model.raw, x, self.model.info.output)
        outputs = [values for values, taken in zip((logits, logits.softmax(1)), self._outputs, strict=True) if taken]
        places = [place for place, taken in enumerate(self._taken) if taken]
        values = [seen.values[place] for place in places if place < len(seen.values)] + outputs
        sizes = tuple(part.shape[1] for part in values)
        if sizes != tuple(layer.size for layer in self.layers):
            raise UserError("The model runs other layers for other images, so it has no fixed set of neurons.")
        extremes = None
        if self._extremes:
            extremes = torch.stack(
                [seen.extremes[place] for place in places] + [_extremes(part) for part in outputs], 1
            )
        return Trace(torch.cat(values, 1), sizes, logits, max(0, len(places) - 1), extremes)


class _Shapes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.by_kind = defaultdict[str, list[torch.Size]](list)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if kind := _KINDS.get(operation_name(func)):
            self.by_kind[kind].append((result[0] if isinstance(result, tuple) else result).shape)
        return result


@torch.no_grad()
def _batch_axes(model: Classifier, x: Tensor) -> Axes:
    """Find the axis that grows with the batch. A transformer may put it second, and a table of positions has none."""
    shapes = []
    for count in (2, 3):
        with _Shapes() as seen:
            model.raw(x[[0] * count])
        shapes.append(seen.by_kind)
    return {
        (kind, number): next((axis for axis, (a, b) in enumerate(zip(two, three, strict=False)) if a != b), None)
        for kind in shapes[0]
        for number, (two, three) in enumerate(zip(shapes[0][kind], shapes[1][kind], strict=False))
    }


class _Recording(TorchFunctionMode):
    def __init__(
        self, count: int, axes: Axes, kinds: set[str] | None, extremes: bool, path: list[str] | None = None
    ) -> None:
        super().__init__()
        self._axes, self._calls = axes, Counter[str]()
        self._count, self._kinds, self._with_extremes, self._path = count, kinds, extremes, path
        self._features_last = False  # as after a dense layer; a convolution puts them second
        self._weight: Tensor | None = None
        self.values, self.extremes = list[Tensor](), list[Tensor]()
        self.layers, self.weights = list[Layer](), list[Tensor | None]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (kind := _KINDS.get(operation_name(func))) is None:
            return result
        output = result[0] if isinstance(result, tuple) else result
        if kind in ("dense", "convolution", "pooling"):
            self._features_last = kind == "dense"
            self._weight = args[1] if kind != "pooling" and len(args) > 1 else self._weight
        axis = self._axes.get((kind, self._calls[kind]), 0)
        self._calls[kind] += 1
        if axis is None or output.ndim < max(2, axis + 1) or output.shape[axis] % self._count:
            return result
        if self._kinds is None or kind in self._kinds:
            self._note(output.movedim(axis, 0) if axis else output, kind, operation_name(func))
        return result

    def _note(self, output: Tensor, kind: str, operation: str) -> None:
        # Reduced at once, because a later step may overwrite the output in place.
        if self._features_last or output.ndim == 2:
            values = output.reshape(self._count, -1, output.shape[-1]).mean(1)
        else:
            values = _channel_means(output)
            values = values if len(values) == self._count else values.view(self._count, -1, values.shape[1]).mean(1)
        self.values.append(values)
        if self._with_extremes:
            self.extremes.append(_extremes(output.detach().reshape(self._count, -1)))
        if self._path is not None:
            stem = name = f"{self._path[-1]}:{operation}".lstrip(":")
            while any(layer.name == name for layer in self.layers):
                name = f"{stem}#{int(name.partition('#')[2] or 1) + 1}"
            self.layers.append(Layer(name, kind, values.shape[1]))
            fits = self._weight is not None and len(self._weight) == values.shape[1]
            self.weights.append(self._weight.flatten(1).mean(1) if self._weight is not None and fits else None)


def _channel_means(maps: Tensor) -> Tensor:
    if maps.ndim == 4 and maps.is_contiguous(memory_format=torch.channels_last):
        # As a matrix product, which is several times faster in this layout than `mean`.
        rows = maps.permute(0, 2, 3, 1).flatten(1, 2)
        if not maps.requires_grad:
            return (rows.new_ones(len(rows), 1, rows.shape[1]) @ rows)[:, 0] / rows.shape[1]
    return maps.flatten(2).mean(2)


def _extremes(rows: Tensor) -> Tensor:
    return torch.stack([rows.amin(1), rows.amax(1)], 1).detach()


@contextmanager
def _naming(network: nn.Module) -> Iterator[list[str]]:
    """Keep a stack of the names of the modules that are running."""
    path, hooks = [""], []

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
