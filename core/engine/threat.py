"""What may be done to an image, as far as the judge needs to know."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from faultlens.core.base.norms import Norm, ThreatRecord
from faultlens.core.engine.pixels import to_levels


class Threat(ABC):
    """The changes that count as fair. Subclass it for a new kind of change; the Lp balls are in `balls`.

    `around` holds the seeds [N, C, H, W], with pixels in [0, 1]. `x` is what a generator proposes for each: an image,
    or under a `ParametricThreat` the parameters of one.
    """

    @abstractmethod
    def describe(self) -> ThreatRecord:
        """Return what results and stored cases say of it."""

    @abstractmethod
    def contains(self, x: Tensor, around: Tensor) -> Tensor:
        """Say which proposals are fair changes of their seeds [N]."""

    @abstractmethod
    def enforce(self, x: Tensor, around: Tensor) -> Tensor:
        """Return the fair proposals that the judge rules on in place of `x`, since no generator is trusted."""

    @abstractmethod
    def quantize(self, x: Tensor, around: Tensor) -> Tensor:
        """Return 8-bit images near those of `x` that are still fair changes of the 8-bit images `around`."""

    @abstractmethod
    def nudge(self, x: Tensor, gradient: Tensor, around: Tensor) -> Tensor:
        """Return fair proposals a very little further up the gradient, to restore a failure that rounding undid."""

    def render(self, x: Tensor, around: Tensor) -> Tensor:
        """Return the images that fair proposals stand for."""
        return x

    def details(self, x: Tensor) -> dict[str, list[Any]]:
        """Return the columns that cases made from fair proposals gain. `chain` says in words what was done."""
        return {}

    @property
    def patch(self) -> Tensor | None:
        """The picture [C, S, S] that it pastes on every image, if it does."""
        return None

    @property
    def is_loose(self) -> bool:
        """Whether a changed image may no longer show its class."""
        return False

    def first_order_gain(self, gradient: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
        """Return how much a linear loss could still rise, as RobOT prints it and exactly.

        The first is ε‖g‖₂, with ε = 1 where there is no L2 radius. The second subtracts ⟨δ, g⟩. Both take [N, d].
        """
        printed = self._gain_radius * gradient.norm(dim=1)
        return printed, (printed - (delta * gradient).sum(1)).clamp_min(0)

    @property
    def _gain_radius(self) -> float:
        return 1.0


class ParametricThreat(Threat):
    """A change that a row of numbers describes, such as a turn. A generator hands over those [N, P], and no pixels.

    Implement `words`, `enforce`, `render` and `details`. What `render` changes should be in 8 bits already, so that
    storing undoes no failure.
    """

    @property
    @abstractmethod
    def words(self) -> str:
        """What it allows, to follow "With", such as "turns of up to 10°"."""

    @abstractmethod
    def render(self, x: Tensor, around: Tensor) -> Tensor: ...

    def describe(self) -> ThreatRecord:
        return ThreatRecord(norm=Norm.NONE.value, eps=None, words=self.words)

    def contains(self, x: Tensor, around: Tensor) -> Tensor:
        return (self.enforce(x, around) == x).all(1)

    def quantize(self, x: Tensor, around: Tensor) -> Tensor:
        return to_levels(self.render(self.enforce(x, around), around))

    def nudge(self, x: Tensor, gradient: Tensor, around: Tensor) -> Tensor:
        return x
