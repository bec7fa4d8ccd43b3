"""The decorators that check a library call's arguments, and complete its docstring."""

import inspect
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import wraps
from typing import ParamSpec, TypeVar, cast

from faultlens.core.base import UserError
from faultlens.core.base.errors import naming_refusals
from faultlens.core.service.library.run import described_methods
from faultlens.core.store.workspace import PathLike, Workspace

P = ParamSpec("P")
T = TypeVar("T")

_RENAMED = {"set": "options", "epsilon": "eps", "attack": "method", "dataset": "data", "no_images": "images"}
_NEAR = 0.6
_VERY_NEAR = 0.8  # so that `steps` is not taken for `eps`


class UnknownArgument(UserError, TypeError):
    """Also a TypeError, which is what Python raises for it."""


def library_call(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse an unknown argument with the nearest name, and the computer's refusals as a UserError."""
    named = list(inspect.signature(function).parameters)
    makes_run = "on_progress" in named

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name not in named:
                hint = _hint(name, named, makes_run)
                refusal = UnknownArgument(f"Unknown argument {name!r} of faultlens.{function.__name__}. {hint}")
                if makes_run:
                    Workspace(cast(PathLike | None, keywords.get("workspace"))).note_no_run(refusal)
                raise refusal
        try:
            with naming_refusals():
                return function(*args, **keywords)
        except UserError as error:  # its message says it all, and a notebook would bury that under our frames
            raise error.with_traceback(None) from error.__cause__

    return checked


def _hint(name: str, named: Sequence[str], makes_run: bool) -> str:
    if _RENAMED.get(name) in named:
        return f"Did you mean {_RENAMED[name]!r}?"
    is_option = makes_run and any(name == one["name"] for method in described_methods() for one in method["options"])
    nearest = get_close_matches(name.lower(), named, n=1, cutoff=_VERY_NEAR if is_option else _NEAR)
    hints = [f"Did you mean {nearest[0]!r}?"] if nearest else []
    if is_option:
        hints.append(f"An option is given as options={{{name!r}: ...}}.")
    return " ".join(hints) or f"It takes: {', '.join(named)}."
