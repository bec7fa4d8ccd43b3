"""A faster copy of a model for searching and training. Only the original judges."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx, nn

from faultlens.core.base import brief
from faultlens.core.base.errors import as_user_error
from faultlens.core.engine.classifier import Classifier, ExternalRuntime, clone
from faultlens.core.engine.copying import kept_apart
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed.fused_conv import fuse_convolutions
from faultlens.core.engine.speed.narrow_conv import NarrowConv, NarrowPooled, PooledConv

Rewrite = Callable[[Classifier], None]

_CHECKED_IMAGES = 4
_CHECK_NOISE = 0.01
_LOGIT_TOLERANCE = 1e-4
# Looser, since rounding may switch a ReLU. It catches a rewrite that drops a user's own backward pass.
_GRADIENT_TOLERANCE = 0.05
_MIN_SAFE_CHANNELS = 16
_COPIES: WeakKeyDictionary[Classifier, dict[object, Classifier]] = WeakKeyDictionary()


def _sequences(model: Classifier) -> list[nn.Sequential]:
    return [module for module in model.modules() if type(module) is nn.Sequential]


def _neighbours(model: Classifier) -> list[tuple[nn.Sequential, int, int]]:
    """Return the places of each two layers that run one after the other, with their sequence."""
    return [(layers, *places) for layers in _sequences(model) for places in pairwise(range(len(layers)))]


def _channels_last(model: Classifier) -> None:
    model.to(memory_format=torch.channels_last)


def _channels_last_if_safe(model: Classifier) -> None:
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    if not any(map(_crashes_in_channels_last, convolutions)):
        _channels_last(model)


def _crashes_in_channels_last(layer: nn.Conv2d) -> bool:
    """In that layout oneDNN crashes the process on the weight gradient of a narrow, strided 1x1 convolution."""
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < _MIN_SAFE_CHANNELS


def _pool_first(model: Classifier) -> None:
    """Swap each ReLU with the max pooling that follows it: the same result, from a quarter of the values."""
    for layers, first, second in _neighbours(model):
        if type(layers[first]) is nn.ReLU and type(layers[second]) is nn.MaxPool2d:
            layers[first] = layers[second]
            layers[second] = nn.ReLU(inplace=True)


def _join_first_pool(model: Classifier) -> None:
    for layers, first, second in _neighbours(model):
        if PooledConv.replaces(layers[first], layers[second]):
            layers[first] = PooledConv(cast(nn.Conv2d, layers[first]))
            layers[second] = nn.Identity()


def _flatten_first(model: Classifier) -> None:
    """Swap a ReLU with the flattening that follows it, whose gradient would reach it in another layout."""
    for layers, first, second in _neighbours(model):
        if type(layers[first]) is nn.ReLU and type(layers[second]) is nn.Flatten:
            layers[first] = layers[second]
            layers[second] = nn.ReLU()


class _FlattenPixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _flatten_by_pixel(model: Classifier) -> None:
    """Flatten maps in the order in which they lie in memory, and reorder the next dense layer's inputs to match."""
    for layers in _sequences(model):
        channels = 0
        flatten = None
        for place, layer in enumerate(layers):
            if isinstance(layer, nn.Conv2d):
                channels = layer.out_channels
            elif any(layer.children()):  # a block, which may change their number
                channels = 0
            elif type(layer) is nn.Flatten:
                flatten = place
            elif type(layer) is nn.Linear and channels and flatten is not None:
                layer.weight.data = layer.weight.unflatten(1, (channels, -1)).transpose(1, 2).flatten(1).contiguous()
                layers[flatten] = _FlattenPixels()
                break


def _shorten_narrow(model: Classifier) -> None:
    """Give each convolution with few input channels a faster backward pass."""
    for layers, first, second in _neighbours(model):
        if NarrowPooled.replaces(layers[first], layers[second]):
            layers[first] = NarrowPooled(cast(nn.Conv2d, layers[first]))
            layers[second] = nn.Identity()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, PooledConv):
            layer.freeze()
        elif isinstance(layer, nn.Conv2d) and NarrowConv.replaces(layer):
            model.set_submodule(name, NarrowConv(layer.weight, layer.bias, cast(tuple[int, ...], layer.padding)))


