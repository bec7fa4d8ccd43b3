"""DEEPSEC's measures of what hardening did to the predictions on clean images."""

from typing import Any

import torch
from torch import Tensor

from faultlens.core.base import rate
from faultlens.core.engine import Batch, Classifier, Context, Samples
from faultlens.core.engine.decision import predicted

_TINY = 1e-37


def defence_metrics(before: Classifier, after: Classifier, samples: Samples, ctx: Context) -> dict[str, Any]:
    sums = torch.zeros(5, dtype=torch.float64)
    for batch in samples.batches(ctx.batch_size, ctx.device):
        ctx.check()
        sums += _sums(_outcome(before, batch), _outcome(after, batch), batch.y).cpu()
    rectified, sacrificed, both, moved, diverged = sums.tolist()
    return {
        "cav": (rectified - sacrificed) / len(samples),
        "crr": rate(round(rectified), len(samples)),
        "csr": rate(round(sacrificed), len(samples)),
        "ccv": moved / both if both else None,
        "cos": max(0.0, diverged / both) if both else None,
        "right_in_both": round(both),
    }


def _sums(before: tuple[Tensor, Tensor], after: tuple[Tensor, Tensor], y: Tensor) -> Tensor:
    """Return a batch's share of the five sums."""
    p, was_right = before
    q, is_right = after
    both = was_right & is_right
    moved = (p - q).gather(1, y[:, None])[:, 0].abs()
    middle = ((p + q) / 2).clamp_min(_TINY)
    divergence = (torch.xlogy(p, p / middle) + torch.xlogy(q, q / middle)).sum(1) / 2  # Jensen-Shannon
    columns = [~was_right & is_right, was_right & ~is_right, both, moved.where(both, 0), divergence.where(both, 0)]
    return torch.stack([column.float().sum() for column in columns])


def _outcome(model: Classifier, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the probabilities [N, K], and where the model is correct [N]."""
    logits = model.logits(batch.x)
    probabilities = model.rule.probabilities(logits)
    return probabilities, (predicted(logits) == batch.y) & probabilities.isfinite().all(1)
