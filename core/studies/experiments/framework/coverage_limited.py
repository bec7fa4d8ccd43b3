"""An attack whose failures add as little coverage as it can manage. CovTesting reports one, but gives no recipe."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from faultlens.core.engine import Attack, Classifier, Context, LpBall, Samples
from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.engine.losses import firmly_wrong, log_odds
from faultlens.core.engine.pixels import keep_where
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.fuzzers.neuron_loop import gradient_of

_MAX_GUIDES = 2000
_FIRST_STEP = 0.25  # in units of the budget
_MOMENTUM = 0.75
_MIN_SPREAD = 1e-12


class CoveredSet:
    """Clean images as the attacker knows them: what they cover, and the neurons' values on some, the guides."""

    def __init__(self, meter: Meter, images: Samples, ctx: Context) -> None:
        self.meter = meter
        self.trackers = meter.trackers()
        meter.cover(images, ctx, self.trackers)
        guides, _ = images.split(_MAX_GUIDES, ctx.rng("guides"))
        traces = [trace for _, trace, _ in meter.stream(guides, ctx)]
        values = torch.cat([trace.values for trace in traces])
        # Every layer counts alike, whatever its size and the scale of its values.
        spreads = values.var(0, correction=0).split(list(traces[0].sizes))
        self._scale = torch.cat([spread.sum().clamp_min(_MIN_SPREAD).sqrt().expand_as(spread) for spread in spreads])
        self._guides = values / self._scale
        self._classes = torch.cat([trace.predictions for trace in traces])

    def cells_added(self, trace: Trace) -> Tensor:
        """Return how many cells, over all criteria, each image would add on its own [N]."""
        gains = [tracker.gain(self.meter.markers[name](trace)) for name, tracker in self.trackers.items()]
        return torch.stack(gains).sum(0)

    def distance(self, trace: Trace, y: Tensor) -> Tensor:
        """Return the squared distance [N] to the nearest guide that the model does not take for the class `y`."""
        values = trace.values / self._scale
        apart = torch.cdist(values.detach(), self._guides)
        nearest = apart.masked_fill(self._classes == y[:, None], torch.inf).argmin(1)
        return (values - self._guides[nearest]).square().sum(1)


@dataclass(frozen=True, kw_only=True)
class CoverageLimitedPGD(Attack):
    """PGD, and then steps that make the model's neurons answer as they do to a clean image of another class.

    That image is covered already, so its likeness adds little to any criterion. Whenever the model is right again, the
    next step is PGD's. Of the wrong iterates, it returns the one that adds the fewest cells.
    """

    name = "coverage-limited-pgd"
    title = "Coverage-limited PGD"
    covered: CoveredSet = field(repr=False)
    steps: int

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        current = PGD(early_stop=True).perturb(model, x, y, threat, ctx)
        best = current.clone()
        fewest = torch.full((len(x),), torch.inf, device=x.device)
        heading = torch.zeros_like(x)
        for step in range(self.steps):
            ctx.check()
            stored = threat.quantize(current, x).requires_grad_()  # cells are counted on the 8-bit image
            with torch.enable_grad():
                trace = self.covered.meter.recorder(stored)
                wrong = firmly_wrong(trace.logits, y)
                value = torch.where(wrong, -self.covered.distance(trace, y), log_odds(trace.logits, y))
                gradient = gradient_of(value, stored)
            cells = self.covered.cells_added(trace.detach())
            no_worse = wrong & (cells <= fewest)
            keep_where(no_worse, best, stored.detach())
            fewest = torch.where(no_worse, cells, fewest)

            heading = heading.lerp(threat.direction(gradient), 1 - _MOMENTUM)
            length = _FIRST_STEP * threat.eps * (1 + math.cos(math.pi * step / self.steps)) / 2
            current = threat.step(current, heading, length, x)
        return best
