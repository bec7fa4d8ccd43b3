"""Adapts a model to new images: its batch norm to all of them, and its weights to those that have a label."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from faultlens.core.engine import Classifier, Context, Samples, register
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.kinds.trainer import Trained, TrainingData
from faultlens.core.engine.samples import by_image_size
from faultlens.core.methods.training.batch_norm import LayerStatistics, Statistics, stored_statistics
from faultlens.core.methods.training.loop import Recipe, fit
from faultlens.core.methods.training.recipes import PASSES_PER_STEP, RecipeTrainer

_USUAL = Recipe(epochs=10, batch=32, optimiser="adam", rate=3e-4, peak=0.3)
_FOR_STATISTICS = (2000, 400)  # the most thumbnails, and photographs
_AT_ONCE = (250, 16)  # fixed, since each batch sees the statistics of those before it
_MAX_STEPS = 500


@register
class Adapt(RecipeTrainer):
    """Refit batch norm to the images of a monitor's run, and fine-tune on those of them that were labelled."""

    name = "adapt"
    title = "Adapting to new images"
    paper = "Schneider et al., Improving robustness against common corruptions by covariate shift adaptation"
    result_title = "Adapted"
    takes_budget = False
    takes_new_images = True

    def passes(self, data: TrainingData) -> float:
        images = _with_old(data, Context())
        refitting = by_image_size(_FOR_STATISTICS, data.images.shape)
        return refitting + PASSES_PER_STEP * len(images) * self._recipe(data, images).epochs

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        adapted = clone(model)
        layers = early_layers(adapted)
        new = data.new.unlabelled if data.new else data.images
        if layers:
            old = data.new.old if data.new else None
            refit(adapted, layers, new, old, ctx.phase(0, 0.2, "Refitting batch norm").within(None))
        if len(data.images):
            images = _with_old(data, ctx)
            adapted = fit(adapted, images, self._recipe(data, images), ctx.phase(0.2, 1, "Fine-tuning"))
        refitted_on = min(len(new), by_image_size(_FOR_STATISTICS, new.shape)) if layers else 0
        return Trained(adapted, {"refitted_layers": len(layers), "refitted_on": refitted_on})

    def _recipe(self, data: TrainingData, images: Samples) -> Recipe:
        epochs = max(1, min(_USUAL.epochs, _MAX_STEPS * _USUAL.batch // max(1, len(images))))
        return replace(self.recipe(replace(_USUAL, epochs=epochs), data), keeps_statistics=True)


def early_layers(model: Classifier) -> list[_BatchNorm]:
    """Return the first half of the batch-norm layers. The later ones would take a new mix of classes for a fault."""
    layers = list(stored_statistics(model))
    return layers[: (len(layers) + 1) // 2]


def refit(model: Classifier, layers: list[_BatchNorm], new: Samples, old: Samples | None, ctx: Context) -> None:
    """Set each layer's statistics so that it turns the new images into what it made of the old ones.

    Stored statistics come from augmented images, so even the old images do not have them. Carrying that difference
    over keeps the model as it is where nothing has changed.
    """
    stored = {layer: one for layer, one in stored_statistics(model).items() if layer in layers}
    of_old = stored if old is None else stored | _measure(model, layers, old, ctx.phase(0, 0.5), lambda *_: None)

    def follow(layer: _BatchNorm, now: Statistics) -> None:
        assert layer.running_mean is not None and layer.running_var is not None
        growth = (now.variance + layer.eps) / (of_old[layer].variance + layer.eps)
        layer.running_mean.copy_(now.mean - (of_old[layer].mean - stored[layer].mean) * growth.sqrt())
        layer.running_var.copy_(((stored[layer].variance + layer.eps) * growth - layer.eps).clamp_min(0))

    _measure(model, layers, new, ctx.phase(0.5, 1), follow)


def _measure(
    model: Classifier,
    layers: list[_BatchNorm],
    images: Samples,
    ctx: Context,
    tell: Callable[[_BatchNorm, Statistics], None],
) -> LayerStatistics:
    """Return the statistics of what reaches each layer. `tell` hears them so far, just before the layer computes."""
    sums: dict[_BatchNorm, Tensor] = {}
    found: LayerStatistics = {}

    def note(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        assert isinstance(layer, _BatchNorm)
        values = inputs[0].float().transpose(0, 1).flatten(1)
        variance, mean = (one.cpu().double() for one in torch.var_mean(values, 1, correction=0))
        batch = values.shape[1] * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        sums[layer] = sums[layer] + batch if layer in sums else batch
        mean, square = sums[layer][1:] / sums[layer][0]
        found[layer] = Statistics(mean.to(values), (square - mean**2).clamp_min(0).to(values))
        tell(layer, found[layer])

    order = torch.randperm(len(images), generator=ctx.rng("statistics"))[: by_image_size(_FOR_STATISTICS, images.shape)]
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        for number, batch in enumerate(images.batches(by_image_size(_AT_ONCE, images.shape), ctx.device, order)):
            ctx.check()
            model.logits(batch.x)
            ctx.progress(number * len(batch.y), len(order))
    return found


def _with_old(data: TrainingData, ctx: Context) -> Samples:
    """Return the labelled new images, and as many old ones, so that a class that they lack is not forgotten."""
    if data.new is None or data.new.old is None or not len(data.images):
        return data.images
    return data.images + data.new.old.split(len(data.images), ctx.rng("old images"))[0]
