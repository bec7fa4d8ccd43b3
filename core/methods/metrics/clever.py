"""CLEVER (Weng et al.): an estimate, not a certificate, of the smallest change that alters a prediction."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.engine import Classifier, Context
from faultlens.core.engine.transfers import to_device

DUAL = {"l1": math.inf, "l2": 2.0, "linf": 1.0}

_MIN_SPREAD = 1e-6  # of the maxima, as a share of the largest
_FARTHEST_END = 2  # as a multiple of the largest maximum
_LOG_SHAPES = (0, 12)  # below a shape of 1 the likelihood has no maximum
_SHAPE_TOLERANCE = 1e-3
_GAP_TOLERANCE = 1e-2
_MIN_GAP = 1e-6  # between the largest maximum and the end point, as a share of the spread


@dataclass(frozen=True, kw_only=True)
class Clever:
    batches: int = 20
    points: int = 32  # in each batch
    rivals: int = 3

    def scores(
        self, model: Classifier, x: Tensor, norm: str, radius: float, ctx: Context
    ) -> tuple[NDArray[np.float64], int]:
        """Return the scores of images [N, C, H, W], and how many of their fits fell back on the largest maximum."""
        logits = model.logits(x)
        top = logits.topk(min(self.rivals + 1, logits.shape[1]))
        maxima = x.new_empty(len(x), top.indices.shape[1] - 1, self.batches)
        names = ctx.images or [str(row) for row in range(len(x))]
        for row, name in enumerate(names):
            slopes = self._slopes(model, x[row], top.indices[row], norm, radius, ctx.child(name))
            maxima[row] = slopes.view(-1, self.batches, self.points).amax(2)
        seen = maxima.cpu().double().numpy()
        ends = np.array([[upper_end(one) or np.nan for one in image] for image in seen])
        steepest = np.where(np.isnan(ends), seen.max(2), ends)
        leads = (top.values[:, :1] - top.values[:, 1:]).cpu()
        bounds = np.divide(leads.numpy(), steepest, out=np.full_like(steepest, radius), where=steepest > 0)
        return bounds.min(1).clip(max=radius), int(np.isnan(ends).sum())

    def _slopes(self, model: Classifier, x: Tensor, classes: Tensor, norm: str, radius: float, ctx: Context) -> Tensor:
        """Return [rivals, points]: how steep the first class's lead over each other is, at random points near `x`."""
        rng = np.random.default_rng(ctx.derive("clever", norm))
        total = self.batches * self.points
        found = x.new_empty(len(classes) - 1, total)
        for start in range(0, total, ctx.batch_size):
            ctx.check()
            count = min(ctx.batch_size, total - start)
            drawn = np.stack([_in_ball(rng, x.numel(), norm) for _ in range(count)])
            offsets = to_device(torch.from_numpy(drawn), x.device).view(-1, *x.shape)
            points = (x + radius * offsets).clamp(0, 1).requires_grad_()
            own, *rivals = model(points).index_select(1, classes).sum(0)  # one forward pass serves every rival
            for place, rival in enumerate(rivals):
                (slope,) = torch.autograd.grad(own - rival, points, retain_graph=True)
                found[place, start : start + len(points)] = slope.flatten(1).norm(DUAL[norm], dim=1)
        return found


def upper_end(maxima: NDArray[np.float64]) -> float | None:
    """Return the end point of the likeliest reverse Weibull distribution, or None where that cannot be trusted.

    For a given end point the scale has a closed form, which leaves two bounded searches in one dimension.
    """
    from scipy.optimize import minimize_scalar  # slow to import, and few runs need it

    top = maxima.max()
    spread = np.ptp(maxima)
    if not np.isfinite(top) or spread <= _MIN_SPREAD * top:
        return None

    def misfit(log_gap: float) -> float:
        logs = np.log(top + math.exp(log_gap) - maxima)
        shifted = logs - logs.max()

        def at(log_shape: float) -> float:
            shape = math.exp(log_shape)
            return float(np.log(np.exp(shape * shifted).mean()) - log_shape - shape * shifted.mean() + logs.mean())

        best = minimize_scalar(at, bounds=_LOG_SHAPES, method="bounded", options={"xatol": _SHAPE_TOLERANCE})
        return float(best.fun)

    with warnings.catch_warnings(action="ignore"):
        bounds = math.log(_MIN_GAP * spread), math.log(_FARTHEST_END * top)
        fit = minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": _GAP_TOLERANCE})
    end = float(top + math.exp(fit.x))
    return end if fit.success and end <= _FARTHEST_END * top else None


def _in_ball(rng: np.random.Generator, size: int, norm: str) -> NDArray[np.float32]:
    """Return a uniform point of the unit ball."""
    if norm == "linf":
        return 2 * rng.random(size, dtype=np.float32) - 1
    if norm == "l2":
        point = rng.standard_normal(size, dtype=np.float32)
    else:
        magnitudes = rng.standard_exponential(size, dtype=np.float32)
        signs = rng.random(size, dtype=np.float32) - 0.5
        point = np.copysign(magnitudes, signs)
    radius = rng.random() ** (1 / size)
    length = np.linalg.norm(point, 1 if norm == "l1" else 2)
    return point * np.float32(radius / length)
