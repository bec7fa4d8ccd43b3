"""The kind of method that changes an image as the world does: with no regard to the model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.method import Method
from faultlens.core.base.schema import is_built_in
from faultlens.core.engine.kinds.outside import described
from faultlens.core.engine.pixels import LEVELS, to_levels
from faultlens.core.engine.runtime.context import Context
from faultlens.core.results import measures

T = TypeVar("T")

SEVERITIES = (1, 2, 3, 4, 5)
_SMALL_SIDE = 64
_FAR_ABOVE_WHITE = 4  # as the mean of a batch
_TIE_BREAK = 1e-7  # of a grey level; above float64's error, so that a half rounds up however the sum was ordered


class Corruption(Method):
    """A common corruption at five severities. Subclass it, implement `apply`, and `register` the class.

    It then serves `corrupt` and `harden --method augment` when `--set corruptions` names it, and the Playground.
    """

    kind = "corruption"

    @classmethod
    def require_well_declared(cls) -> None:
        if cls.name.replace("-", "_") in measures.BUILT_IN:
            raise UserError(
                f"A corruption cannot be named {cls.name!r}. The accuracy under it is reported under its name, which "
                "is already that of another measure."
            )

    def apply(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        """Change a batch of images. An image's result should not depend on the others in its batch.

        Args:
            x: Images [N, C, H, W] of any size, with pixels in [0, 1], on the model's device. They must not be changed
                in place.
            severity: From 1, the mildest, to 5.
            ctx: Draw random numbers with `ctx.noise`, which gives each image a stream of its own.

        Returns:
            The changed images, of the same shape. They need not be clipped or rounded.
        """
        raise UserError(f"The corruption {self.name} needs a method `apply(self, x, severity, ctx)`.")

    def render(self, x: Tensor, severity: int, ctx: Context) -> Tensor:
        """Return the 8-bit images, as floats, that a model is shown. With `ctx.images`, the batch changes nothing."""
        changed = self.apply(to_levels(x), severity, ctx.child("corruption", self.name, severity))
        if not isinstance(changed, Tensor) or changed.shape != x.shape or not changed.is_floating_point():
            raise UserError(
                f"The corruption {self.name} must return floats of the shape it gets, {tuple(x.shape)}, as a tensor. "
                f"It returned {described(changed)}."
            )
        if not is_built_in(type(self)):
            changed = changed.detach()
            ctx.warn(
                Caveat(
                    Code.PLUG_IN,
                    f"The corruption {self.name} returned values far above 1, which were clipped to white. Pixels go "
                    "from 0 to 1 here, not to 255.",
                    only=("corrupted", "seen", "unseen", self.name),
                ),
                when=changed.mean() > _FAR_ABOVE_WHITE,
            )
        levels = (changed * LEVELS).add_(_TIE_BREAK).round_().clamp_(0, LEVELS)
        return levels.to(x.dtype).div_(LEVELS)


@dataclass(frozen=True)
class CorruptionPlan:
    """What a model that was trained on corruptions is measured under."""

    seen: tuple[Corruption, ...]
    unseen: tuple[Corruption, ...]
    images: int  # the most test images to corrupt

    @property
    def corruptions(self) -> tuple[Corruption, ...]:
        return self.seen + self.unseen

    def having_seen(self, names: Collection[str]) -> "CorruptionPlan":
        """Return the plan for a model that also trains on images under these."""
        seen = self.seen + tuple(one for one in self.unseen if one.name in names)
        return replace(self, seen=seen, unseen=tuple(one for one in self.unseen if one.name not in names))


def constant(x: Tensor, severity: int, *, small: Sequence[T], large: Sequence[T]) -> T:
    """Return a severity's constant: CIFAR-10-C's for images like these if they are small, else ImageNet-C's."""
    return (small if max(x.shape[2:]) <= _SMALL_SIDE else large)[severity - 1]
