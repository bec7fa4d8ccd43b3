"""A faster copy of a model for searching and training. Verdicts always come from the original."""

import torch
from torch import Tensor

from faultlens.core.engine.classifier import Classifier, clone
from faultlens.core.engine.context import Context
from faultlens.core.engine.losses import input_gradient


def tuned_copy(model: Classifier, x: Tensor) -> Classifier:
    """Return a frozen copy of `model`: channels-last if that gives the same logits on images `x`, else plain."""
    x = x[:4]
    try:
        tuned = clone(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        logits, _ = input_gradient(tuned, x, torch.zeros(len(x), dtype=torch.long, device=x.device), Context())
    except RuntimeError:  # most often `x.view(n, -1)`, which needs the plain layout
        return clone(model)
    expected = model.verdict(x)
    agrees = (logits - expected).abs().amax() <= 1e-4 * expected.abs().amax()
    return tuned if agrees else clone(model)
