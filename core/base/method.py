"""A method is a named, frozen set of options. Attacks, selectors, trainers and studies are all methods."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Method:
    """Holds options only. Whatever changes while it runs lives in locals or a returned object."""

    kind: ClassVar[str]
    name: ClassVar[str]
    title: ClassVar[str]
    paper: ClassVar[str] = ""

    @classmethod
    def traits(cls) -> dict[str, Any]:
        """Return what else a front end should know of it."""
        return {}


def option(
    default: T,
    *,
    help: str,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] | None = None,
    title: str | None = None,
) -> T:
    """Declare an option: it becomes a widget, a `--set` key and a line of `faultlens methods`.

    Its annotation may be bool, int, float, str, a tuple of one of these, or a kind of Method; with `| None`,
    None stands for "auto". `title` is the widget's label, where the option's name would not do.
    """
    return field(default=default, metadata={"help": help, "low": low, "high": high, "choices": choices, "title": title})
