"""Keeps what a model's batch-norm statistics know, through a training on few images.

In training, a batch-norm layer takes its statistics from the batch, and soon forgets its own. A few hundred images then
replace what came from many more, and accuracy falls before any weight has moved. Freezing the layers prevents that, but
makes adversarial training collapse. So the layers are rewritten to compute the same from the statistics of the batches
to come, and are rewritten back afterwards.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from faultlens.core.engine import Classifier


class Statistics(NamedTuple):
    mean: Tensor  # [channels]
    variance: Tensor


LayerStatistics = dict[_BatchNorm, Statistics]


def stored_statistics(model: Classifier) -> LayerStatistics:
    """Return those of each layer that can be rewritten: it has a scale and a shift, and keeps statistics."""
    return {
        layer: Statistics(layer.running_mean.clone(), layer.running_var.clone())
        for layer in model.modules()
        if isinstance(layer, _BatchNorm)
        and layer.affine
        and layer.running_mean is not None
        and layer.running_var is not None
    }


def measured_statistics(model: Classifier, layers: Iterable[_BatchNorm], batches: Iterable[Tensor]) -> LayerStatistics:
    """Return the statistics of what reaches each layer, as a mean over the batches [N, C, H, W]."""
    seen: dict[_BatchNorm, list[Tensor]] = {layer: [] for layer in layers}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        assert isinstance(layer, _BatchNorm)
        values = inputs[0]
        if values.numel() > values.shape[1]:  # one value alone has no variance
            seen[layer].append(torch.stack(torch.var_mean(values, [0, *range(2, values.dim())])))

    for x in batches:  # hooked anew for each, since making a batch may run the model too
        hooks = [layer.register_forward_pre_hook(note) for layer in seen]
        model.logits(x)
        for hook in hooks:
            hook.remove()
    means = {layer: torch.stack(found).mean(0) for layer, found in seen.items() if found}
    return {layer: Statistics(mean, variance) for layer, (variance, mean) in means.items()}


@torch.no_grad()
def rewrite_with(statistics: LayerStatistics) -> None:
    """Give the layers these statistics, and the scale and shift with which they still compute the same."""
    for layer, (mean, variance) in statistics.items():
        assert layer.running_mean is not None and layer.running_var is not None
        slope = layer.weight / (layer.running_var + layer.eps).sqrt()
        layer.bias.add_(slope * (mean - layer.running_mean))
        layer.weight.copy_(slope * (variance + layer.eps).sqrt())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)
