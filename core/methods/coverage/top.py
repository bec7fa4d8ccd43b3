"""DeepGauge's criteria on the most active neurons of each layer."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import register
from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.methods.coverage.criterion import Criterion, Tracker
from faultlens.core.methods.coverage.profile import Profile

_DIGEST_BYTES = 12


@dataclass(frozen=True, kw_only=True)
class TopNeurons(Criterion):
    """An image hits the most active neurons of each layer."""

    top: int = option(2, low=1, high=100, help="How many neurons of a layer count as its top: the papers' k.")

    def hits(self, trace: Trace, profile: Profile | None = None) -> Tensor:
        chosen = []
        for values in trace.layers:
            among = torch.zeros_like(values, dtype=torch.bool)
            for _ in range(min(self.top, values.shape[1])):  # unlike topk, argmax breaks ties by index
                highest_left = values.masked_fill(among, -torch.inf).argmax(1, keepdim=True)
                among.scatter_(1, highest_left, True)
            chosen.append(among)
        return torch.cat(chosen, 1)


@register
class TKNC(TopNeurons):
    """The share of neurons that were ever among the most active of their layer."""

    name = "tknc"
    title = "TKNC"
    paper = "Ma et al., DeepGauge"


@register
class TKNP(TopNeurons):
    """The number of different patterns of most active neurons. It is a count, not a share."""

    name = "tknp"
    title = "TKNP"
    paper = "Ma et al., DeepGauge"
    per_neuron = False
    is_count = True

    def tracker(self) -> Tracker:
        return _PatternTracker()


class _PatternTracker(Tracker):
    def __init__(self) -> None:
        self._known: set[bytes] = set()

    def add(self, hits: Tensor) -> Tensor:
        new = []
        for pattern in _digests(hits):
            new.append(pattern not in self._known)
            self._known.add(pattern)
        return torch.tensor(new, dtype=torch.long, device=hits.device)

    def gain(self, hits: Tensor) -> Tensor:
        new = [pattern not in self._known for pattern in _digests(hits)]
        return torch.tensor(new, dtype=torch.long, device=hits.device)

    @property
    def scale(self) -> float:
        return 1

    def value(self) -> int:
        return len(self._known)


def _digests(hits: Tensor) -> list[bytes]:
    rows = np.packbits(hits.cpu().numpy(), axis=1)
    return [hashlib.blake2b(row.tobytes(), digest_size=_DIGEST_BYTES).digest() for row in rows]
