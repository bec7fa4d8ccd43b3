"""What may be done to an image, as far as the judge needs to know."""

from abc import ABC, abstractmethod

from torch import Tensor

from faultlens.core.base.norms import ThreatRecord


class Threat(ABC):
    """The changes that count as fair. Subclass it for a new kind of change; the Lp balls are in `balls`.

    Images are [N, C, H, W] with pixels in [0, 1], and `around` holds the seed of each.
    """

    @abstractmethod
    def describe(self) -> ThreatRecord:
        """Return what results and stored cases say of it."""

    @abstractmethod
    def contains(self, x: Tensor, around: Tensor) -> Tensor:
        """Say which images are fair changes of their seeds [N]."""

    @abstractmethod
    def enforce(self, x: Tensor, around: Tensor) -> Tensor:
        """Return the fair images that the judge rules on in place of `x`, since no generator is trusted."""

    @abstractmethod
    def quantize(self, x: Tensor, around: Tensor) -> Tensor:
        """Return 8-bit images near `x` that are still fair changes of the 8-bit images `around`."""

    @abstractmethod
    def nudge(self, x: Tensor, gradient: Tensor, around: Tensor) -> Tensor:
        """Return fair images a very little further up the gradient, to restore a failure that rounding undid."""
