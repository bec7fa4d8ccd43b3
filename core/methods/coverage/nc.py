"""Neuron coverage."""

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import register
from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.methods.coverage.criterion import Criterion
from faultlens.core.methods.coverage.profile import Profile


@register
class NC(Criterion):
    """The share of neurons that at least one image makes active."""

    name = "nc"
    title = "NC"
    paper = "Pei et al., DeepXplore"
    mode: str = option(
        "scaled",
        choices=("scaled", "scale_first", "raw"),
        help="Scale each layer's neurons to 0..1 for each image; scale its whole output before averaging; or neither.",
    )
    threshold: float = option(0.5, help="A neuron is active above this.")

    @property
    def needs_extremes(self) -> bool:
        return self.mode == "scale_first"

    def hits(self, trace: Trace, profile: Profile | None = None) -> Tensor:
        if self.mode == "raw":
            return trace.values > self.threshold
        active = []
        for place, values in enumerate(trace.layers):
            if self.mode == "scale_first" and trace.extremes is not None:
                low = trace.extremes[:, place, :1]
                high = trace.extremes[:, place, 1:]
            else:
                low = values.amin(1, keepdim=True)
                high = values.amax(1, keepdim=True)
            scaled = torch.where(high > low, (values - low) / (high - low), 0.0)
            active.append(scaled > self.threshold)
        return torch.cat(active, 1)
