"""Surprise adequacy (Kim et al.): how unlike the training images of its predicted class an image is, inside the model.

Both scorers take traces [N, D] and predicted classes [N], and give NaN where the score is not defined.
"""

import math

import torch
from torch import Tensor

_LEAST_VARIANCE = 1e-5
_BLOCK = 1 << 22  # distances held at once


def _precise(traces: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the traces in 64 bits, which Apple's GPU lacks."""
    device = "cpu" if traces.device.type == "mps" else traces.device
    return traces.to(device).double(), classes.to(device)


class LikelihoodSurprise:
    """LSA: minus the log of a Gaussian kernel density estimate, with Scott's bandwidth."""

    def __init__(self, traces: Tensor, classes: Tensor) -> None:
        traces, classes = _precise(traces, classes)
        groups = {c: traces[classes == c] for c in classes.unique().tolist() if int((classes == c).sum()) > 1}
        varying = {c: rows.var(0) >= _LEAST_VARIANCE for c, rows in groups.items()}
        shared = torch.stack(list(varying.values())).all(0) if groups else torch.zeros(0, dtype=torch.bool)
        self._kept = {c: shared if shared.any() else own for c, own in varying.items()}
        self._groups = {c: rows[:, self._kept[c]] for c, rows in groups.items() if self._kept[c].any()}
        self._fits: dict[int, tuple[Tensor, Tensor, float, Tensor, float]] = {}
        self.dropped = traces.shape[1] - min((int(kept.sum()) for kept in self._kept.values()), default=0)

    def __call__(self, traces: Tensor, classes: Tensor) -> Tensor:
        device, (traces, classes) = traces.device, _precise(traces, classes)
        scores = traces.new_full((len(traces),), torch.nan)
        for c in set(classes.unique().tolist()) & self._groups.keys():
            axes, scales, ridge, whitened, log_norm = self._fits.get(c) or self._fit(c)
            offsets = traces[classes == c][:, self._kept[c]] - self._groups[c].mean(0)
            along = offsets @ axes
            beside = (offsets - along @ axes.T).square().sum(1) / ridge if ridge else 0.0
            parts = (along / scales).split(max(1, _BLOCK // len(whitened)))
            near = torch.cat([(-torch.cdist(part, whitened).square() / 2).logsumexp(1) for part in parts])
            scores[classes == c] = log_norm - near + beside / 2
        return scores.float().to(device)

    def _fit(self, c: int) -> tuple[Tensor, Tensor, float, Tensor, float]:
        """Fit in the span of the class's traces, so that a wide layer needs no D x D matrix."""
        rows = self._groups[c] - self._groups[c].mean(0)
        count, width = rows.shape
        _, spread, axes = torch.linalg.svd(rows, full_matrices=False)
        variances = spread.square() / (count - 1) * count ** (-2 / (width + 4))
        singular = count <= width or float(variances[-1]) < 1e-10 * float(variances[0])
        ridge = 1e-4 * float(variances.sum()) / width if singular else 0.0
        scales = (variances + ridge).sqrt()
        log_volume = float(scales.log().sum()) + (width - len(scales)) * math.log(ridge or 1) / 2
        log_norm = math.log(count) + log_volume + width * math.log(2 * math.pi) / 2
        self._fits[c] = axes.T, scales, ridge, rows @ axes.T / scales, log_norm
        return self._fits[c]


class DistanceSurprise:
    """DSA: the distance to the nearest trace of the predicted class, over that from there to any other class.

    With `from_input`, the second distance runs from the input instead, as in CovTesting.
    """

    def __init__(self, traces: Tensor, classes: Tensor, from_input: bool = False) -> None:
        self._centre = traces.mean(0)  # distances from a matrix product lose less precision near the origin
        order = classes.argsort(stable=True)
        self._traces, self._from_input = (traces - self._centre)[order], from_input
        self._squares = self._traces.square().sum(1)
        names, counts = (part.tolist() for part in classes[order].unique_consecutive(return_counts=True))
        starts = [0, *torch.tensor(counts).cumsum(0).tolist()]
        self._spans = {c: (starts[place], starts[place + 1]) for place, c in enumerate(names)}

    def __call__(self, traces: Tensor, classes: Tensor) -> Tensor:
        scores = torch.full((len(traces),), torch.nan, device=traces.device)
        for c in set(classes.unique().tolist()) & self._spans.keys() if len(self._spans) > 1 else ():
            rows, (start, end) = (classes == c).nonzero()[:, 0], self._spans[c]
            own = traces[rows] - self._centre
            friend = self._nearest(own, [(start, end)])
            origin = own if self._from_input else friend
            stranger = self._nearest(origin, [(0, start), (end, len(self._traces))])
            scores[rows] = (own - friend).norm(dim=1) / (origin - stranger).norm(dim=1).clamp_min(1e-12)
        return scores

    def _nearest(self, points: Tensor, spans: list[tuple[int, int]]) -> Tensor:
        best = torch.full((len(points),), torch.inf, device=points.device)
        place, width = torch.zeros_like(best, dtype=torch.long), max(256, (_BLOCK >> 3) // len(points))
        for start, end in ((s, min(s + width, last)) for first, last in spans for s in range(first, last, width)):
            gaps, at = torch.addmm(self._squares[start:end], points, self._traces[start:end].T, alpha=-2).min(1)
            best, place = torch.minimum(gaps, best), torch.where(gaps < best, at + start, place)
        return self._traces[place]
