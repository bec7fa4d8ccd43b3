"""Quick probes for a model whose figures would mislead: one without gradients, or one near chance."""

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, Rate
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.results.rare_classes import rare_classes

_PROBED_IMAGES = 16
_NEAR_CHANCE = 0.1  # of the way from guessing to always being right
NO_GRADIENTS = Caveat(
    Code.NO_GRADIENTS,
    "The model gives no usable gradients, as happens when it is quantised, rounds its input or detaches it. "
    "Gradient attacks do not apply to it: what the other searches leave unbroken is not shown to be robust. Give "
    "the model without that step.",
)


def has_gradients(model: Classifier, samples: Samples, ctx: Context) -> bool:
    """Say whether most of a few images have a gradient that is not zero."""
    if not model.capabilities.gradients:
        return False
    batches = samples.batches(ctx.batch_size, ctx.device, spread(samples))
    found = [input_gradient(model, batch.x, batch.y, ctx)[1].flatten(1).any(1) for batch in batches]
    return bool(torch.cat(found).float().mean() > 0.5)


def spread(samples: Samples) -> Tensor:
    """Return the places of a few images from all over. The first few may all be blank, or of one class."""
    return torch.linspace(0, len(samples) - 1, min(len(samples), _PROBED_IMAGES), dtype=torch.float64).long()


def near_chance(clean: Rate, samples: Samples) -> bool:
    """Say whether the model does little better than one that always gives the commonest class."""
    guess = int(samples.labels.bincount().max()) / len(samples)
    return guess < 1 and clean["count"] / clean["total"] < guess + _NEAR_CHANCE * (1 - guess)


def near_chance_by_class(correct: Tensor, samples: Samples) -> bool:
    """Likewise, from where it is `correct` [N]. With rare classes it goes by the balanced accuracy."""
    if not rare_classes(samples.labels.numpy()):
        return near_chance(samples.rate(correct), samples)
    sizes = samples.labels.bincount()
    recalls = (samples.labels.bincount(correct.double()) / sizes)[sizes > 0]
    guess = 1 / len(recalls)
    return float(recalls.mean()) < guess + _NEAR_CHANCE * (1 - guess)
