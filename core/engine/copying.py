"""Copies of a network that never run the original.

`deepcopy` leaves functions as they are, so a wrapped `forward`, a hook or a method that names a global would still use
the original's layers. Each such function is made again, around the copy's.
"""

import copy
import random
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from faultlens.core.base import UserError
from faultlens.core.engine.references import CODE, GENERATORS, held_by, named_globals, reached_from

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_STATE = (Tensor, dict, list, set, deque, *GENERATORS)
_UNCOMPILED = "_torchdynamo_orig_callable"
_NOT_INDEPENDENT = (
    "faultlens works on a copy of the model, but the copy would still use {what}, through a reference that cannot be "
    "copied, such as an attribute of an imported module or a cached function. Keep every layer and weight as an "
    "attribute of the model, and reach it through `self`."
)


def independent_copy(network: ModuleT) -> ModuleT:
    with torch.no_grad():  # or a TorchScript module's weights come out as computed, and cannot be frozen
        duplicate = _Copier(network).copy_of(network)
    theirs = {id(part) for part in (*network.modules(), *network.parameters(), *network.buffers())}
    for part in (*duplicate.modules(), *duplicate.parameters(), *duplicate.buffers()):
        if id(part) in theirs:
            raise TypeError(f"a __deepcopy__ method has the copy share a {type(part).__name__} with the original")
    return duplicate


