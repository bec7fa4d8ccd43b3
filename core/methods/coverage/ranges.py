"""DeepGauge's criteria that compare a neuron with its range on the training images."""

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import register
from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.methods.coverage.criterion import NONE, Criterion
from faultlens.core.methods.coverage.profile import Profile

_PAPER = "Ma et al., DeepGauge"


def _outside(trace: Trace, profile: Profile | None) -> tuple[Tensor, Tensor]:
    assert profile is not None
    below = trace.values < profile.low - profile.slack
    above = trace.values > profile.high + profile.slack
    return below, above


@register
class KMNC(Criterion):
    """The share of sections hit, when each neuron's training range is cut into equal sections."""

    name = "kmnc"
    title = "KMNC"
    paper = _PAPER
    needs_profile = True
    sections: int = option(10, low=1, high=10_000, help="Sections per neuron: the papers' k.")

    @property
    def cells(self) -> int:
        return self.sections

    def hits(self, trace: Trace, profile: Profile | None) -> Tensor:
        assert profile is not None
        below, above = _outside(trace, profile)
        place = (self.sections * (trace.values - profile.low) / (profile.high - profile.low)).nan_to_num(0, 0, 0)
        section = place.clamp(0, self.sections - 1).long()
        return section.masked_fill(below | above | trace.values.isnan(), NONE)


@register
class NBC(Criterion):
    """The share of the ends of neurons' training ranges that some image goes beyond."""

    name = "nbc"
    title = "NBC"
    paper = _PAPER
    needs_profile = True

    @property
    def cells(self) -> int:
        return 2

    def hits(self, trace: Trace, profile: Profile | None) -> Tensor:
        below, above = _outside(trace, profile)
        return torch.where(below | above, above.long(), NONE)


@register
class SNAC(Criterion):
    """The share of neurons that some image drives above their training range."""

    name = "snac"
    title = "SNAC"
    paper = _PAPER
    needs_profile = True

    def hits(self, trace: Trace, profile: Profile | None) -> Tensor:
        _, above = _outside(trace, profile)
        return above
