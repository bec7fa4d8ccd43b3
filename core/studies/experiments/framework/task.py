"""One unit of an experiment's work, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from faultlens.core.base.caveats import Caveat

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
