"""DEEPSEC's measures of what hardening did to the answers on clean images."""

from typing import Any

import torch
from torch import Tensor

from faultlens.core.base.rates import rate
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples


def defence_metrics(before: Classifier, after: Classifier, samples: Samples, ctx: Context) -> dict[str, Any]:
    sums = torch.zeros(5, dtype=torch.float64)
    for batch in samples.batches(ctx.batch_size, ctx.device):
        ctx.check()
        sums += _sums(before.logits(batch.x).softmax(1), after.logits(batch.x).softmax(1), batch.y).cpu()
    rectified, sacrificed, both, moved, diverged = sums.tolist()
    return {
        "cav": (rectified - sacrificed) / len(samples),
        "crr": rate(round(rectified), len(samples)),
        "csr": rate(round(sacrificed), len(samples)),
        "ccv": moved / both if both else None,
        "cos": max(0.0, diverged / both) if both else None,
        "right_in_both": round(both),
    }


def _sums(p: Tensor, q: Tensor, y: Tensor) -> Tensor:
    was, now = ((values.argmax(1) == y) & values.isfinite().all(1) for values in (p, q))
    middle = ((p + q) / 2).clamp_min(1e-37)
    divergence = (torch.xlogy(p, p / middle) + torch.xlogy(q, q / middle)).sum(1) / 2
    moved = (p - q).gather(1, y[:, None])[:, 0].abs()
    columns = [~was & now, was & ~now, was & now, moved.where(was & now, 0), divergence.where(was & now, 0)]
    return torch.stack([column.float().sum() for column in columns])
