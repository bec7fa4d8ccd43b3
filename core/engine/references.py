"""Everything that a network can reach when it runs: its attributes, and what its own code closes over or names."""

import dis
import gc
import logging
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random, torch.Generator)
CODE = (types.FunctionType, types.BuiltinMethodType, type, types.ModuleType)  # which `deepcopy` does not copy

_PLAIN = (str, bytes, int, float, types.NoneType)
_NOT_ENTERED = (
    Tensor,
    fx.Graph,
    logging.Logger,
    threading.Thread,
    types.CodeType,
    types.FrameType,
    types.ModuleType,
    *GENERATORS,
)

Held = Callable[[Any], Iterable[Any]]


def reached_from(start: object, held: Held) -> dict[int, Any]:
    """Return `start`, what it holds, what that holds and so on, by id, in an order that repeats."""
    found = {id(start): start}
    waiting = [start]
    while waiting:
        for value in held(waiting.pop()):
            if not isinstance(value, _PLAIN) and id(value) not in found:
                found[id(value)] = value
                waiting.append(value)
    return found


def held_by(value: Any) -> Iterable[Any]:
    """Return what an object refers to. A library's code is not followed into its globals."""
    if isinstance(value, _NOT_ENTERED):
        return ()
    if isinstance(value, types.FunctionType):
        own = (value.__defaults__, value.__kwdefaults__, vars(value))
        return [*own, *(value.__closure__ or ()), *named_globals(value).values()]
    if isinstance(value, type):
        return () if is_library(str(value.__module__)) else [*vars(value).values(), *value.__bases__]
    if type(value) is weakref.ref:
        return [value()] if isinstance(value(), nn.Module) else ()
    parts = [part for part in gc.get_referents(value) if not isinstance(part, type)]
    return [*parts, type(value)] if isinstance(value, nn.Module) else parts


def named_globals(function: types.FunctionType) -> dict[str, Any]:
    if is_library(str(function.__globals__.get("__name__"))):
        return {}
    names = _global_names(function.__code__)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


@cache
def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    is_installed = bool({"site-packages", "dist-packages"} & set(file.parts))
    return is_installed or package in sys.stdlib_module_names or package == "faultlens"


@cache
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    return tuple(_loaded_globals(code))


def _loaded_globals(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _loaded_globals(constant)
