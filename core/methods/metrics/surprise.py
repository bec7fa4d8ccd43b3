"""Surprise adequacy (Kim et al.): how unlike the training images of its predicted class an image is, inside the model.

Both scorers take traces [N, D] and predicted classes [N], and give NaN where the score is not defined.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from faultlens.core.engine.backends import backend_of

_MIN_VARIANCE = 1e-5
_BLOCK = 1 << 22  # distances held at once
_NEAREST_BLOCK = _BLOCK // 8
_MIN_COMPARED = 256  # traces at once
_SINGULAR = 1e-10  # the least variance, as a share of the greatest
_RIDGE = 1e-4  # of the mean variance


def _precise(traces: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the traces in 64 bits, which Apple's GPU lacks."""
    device = backend_of(traces.device).float64_device
    return traces.to(device).double(), classes.to(device)


@dataclass(frozen=True)
class _Density:
    """A Gaussian kernel density, fitted in the span of its traces so that a wide layer needs no D x D matrix."""

    mean: Tensor  # [D]
    axes: Tensor  # [D, R]
    scales: Tensor  # [R]: the kernel's width along each axis
    ridge: float  # the kernel's variance in every other direction; 0 if there is none
    whitened: Tensor  # [M, R]: the traces, along the axes and in units of `scales`
    log_norm: float

    @classmethod
    def of(cls, traces: Tensor) -> "_Density":
        mean = traces.mean(0)
        centred = traces - mean
        count, width = centred.shape
        _, spread, axes = torch.linalg.svd(centred, full_matrices=False)
        squared_bandwidth = count ** (-2 / (width + 4))
        variances = spread.square() / (count - 1) * squared_bandwidth
        singular = count <= width or float(variances[-1]) < _SINGULAR * float(variances[0])
        ridge = _RIDGE * float(variances.sum()) / width if singular else 0.0
        scales = (variances + ridge).sqrt()
        log_volume = float(scales.log().sum())
        if ridge:
            log_volume += (width - len(scales)) * math.log(ridge) / 2
        log_norm = math.log(count) + log_volume + width * math.log(2 * math.pi) / 2
        return cls(mean, axes.T, scales, ridge, centred @ axes.T / scales, log_norm)

    def minus_log(self, traces: Tensor) -> Tensor:
        offsets = traces - self.mean
        along = offsets @ self.axes
        parts = (along / self.scales).split(max(1, _BLOCK // len(self.whitened)))
        log_kernels = torch.cat([(-torch.cdist(part, self.whitened).square() / 2).logsumexp(1) for part in parts])
        if not self.ridge:
            return self.log_norm - log_kernels
        beside = (offsets - along @ self.axes.T).square().sum(1) / self.ridge
        return self.log_norm - log_kernels + beside / 2


class LikelihoodSurprise:
    """LSA: minus the log of a Gaussian kernel density estimate, with Scott's bandwidth.

    It leaves out the neurons that hardly vary in some class, or, if that is all of them, in the class in hand.
    """

    def __init__(self, traces: Tensor, classes: Tensor) -> None:
        traces, classes = _precise(traces, classes)
        by_class = {label: traces[classes == label] for label in classes.unique().tolist()}
        groups = {label: rows for label, rows in by_class.items() if len(rows) > 1}
        self._kept = {label: rows.var(0) >= _MIN_VARIANCE for label, rows in groups.items()}
        if groups:
            varying_in_all = torch.stack(list(self._kept.values())).all(0)
            if varying_in_all.any():
                self._kept = dict.fromkeys(groups, varying_in_all)
        self._groups = {label: groups[label][:, kept] for label, kept in self._kept.items() if kept.any()}
        self._densities: dict[int, _Density] = {}  # fitted when first needed
        self.dropped = traces.shape[1] - min((int(kept.sum()) for kept in self._kept.values()), default=0)

    def __call__(self, traces: Tensor, classes: Tensor) -> Tensor:
        device = traces.device
        traces, classes = _precise(traces, classes)
        scores = traces.new_full((len(traces),), torch.nan)
        for label in set(classes.unique().tolist()) & self._groups.keys():
            if label not in self._densities:
                self._densities[label] = _Density.of(self._groups[label])
            rows = classes == label
            scores[rows] = self._densities[label].minus_log(traces[rows][:, self._kept[label]])
        return scores.float().to(device)


class DistanceSurprise:
    """DSA: the distance to the nearest trace of the predicted class, over that from there to any other class.

    With `from_input`, the second distance runs from the input instead, as in CovTesting.
    """

    def __init__(self, traces: Tensor, classes: Tensor, from_input: bool = False) -> None:
        self._centre = traces.mean(0)  # distances from a matrix product lose less precision near the origin
        order = classes.argsort(stable=True)
        self._traces = (traces - self._centre)[order]
        self._from_input = from_input
        self._squares = self._traces.square().sum(1)
        labels, counts = classes[order].unique_consecutive(return_counts=True)
        starts = [0, *counts.cumsum(0).tolist()]
        self._spans = dict(zip(labels.tolist(), pairwise(starts), strict=True))  # of each class's rows

    def __call__(self, traces: Tensor, classes: Tensor) -> Tensor:
        scores = torch.full((len(traces),), torch.nan, device=traces.device)
        if len(self._spans) < 2:
            return scores
        for label in set(classes.unique().tolist()) & self._spans.keys():
            rows = (classes == label).nonzero()[:, 0]
            start, end = self._spans[label]
            own = traces[rows] - self._centre
            same_class = self._nearest(own, [(start, end)])
            origin = own if self._from_input else same_class
            other_class = self._nearest(origin, [(0, start), (end, len(self._traces))])
            scores[rows] = (own - same_class).norm(dim=1) / (origin - other_class).norm(dim=1).clamp_min(1e-12)
        return scores

    def _nearest(self, points: Tensor, spans: list[tuple[int, int]]) -> Tensor:
        """Return the trace that is nearest to each point, among these spans of rows."""
        least = torch.full((len(points),), torch.inf, device=points.device)
        nearest = torch.zeros_like(least, dtype=torch.long)
        at_once = max(_MIN_COMPARED, _NEAREST_BLOCK // len(points))
        for first, last in spans:
            for start in range(first, last, at_once):
                block = slice(start, min(start + at_once, last))
                # The squared distance, less the point's own square, which is the same for every trace.
                gaps, places = torch.addmm(self._squares[block], points, self._traces[block].T, alpha=-2).min(1)
                nearest = torch.where(gaps < least, places + start, nearest)
                least = torch.minimum(gaps, least)
        return self._traces[nearest]
