"""CLEVER (Weng et al.): an estimate, not a certificate, of the smallest change that alters a prediction."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.context import Context

DUAL = {"l1": math.inf, "l2": 2.0, "linf": 1.0}


@dataclass(frozen=True, kw_only=True)
class Clever:
    batches: int = 20
    points: int = 32  # in each batch
    rivals: int = 3

    def score(self, model: Classifier, x: Tensor, norm: str, radius: float, ctx: Context) -> tuple[float, int]:
        """Return the score of one image [C, H, W], and how many of its fits fell back on the largest maximum."""
        logits = model.verdict(x[None])[0]
        top = logits.topk(min(self.rivals + 1, len(logits)))
        own, *rivals = top.indices.tolist()
        rng, found = np.random.default_rng(ctx.derive("clever", norm)), []
        total = self.batches * self.points
        for start in range(0, total, ctx.batch_size):
            ctx.check()
            offsets = np.stack([_in_ball(rng, x.numel(), norm) for _ in range(min(ctx.batch_size, total - start))])
            points = (
                (x + radius * torch.from_numpy(offsets).to(x.device).view(-1, *x.shape)).clamp(0, 1).requires_grad_()
            )
            z = model(points)  # one forward pass serves every rival
            slopes = [torch.autograd.grad((z[:, own] - z[:, j]).sum(), points, retain_graph=True)[0] for j in rivals]
            found.append(torch.stack([slope.flatten(1).norm(DUAL[norm], dim=1) for slope in slopes]))
        maxima = torch.cat(found, 1).view(len(rivals), self.batches, self.points).amax(2).cpu().double().numpy()
        ends = [upper_end(row) for row in maxima]
        steepest = [end or float(row.max()) for end, row in zip(ends, maxima, strict=True)]
        leads = (top.values[0] - top.values[1:]).tolist()
        scores = [lead / slope if slope > 0 else radius for lead, slope in zip(leads, steepest, strict=True)]
        return min(radius, *scores), ends.count(None)


def upper_end(maxima: NDArray[np.float64]) -> float | None:
    """Return the end point of the likeliest reverse Weibull distribution, or None where that cannot be trusted.

    For a given end point the scale has a closed form, which leaves two bounded searches in one dimension.
    """
    top, spread = maxima.max(), np.ptp(maxima)
    if not np.isfinite(top) or spread <= 1e-6 * top:
        return None

    def misfit(log_gap: float) -> float:
        logs = np.log(top + math.exp(log_gap) - maxima)
        shifted = logs - logs.max()

        def at(log_shape: float) -> float:
            shape = math.exp(log_shape)
            return float(np.log(np.exp(shape * shifted).mean()) - log_shape - shape * shifted.mean() + logs.mean())

        # Below a shape of 1 the likelihood has no maximum.
        return float(minimize_scalar(at, bounds=(0, 12), method="bounded", options={"xatol": 1e-3}).fun)

    with warnings.catch_warnings(action="ignore"):
        bounds = math.log(1e-6 * spread), math.log(2 * top)
        fit = minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": 1e-2})
    end = float(top + math.exp(fit.x))
    return end if fit.success and end <= 2 * top else None


def _in_ball(rng: np.random.Generator, size: int, norm: str) -> NDArray[np.float32]:
    """Return a uniform point of the unit ball."""
    if norm == "linf":
        return 2 * rng.random(size, dtype=np.float32) - 1
    if norm == "l2":
        point = rng.standard_normal(size, dtype=np.float32)
    else:
        point = np.copysign(rng.standard_exponential(size, dtype=np.float32), rng.random(size, dtype=np.float32) - 0.5)
    return point * np.float32(rng.random() ** (1 / size) / np.linalg.norm(point, 1 if norm == "l1" else 2))