class _Copier:
    def __init__(self, network: nn.Module) -> None:
        self._everything = reached_from(network, held_by)
        self._tied = _tied_to(network, self._everything)
        self._memo: dict[int, Any] = {}
        self._unfinished: dict[int, Callable[[], None]] = {}  # by the id of a new function: what completes it
        self._subclasses: dict[type, type] = {}
        for key, value in self._everything.items():
            if isinstance(value, ModuleType | random.SystemRandom):
                self._memo[key] = value
            elif isinstance(value, Tensor) and not value.is_leaf:  # as weight_norm leaves, and deepcopy refuses
                self._memo[key] = value.detach().clone()
            elif key in self._tied and (new := self._begun(value)):
                self._memo[key] = new

    def copy_of(self, network: ModuleT) -> ModuleT:
        duplicate = copy.deepcopy(network, self._memo)
        has_tied_code = any(isinstance(self._everything[key], type) for key in self._tied) or self._unfinished
        # Only what the copy holds is completed: a network may leave parts behind, as Lightning does its trainer.
        while has_tied_code and (steps := self._steps_left(duplicate)):
            for step in steps:
                step()
        return duplicate

    def _steps_left(self, duplicate: nn.Module) -> list[Callable[[], None]]:
        steps = []
        for key, value in reached_from(duplicate, held_by).items():
            if key in self._unfinished:
                steps.append(self._unfinished.pop(key))
            elif isinstance(value, nn.Module) and key not in self._everything and id(type(value)) in self._tied:
                steps.append(partial(self._give_own_class, value))
        return steps

    def _copied(self, value: Any) -> Any:
        return copy.deepcopy(value, self._memo) if id(value) in self._tied else value

    def _begun(self, value: Any) -> Callable[..., Any] | None:
        """Return what will take the place of a callable, if `deepcopy` would not copy it properly."""
        if isinstance(value, FunctionType) and _is_compiled(value):  # the copy runs eagerly
            return self._forwarder(lambda: self._copied(vars(value)[_UNCOMPILED]))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType) and id(value.__func__) in self._tied:
            return self._forwarder(lambda: MethodType(self._copied(value.__func__), self._copied(value.__self__)))
        if isinstance(value, BuiltinMethodType):
            return self._forwarder(lambda: getattr(self._copied(value.__self__), value.__name__))
        if type(value) is weakref.ref:
            return self._forwarder(lambda: weakref.ref(self._copied(value())))
        return None

    def _forwarder(self, make_target: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
        target: list[Callable[..., Any]] = []

        def forward(*args: Any, **kwargs: Any) -> Any:
            return target[0](*args, **kwargs)

        self._unfinished[id(forward)] = lambda: target.append(make_target())
        return forward

    def _function(self, old: FunctionType) -> FunctionType:
        old_cells = old.__closure__ or ()
        cells = [self._memo.setdefault(id(cell), CellType()) if id(cell) in self._tied else cell for cell in old_cells]
        tied_globals = {name: value for name, value in named_globals(old).items() if id(value) in self._tied}
        scope = dict(old.__globals__) if tied_globals else old.__globals__
        new = FunctionType(old.__code__, scope, old.__name__, closure=tuple(cells))

        def complete() -> None:
            for old_cell, cell in zip(old_cells, cells, strict=True):
                if cell is not old_cell:
                    cell.cell_contents = self._copied(old_cell.cell_contents)
            scope.update({name: self._copied(value) for name, value in tied_globals.items()})
            new.__defaults__ = self._copied(old.__defaults__)
            new.__kwdefaults__ = self._copied(old.__kwdefaults__)
            vars(new).update(self._copied(vars(old)))

        self._unfinished[id(new)] = complete
        return new

    def _give_own_class(self, layer: nn.Module) -> None:
        """Its class has methods or attributes that lead to the original, which a subclass replaces."""
        old = type(layer)
        if old not in self._subclasses:
            members = {name: value for base in reversed(old.__mro__) for name, value in vars(base).items()}
            own = {
                name: self._copied(value)
                for name, value in members.items()
                if id(value) in self._tied and not isinstance(value, staticmethod | classmethod)
            }
            self._subclasses[old] = type(old.__name__, (old,), {**own, "__module__": old.__module__})
        layer.__class__ = self._subclasses[old]


def _is_compiled(function: FunctionType) -> bool:
    """A wrapper around a compiled function takes over its attributes, but is not itself of the compiler."""
    return _UNCOMPILED in vars(function) and function.__globals__.get("__name__") == "torch._dynamo.eval_frame"


def _tied_to(network: nn.Module, everything: dict[int, Any]) -> set[int]:
    """Return the ids of all that leads to a layer, or to state of which the copy gets its own."""
    owned = reached_from(network, lambda value: () if isinstance(value, CODE) else held_by(value))
    holders = defaultdict[int, list[Any]](list)
    for value in everything.values():
        for part in held_by(value):
            # A function keeps the classes that it names, or `super()` would come round to the old method again.
            if not isinstance(part, type) or isinstance(value, type):
                holders[id(part)].append(value)
    roots: list[Any] = [value for value in everything.values() if isinstance(value, nn.Module)]
    roots += [value for value in owned.values() if isinstance(value, _STATE)]
    return reached_from(roots, lambda value: roots if value is roots else holders[id(value)]).keys() - {id(roots)}


@contextmanager
def kept_apart(duplicate: nn.Module, original: nn.Module) -> Iterator[None]:
    """Refuse, before it can change anything, each step that uses the layers or weights of `original`."""
    theirs = set(map(id, original.modules()))
    ours = reached_from(duplicate, held_by)
    thread = threading.get_ident()

    def before_a_layer(layer: nn.Module, _: object) -> None:
        learns_from_calls = layer.training and any(True for _ in layer.buffers(recurse=False))
        is_external = id(layer) in theirs or (learns_from_calls and id(layer) not in ours)
        if is_external and threading.get_ident() == thread:
            raise UserError(_NOT_INDEPENDENT.format(what=f"the original's {type(layer).__name__}"))

    with nn.modules.module.register_module_forward_pre_hook(before_a_layer), _WithoutWeightsOf(original):
        yield


class _WithoutWeightsOf(TorchFunctionMode):
    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        named = (*original.named_parameters(), *original.named_buffers())
        self._names = {address: name for name, value in named if (address := _address(value))}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in tree_leaves((args, kwargs)):
            if name := self._names.get(_address(value)):
                raise UserError(_NOT_INDEPENDENT.format(what=f"the original's {name}"))
        return func(*args, **(kwargs or {}))


def _address(value: Any) -> int:
    """Return where a tensor's memory begins, which its views share; 0 for anything without memory."""
    has_memory = type(value) in (Tensor, nn.Parameter) and torch._C._has_storage(value)
    return value.untyped_storage().data_ptr() if has_memory else 0
