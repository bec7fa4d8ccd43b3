"""Keeps an accelerator busy. It works through a queue, which runs dry whenever Python waits for it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from faultlens.core.engine.backends import backend_of

_MANY_VALUES = 1 << 16
_SEEDS = 1 << 62


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU without waiting, which takes pinned memory."""
    if not (backend_of(device).takes_pinned_memory and values.is_cpu):
        return values.to(device)
    return values.pin_memory().to(device, non_blocking=True)


def random_on(device: torch.device, draw: Callable[..., Tensor], shape: Sequence[int], rng: torch.Generator) -> Tensor:
    """Return `draw` (torch.rand or torch.randn) of `shape` on the device.

    An accelerator draws many values itself, from a seed that `rng` gives. They repeat there, but are not the CPU's.
    """
    backend = backend_of(device)
    if not backend.is_accelerator or math.prod(shape) < _MANY_VALUES:
        return to_device(draw(tuple(shape), generator=rng), device)
    seed = int(torch.randint(_SEEDS, (), generator=rng))
    return draw(tuple(shape), generator=backend.new_generator().manual_seed(seed), device=device)


def may_wait(device: torch.device, step: int) -> bool:
    """Say whether a loop may read a value after this step, counted from 0. On a CPU that costs nothing."""
    return (step + 1) % backend_of(device).steps_between_waits == 0
