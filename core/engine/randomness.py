"""The sources of a network's random numbers: the global generators, its own, and the system's entropy."""

import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.references import GENERATORS, held_by, is_library, named_globals, reached_from

SEEDS = 1 << 32  # as many as every kind of generator takes

_TORCH_SEEDS = 1 << 63
_FOUND: WeakKeyDictionary[nn.Module, list[Any]] = WeakKeyDictionary()
_GLOBAL = (torch.default_generator, random.seed.__self__, np.random.mtrand._rand)  # type: ignore[attr-defined]
_ENTROPY = (os.urandom, getattr(os, "getrandom", os.urandom))


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed every global source of randomness that a user's model might draw from."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    with backend_of(device).seeded(seed % _TORCH_SEEDS):
        np.random.seed(seed % SEEDS)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


@contextmanager
def drawing_from(seed: int, network: nn.Module, device: torch.device) -> Iterator[None]:
    """Seed the global generators and the network's own, and give each its state back afterwards."""
    generators = _own_generators(network)
    states = list(map(_state, generators))
    for number, generator in enumerate(generators, 1):
        _seed(generator, (seed + number) % SEEDS)
    try:
        with seeded(device, seed):
            yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            _restore(generator, state)


def draws_privately(network: nn.Module, call: Callable[[], object]) -> bool:
    """Say whether `call` draws from a generator of the network's own, or asks the system for entropy."""
    generators = _own_generators(network)
    before = list(map(_comparable_state, generators))
    asks_for_entropy = False

    def watch(frame: FrameType, event: str, function: Any) -> None:
        nonlocal asks_for_entropy
        if event == "c_call":
            asks_for_entropy |= function in _ENTROPY or function.__qualname__ == "Generator.seed"
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            asks_for_entropy |= frame.f_locals["a"] is None

    profiler = sys.getprofile()
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(profiler if callable(profiler) else None)  # cProfile's cannot be put back
    return asks_for_entropy or list(map(_comparable_state, generators)) != before


def random_states() -> object:
    """Return the states of the global generators, to compare with later ones."""
    return list(map(_comparable_state, _GLOBAL))


def _own_generators(network: nn.Module) -> list[Any]:
    if network not in _FOUND:
        _FOUND[network] = [
            value.bit_generator if isinstance(value, np.random.Generator) else value
            for value in reached_from(network, _held_or_imported).values()
            if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom) and value not in _GLOBAL
        ]
    return _FOUND[network]


def _held_or_imported(value: Any) -> Iterable[Any]:
    """Look also where no copy follows: in a helper's class, an imported module, and the file that defines a class."""
    yield from held_by(value)
    yield type(value)
    if isinstance(value, type) and issubclass(value, nn.Module) and (file := sys.modules.get(value.__module__)):
        yield from (one for one in list(vars(file).values()) if isinstance(one, GENERATORS))
    if isinstance(value, FunctionType):
        for module in named_globals(value).values():
            if isinstance(module, ModuleType) and not is_library(module.__name__):
                yield from (vars(module).get(name) for name in value.__code__.co_names)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _comparable_state(generator: Any) -> str:
    state = _state(generator)
    return repr(state.tolist() if isinstance(state, torch.Tensor) else state)


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)
