"""Surprise coverage: the share of buckets of a range of surprise scores that hold an image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base import UserError, option
from faultlens.core.engine import register
from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.methods.coverage.criterion import NONE, Criterion
from faultlens.core.methods.coverage.profile import Profile
from faultlens.core.methods.metrics.surprise import DistanceSurprise, LikelihoodSurprise

Scorer = Callable[[Tensor, Tensor], Tensor]


@dataclass
class Buckets:
    """Cuts (low, high] into equal buckets. `latest` holds the scores of the last trace marked."""

    scorer: Scorer
    low: float
    high: float
    count: int
    latest: Tensor | None = None

    def __call__(self, trace: Trace) -> Tensor:
        self.latest = self.scorer(trace.layers[trace.hidden], trace.predictions)
        return self.of(self.latest)

    def of(self, scores: Tensor) -> Tensor:
        """Return the bucket [N, 1] of each score, or NONE."""
        share = (scores - self.low) / (self.high - self.low)
        place = (share * self.count).nan_to_num(0, 0, 0).ceil() - 1
        inside = (scores > self.low) & (scores <= self.high)
        return torch.where(inside, place.clamp(0, self.count - 1).long(), NONE)[:, None]


@dataclass(frozen=True, kw_only=True)
class SurpriseCoverage(Criterion):
    needs_profile: ClassVar[bool] = True
    per_neuron: ClassVar[bool] = False
    score: ClassVar[str]
    upper: float
    buckets: int = option(1000, low=1, high=1_000_000, help="Buckets in the range.")
    fit_range: bool = option(False, help="Take the range from clean held-out images: their least, to twice their span.")

    @property
    def cells(self) -> int:
        return self.buckets

    def scorer(self, profile: Profile) -> Scorer:
        raise NotImplementedError

    def marker(self, profile: Profile | None) -> Buckets:
        assert profile is not None
        scorer = self.scorer(profile)
        if not self.fit_range:
            return Buckets(scorer, 0, self.upper, self.buckets)
        usual = scorer(profile.held_out, profile.held_out_classes)
        usual = usual[usual.isfinite()]
        if len(usual.unique()) < 2:
            raise UserError("fit_range needs reference images beyond those in `traces`. Lower that option.")
        low = float(usual.min())
        high = float(usual.max())
        return Buckets(scorer, low, 2 * high - low, self.buckets)


@register
class LSC(SurpriseCoverage):
    """How widely the images' likelihood-based surprise (LSA) is spread."""

    name = "lsc"
    title = "LSC"
    paper = "Kim et al., Surprise Adequacy"
    score = "lsa"
    upper: float = option(2000.0, low=1e-9, help="The top of the range, which starts at 0.")

    def scorer(self, profile: Profile) -> Scorer:
        return LikelihoodSurprise(profile.traces, profile.classes)


@register
class DSC(SurpriseCoverage):
    """How widely the images' distance-based surprise (DSA) is spread."""

    name = "dsc"
    title = "DSC"
    paper = "Kim et al., Surprise Adequacy"
    score = "dsa"
    upper: float = option(5.0, low=1e-9, help="The top of the range, which starts at 0.")
    from_input: bool = option(False, help="Measure the distance to other classes from the input, as CovTesting does.")

    def scorer(self, profile: Profile) -> Scorer:
        return DistanceSurprise(profile.traces, profile.classes, self.from_input)
