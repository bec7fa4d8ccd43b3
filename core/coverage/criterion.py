"""What a coverage criterion is, and the tracker that follows one as images arrive."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base.method import Method, Traits
from faultlens.core.coverage.profile import Profile
from faultlens.core.engine.inspection.activations import Trace

NONE = -1
_NEVER = 1 << 62
Marker = Callable[[Trace], Tensor]


class Criterion(Method):
    """Gives each neuron some cells, and says which of them an image hits. Coverage is the share of cells ever hit."""

    kind = "criterion"
    needs_profile: ClassVar[bool] = False
    per_neuron: ClassVar[bool] = True
    is_count: ClassVar[bool] = False  # its value is a number of things, not a share

    @classmethod
    def traits(cls) -> Traits:
        return Traits(is_count=cls.is_count)

    @property
    def cells(self) -> int:
        """How many each neuron has."""
        return 1

    @property
    def needs_extremes(self) -> bool:
        return False

    def hits(self, trace: Trace, profile: Profile | None) -> Tensor:
        """Return [N, neurons]: the number of the cell hit, or NONE. With one cell, True and False will do."""
        raise NotImplementedError

    def marker(self, profile: Profile | None) -> Marker:
        """Return `hits` for this profile. A criterion that must first fit something does so here."""
        return lambda trace: self.hits(trace, profile)

    def tracker(self) -> "Tracker":
        return Tracker(self.cells)


class Tracker:
    """Remembers which image first hit each cell, so coverage can only rise, whatever the batch size."""

    def __init__(self, cells: int) -> None:
        self._cells, self._seen = cells, 0
        self._first = torch.empty(0, 0)  # [neurons, 1 + cells]; the first column takes the misses

    def add(self, hits: Tensor) -> Tensor:
        """Take in the hits of a batch, and return how many new cells each image brought [N]."""
        places = self._places(hits)
        numbers = torch.arange(self._seen, self._seen + len(hits), device=hits.device).expand(places.shape)
        self._first.scatter_reduce_(1, places, numbers, "amin")
        self._seen += len(hits)
        return ((self._first.gather(1, places) == numbers) & (places > 0)).sum(0)

    def gain(self, hits: Tensor) -> Tensor:
        """Return how many new cells each image would bring, on its own [N]."""
        places = self._places(hits)
        return ((self._first.gather(1, places) == _NEVER) & (places > 0)).sum(0)

    @property
    def scale(self) -> float:
        """What one cell adds to the value."""
        return 1 / max(1, len(self._first) * self._cells)

    def by_neuron(self) -> Tensor:
        """Return the share of each neuron's cells that were hit."""
        return (self._first[:, 1:] < _NEVER).float().mean(1)

    def value(self) -> float:
        return int((self._first[:, 1:] < _NEVER).sum()) / max(1, len(self._first) * self._cells)

    def _places(self, hits: Tensor) -> Tensor:
        if not len(self._first):
            self._first = torch.full((hits.shape[1], 1 + self._cells), _NEVER, device=hits.device)
        return (hits.long() if hits.dtype == torch.bool else hits.long() + 1).T
