"""One stored case, looked at closely."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from faultlens.core.engine import Context
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.pixels import to_unit
from faultlens.core.methods.metrics.attack import attack_metrics
from faultlens.core.methods.metrics.ssim import window_size
from faultlens.core.studies.runner.subject import ModelSubject


def close_up(
    subject: ModelSubject, ctx: Context, image: NDArray[np.uint8], seed: NDArray[np.uint8], label: int
) -> dict[str, Any]:
    """Return probabilities [2, K] and saliency [2, H, W], before and after; the SSIM map; and the case's metrics."""
    model = subject.model
    x = to_unit(torch.from_numpy(np.stack([seed, image])).to(ctx.device))
    logits, gradient = input_gradient(model, x, model.predict(x).clamp_min(0), ctx)
    found = attack_metrics(model, x[1:], x[:1], torch.tensor([label], device=ctx.device))
    likeness = None
    if window := window_size(*image.shape[1:]):
        _, by_channel = structural_similarity(seed, image, data_range=255, channel_axis=0, win_size=window, full=True)
        likeness = by_channel.mean(0)
    return {
        "probabilities": model.rule.probabilities(logits).cpu().numpy(),
        "saliency": gradient.abs().amax(1).cpu().numpy(),
        "ssim_map": likeness,
        "metrics": {name: float(values) for name, values in found.items()},
    }
