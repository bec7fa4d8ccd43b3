"""CLEVER (Weng et al.): an estimate, not a certificate, of the smallest change that alters a prediction."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.engine import Classifier, Context

DUAL = {"l1": math.inf, "l2": 2.0, "linf": 1.0}

_HALF_A_DRAW = 2**-24  # added so that none is zero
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
        slopes = self._slopes(model, x, top.indices, norm, radius, ctx)
        maxima = slopes.view(len(x), self.batches, self.points, -1).amax(2).transpose(1, 2)
        seen = maxima.cpu().double().numpy()
        ends = np.array([[upper_end(one) or np.nan for one in image] for image in seen])
        steepest = np.where(np.isnan(ends), seen.max(2), ends)
        leads = (top.values[:, :1] - top.values[:, 1:]).cpu()
        bounds = np.divide(leads.numpy(), steepest, out=np.full_like(steepest, radius), where=steepest > 0)
        return bounds.min(1).clip(max=radius), int(np.isnan(ends).sum())

    def _slopes(self, model: Classifier, x: Tensor, classes: Tensor, norm: str, radius: float, ctx: Context) -> Tensor:
        """Return [N · points, rivals]: how steep the first class's lead over each other is, at points near `x`."""
        each = self.batches * self.points
        names = [f"{image}/{point}" for image in ctx.images or range(len(x)) for point in range(each)]
        found = x.new_empty(len(names), classes.shape[1] - 1)
        for start in range(0, len(names), ctx.batch_size):
            ctx.check()
            part = slice(start, min(start + ctx.batch_size, len(names)))
            rows = torch.arange(part.start, part.stop, device=x.device) // each
            offsets = _in_ball(x[0].numel(), norm, ctx.for_images(names[part])).view(-1, *x.shape[1:])
            points = offsets.mul_(radius).add_(x[rows]).clamp_(0, 1).requires_grad_()
            own, *rivals = model(points).gather(1, classes[rows]).sum(0)  # one forward pass serves every rival
            for place, rival in enumerate(rivals):
                (slope,) = torch.autograd.grad(own - rival, points, retain_graph=True)
                found[part, place] = slope.flatten(1).norm(DUAL[norm], dim=1)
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


def _in_ball(size: int, norm: str, ctx: Context) -> Tensor:
    """Return a uniform point [N, size] of the unit ball for each of the context's images."""
    count = len(ctx.images)
    points = ctx.noise(torch.randn if norm == "l2" else torch.rand, (count, size), "clever", norm)
    if norm == "linf":
        return points.mul_(2).sub_(1)
    if norm == "l1":  # Laplace's distribution
        signed = points.mul_(2).sub_(1).add_(_HALF_A_DRAW)
        points = signed.abs().log_().copysign_(signed)
    radius = ctx.noise(torch.rand, (count, 1), "clever radius", norm) ** (1 / size)
    return points.mul_(radius / torch.linalg.vector_norm(points, 1 if norm == "l1" else 2, dim=1, keepdim=True))