def _fold_batch_norm(model: Classifier) -> None:
    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        from torch.fx.experimental.optimization import fuse

        model.network = fuse(model.network, inplace=True).eval().requires_grad_(False)


def _fuse(model: Classifier) -> None:
    if isinstance(model.network, fx.GraphModule) and torch.backends.mkldnn.is_available():
        fuse_convolutions(model.network)


SAME_LAYERS = (_fold_batch_norm, _channels_last)  # for whatever reads neurons
SAME_WEIGHTS = (_pool_first, _flatten_first, _join_first_pool, _channels_last_if_safe)  # for training
SAME_LOGITS = (
    _pool_first,
    _flatten_by_pixel,
    _fold_batch_norm,
    _join_first_pool,
    _channels_last,
    _fuse,
    _shorten_narrow,
)


def tuned_copy(model: Classifier, x: Tensor, rewrites: Sequence[Rewrite] = SAME_LOGITS) -> Classifier:
    """Return a frozen copy of `model`, with those rewrites that leave its logits and gradients on `x` as they are.

    The copy is shared with later callers, unless it is for training or `model` is being trained.
    """
    if not model.capabilities.float_input:  # there is nothing to rewrite, and trying would cost queries
        return model
    if rewrites is SAME_WEIGHTS:
        return _rewritten(_trainable(model, x), x, rewrites)
    if any(weight.requires_grad for weight in model.parameters()):
        return _rewritten(model, x, rewrites)
    copies = _COPIES.setdefault(model, {})
    key = (tuple(rewrites), x.device, x.shape[1:], *(weight._version for weight in model.parameters()))
    if key not in copies:
        # A search on a rough surrogate would stop at failures that the model does not have.
        needs_own_answers = isinstance(model.network, ExternalRuntime) and model.network.is_rough
        if needs_own_answers and rewrites is not SAME_LAYERS:
            copies[key] = clone(model)
        else:
            copies[key] = _rewritten(model.in_torch(), x, rewrites)
        copies[key].is_for_searching = True
    return copies[key]


def _trainable(model: Classifier, x: Tensor) -> Classifier:
    """Return a copy in 32 bits, or refuse a model whose copy would train, or use, the weights of the original."""
    student = Classifier(clone(model.network).float(), model.info).to(model.device)
    student.is_for_searching = True
    problem = "The model is trained in 32 bits, and fails in those. Does its `forward` cast the images to 16?"
    with (
        as_user_error(lambda error: f"{problem} {brief(error)}") if model.input_type else nullcontext(),
        torch.no_grad(),
        kept_apart(student.network, model.network),
    ):
        student.raw(x[[0, 0]])
    return student


def _rewritten(model: Classifier, x: Tensor, rewrites: Sequence[Rewrite]) -> Classifier:
    # A little noise, because on a flat background pooling has ties, and a gradient may go either way.
    x = x[:_CHECKED_IMAGES]
    noise = torch.rand(x.shape, generator=Context().rng("tuning")).to(x.device)
    x = (x + _CHECK_NOISE * noise).clamp_(0, 1)
    expected = _behaviour(model, x)
    if tuned := _checked(model, rewrites, x, expected):
        return tuned
    kept: list[Rewrite] = []
    for rewrite in rewrites:
        if better := _checked(model, [*kept, rewrite], x, expected):
            tuned = better
            kept.append(rewrite)
    return tuned or clone(model)


def _behaviour(model: Classifier, x: Tensor) -> tuple[Tensor, Tensor]:
    return input_gradient(model, x, torch.zeros(len(x), dtype=torch.long, device=x.device), Context())


def _checked(
    model: Classifier, rewrites: Sequence[Rewrite], x: Tensor, expected: tuple[Tensor, Tensor]
) -> Classifier | None:
    tuned = clone(model)
    try:
        for rewrite in rewrites:
            rewrite(tuned)
        logits, gradient = _behaviour(tuned, x)
    except Exception:  # such as `x.view(n, -1)`, which needs the plain layout, or a branch that cannot be traced
        return None
    expected_logits, expected_gradient = expected
    same_logits = (logits - expected_logits).abs().amax() <= _LOGIT_TOLERANCE * expected_logits.abs().amax()
    same_gradient = (gradient - expected_gradient).norm() <= _GRADIENT_TOLERANCE * expected_gradient.norm()
    return tuned if same_logits & same_gradient else None
