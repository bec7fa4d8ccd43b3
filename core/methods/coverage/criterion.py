"""What a coverage criterion is, and the tracker that follows one as images arrive."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base.method import Method, Traits
from faultlens.core.engine.inspection.activations import Trace
from faultlens.core.methods.coverage.profile import Profile

NONE = -1
_NEVER = 1 << 62  # in place of the number of the first image to hit a cell
_MISS = 0  # the column of a tracker that NONE goes to
Marker = Callable[[Trace], Tensor]


class Criterion(Method):
    """Gives each neuron some cells, and says which of them an image hits. Coverage is the share of cells ever hit.

    Subclass it, implement `hits`, and `register` the class. Set `cells` if a neuron has more than one.

    Attributes:
        needs_profile: It compares with the model's training images, and so is given a `Profile`.
        per_neuron: `hits` has a column for each neuron. Without it, any fixed number of columns will do.
        is_count: Its value is a number of things, not a share. Such a criterion brings its own `tracker`.
    """

    kind = "criterion"
    needs_profile: ClassVar[bool] = False
    per_neuron: ClassVar[bool] = True
    is_count: ClassVar[bool] = False

    @classmethod
    def traits(cls) -> Traits:
        return Traits(is_count=cls.is_count)

    @property
    def cells(self) -> int:
        """How many each neuron has."""
        return 1

    @property
    def needs_extremes(self) -> bool:
        """Whether it reads `trace.extremes`, which cost time to record."""
        return False

    def hits(self, trace: Trace, profile: Profile | None) -> Tensor:
        """Say which cell each image of a batch hits in each neuron.

        A row must depend on its own image alone, or coverage would change with the batch size.

        Args:
            trace: The batch's neurons: `values` [N, neurons], the same cut by layer as `layers`, `logits` [N, K] and
                `predictions` [N].
            profile: Each neuron's `low` and `high` [neurons] on the training images. It can be read only if
                `needs_profile` is set.

        Returns:
            Whole numbers [N, neurons] on the trace's device: a cell from 0 to `cells` - 1, or NONE, which is -1.
            With one cell, True and False will do.
        """
        raise NotImplementedError

    def marker(self, profile: Profile | None) -> Marker:
        """Return `hits` for this profile. A criterion that must first fit something does so here."""
        return lambda trace: self.hits(trace, profile)

    def tracker(self) -> "Tracker":
        """Return an empty record of what has been hit, which turns hits into the criterion's value."""
        return Tracker(self.cells)


class Tracker:
    """Remembers which image first hit each cell, so coverage can only rise, whatever the batch size."""

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self._seen = 0
        self._first = torch.empty(0, 0)  # [neurons, 1 + cells]; the first column takes the misses

    def add(self, hits: Tensor) -> Tensor:
        """Take in the hits of a batch, and return how many new cells each image brought [N]."""
        places = self._places(hits)
        numbers = torch.arange(self._seen, self._seen + len(hits), device=hits.device).expand(places.shape)
        self._first.scatter_reduce_(1, places, numbers, "amin")
        self._seen += len(hits)
        was_first = self._first.gather(1, places) == numbers
        return (was_first & (places > _MISS)).sum(0)

    def gain(self, hits: Tensor) -> Tensor:
        """Return how many new cells each image would bring, on its own [N]."""
        places = self._places(hits)
        never_hit = self._first.gather(1, places) == _NEVER
        return (never_hit & (places > _MISS)).sum(0)

    @property
    def scale(self) -> float:
        """What one cell adds to the value."""
        return 1 / max(1, len(self._first) * self._cells)

    def by_neuron(self) -> Tensor:
        """Return the share of each neuron's cells that were hit."""
        return (self._first[:, 1:] < _NEVER).float().mean(1)

    def value(self) -> float:
        hit = int((self._first[:, 1:] < _NEVER).sum())
        return hit / max(1, len(self._first) * self._cells)

    def _places(self, hits: Tensor) -> Tensor:
        """Return [neurons, N]: the column that each hit goes to."""
        if not len(self._first):
            self._first = torch.full((hits.shape[1], 1 + self._cells), _NEVER, device=hits.device)
        if hits.dtype == torch.bool:
            return hits.long().T
        return (hits.long() + 1).T
