"""One unit of an experiment's work, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from torch import Tensor

from faultlens.core.base import Caveat, Rate, share
from faultlens.core.results.experiments import Figure

Row = dict[str, Any]
Tensors = dict[str, Tensor]

EPOCH_PASSES = 2  # what training costs for each image and epoch


@dataclass(frozen=True)
class TaskResult:
    tables: dict[str, list[Row]] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=dict)  # for the tasks that need this one
    caveats: list[Caveat] = field(default_factory=list)


@dataclass(frozen=True)
class Task:
    key: str  # names its stored result and seeds torch, so it never changes
    work: Callable[..., TaskResult]  # (testbed, context, the tensors of each task in `needs`)
    passes: float  # its cost, as `Study.passes` counts it
    needs: tuple[str, ...] = ()


def points(figure: Figure, group: str, values: Mapping[str, Any], x: float = 0, repeat: int = 0) -> list[Row]:
    """Return rows of the table `results`, from rates or plain numbers."""
    where = {"figure": figure.key, "group": group, "x": float(x), "repeat": repeat}
    return [{**where, "measure": name, **_value_columns(value)} for name, value in values.items()]


def _value_columns(value: Any) -> Row:
    if isinstance(value, dict):
        return {"value": share(cast(Rate, value)), **value}
    return {"value": value}
