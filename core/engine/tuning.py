"""A faster copy of a model for searching and training. Verdicts always come from the original."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from faultlens.core.engine.classifier import Classifier, clone
from faultlens.core.engine.context import Context
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.pooled_conv import PooledConv

Rewrite = Callable[[Classifier], None]


def _channels_last(model: Classifier) -> None:
    model.to(memory_format=torch.channels_last)


def _channels_last_if_safe(model: Classifier) -> None:
    # In this layout oneDNN crashes the process on the weight gradient of a narrow, strided 1x1 convolution.
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    if not any(c.kernel_size == (1, 1) and c.stride != (1, 1) and c.in_channels < 16 for c in convolutions):
        _channels_last(model)


def _pool_first(model: Classifier) -> None:
    """Swap each ReLU with the max pooling that follows it: the same result, from a quarter of the values."""
    for layers in [module for module in model.modules() if type(module) is nn.Sequential]:
        for first, second in pairwise(range(len(layers))):
            if type(layers[first]) is nn.ReLU and type(layers[second]) is nn.MaxPool2d:
                layers[first], layers[second] = layers[second], nn.ReLU(inplace=True)


def _join_first_pool(model: Classifier) -> None:
    for layers in [module for module in model.modules() if type(module) is nn.Sequential]:
        for first, second in pairwise(range(len(layers))):
            if PooledConv.replaces(layers[first], layers[second]):
                layers[first], layers[second] = PooledConv(cast(nn.Conv2d, layers[first])), nn.Identity()


def _fold_batch_norm(model: Classifier) -> None:
    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        from torch.fx.experimental.optimization import fuse

        model.network = fuse(model.network, inplace=True).eval().requires_grad_(False)


SAME_LAYERS = (_fold_batch_norm, _channels_last)  # for whatever reads neurons
SAME_WEIGHTS = (_pool_first, _join_first_pool, _channels_last_if_safe)  # for training
SAME_LOGITS = (_pool_first, _fold_batch_norm, _join_first_pool, _channels_last)


def tuned_copy(model: Classifier, x: Tensor, rewrites: Sequence[Rewrite] = SAME_LOGITS) -> Classifier:
    """Return a frozen copy of `model`, with those rewrites that leave its logits on the images `x` as they are."""
    x = x[:4]
    expected = model.verdict(x)
    if tuned := _checked(model, rewrites, x, expected):
        return tuned
    kept: list[Rewrite] = []
    for rewrite in rewrites:
        if better := _checked(model, [*kept, rewrite], x, expected):
            tuned, kept = better, [*kept, rewrite]
    return tuned or clone(model)


def _checked(model: Classifier, rewrites: Sequence[Rewrite], x: Tensor, expected: Tensor) -> Classifier | None:
    tuned = clone(model)
    try:
        for rewrite in rewrites:
            rewrite(tuned)
        logits, _ = input_gradient(tuned, x, torch.zeros(len(x), dtype=torch.long, device=x.device), Context())
    except Exception:  # such as `x.view(n, -1)`, which needs the plain layout, or a branch that cannot be traced
        return None
    return tuned if (logits - expected).abs().amax() <= 1e-4 * expected.abs().amax() else None
