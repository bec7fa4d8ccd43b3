"""Checks on what an attack from outside the package does with its batch."""

from collections.abc import Callable

from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.runtime.context import Context

_FAR_OUTSIDE = 2  # times the budget; an attack that only leaves its last step to be projected stays nearer
_FLOAT_SLACK = 1e-4


def described(value: object) -> str:
    """Say what a method returned, for an error."""
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def checked_candidates(
    name: str, perturb: Callable[[Tensor, Tensor], object], x: Tensor, y: Tensor, threat: LpBall, ctx: Context
) -> Tensor:
    """Run `perturb` on copies: a change in place would move the very images that the budget is measured from."""
    images = perturb(x.clone(), y.clone())
    if not isinstance(images, Tensor) or images.shape != x.shape or not images.is_floating_point():
        raise UserError(
            f"`perturb` of {name} must return one tensor of floats, of the shape it gets, {tuple(x.shape)}. It "
            f"returned {described(images)}."
        )
    images = images.detach().to(x)
    ctx.warn(
        Caveat(
            Code.PLUG_IN,
            f"{name} returned images far outside the budget, which were pulled back into it and may be weaker for "
            "that. `perturb` should return the changed images, not the change, with pixels from 0 to 1.",
            only=("broken",),
        ),
        when=(threat.size(images - x) > _FAR_OUTSIDE * threat.eps + _FLOAT_SLACK).any(),
    )
    return images
