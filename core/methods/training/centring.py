"""Lets each layer learn as if its inputs had a mean of zero, without changing the model.

Pixels and ReLUs are never negative, so a plain step moves all weights of a unit the same way. Under an interval loss
that soon switches the unit off for good. Batch norm would prevent it, but we may not add layers.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from faultlens.core.engine.speed.narrow_conv import PooledConv


class Centring:
    """Run the model while `watching`, and the optimiser while `stepping`."""

    def __init__(self, model: nn.Module) -> None:
        self._layers = [layer for layer in model.modules() if _can_be_centred(layer)]
        self._means: dict[Any, Tensor] = {}  # of each layer's inputs, shaped like one unit's weights

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(self._note))
            yield

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Inside, a layer's bias and gradients are those of weight × (input − mean) + bias."""
        means = {layer: mean for layer, mean in self._means.items() if layer.bias.grad is not None}
        with torch.no_grad():
            for layer, mean in means.items():
                layer.weight.grad -= layer.bias.grad.view(-1, *[1] * mean.ndim) * mean
                layer.bias += (layer.weight * mean).flatten(1).sum(1)
            yield
            for layer, mean in means.items():
                layer.bias -= (layer.weight * mean).flatten(1).sum(1)

    def _note(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs:
            x = inputs[0].detach()
            is_dense = isinstance(layer, nn.Linear)
            self._means[layer] = x.reshape(-1, x.shape[-1]).mean(0) if is_dense else x.mean((0, 2, 3))[:, None, None]


def _can_be_centred(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Linear | nn.Conv2d | PooledConv) or getattr(layer, "groups", 1) != 1:
        return False
    return isinstance(layer.weight, nn.Parameter) and isinstance(layer.bias, nn.Parameter)
