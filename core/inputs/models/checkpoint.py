"""Reads weights as people save them, without running any code that the file holds."""

import argparse
import collections
import pathlib
import pickle
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from faultlens.core.base import Caveat, Code, UserError, brief
from faultlens.core.base.errors import as_user_error
from faultlens.core.inputs.models.pickles import is_newer_pickle, rewrite_as_protocol_2

State = dict[str, Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights", "module")
_NOT_A_MODEL = re.compile(
    r"optim|^opt\b|sched|scaler|callbacks|loops|rng|criterion|loss|metric|hyper|args|config|history"
)
_AVERAGED = re.compile(r"(^|[_.])(ema|swa)($|[_.])|averag|shadow")
_DEEPEST = 3  # entries inside entries
_SAFETENSORS_LENGTH_BYTES = 8  # before its header, which is JSON
_OTHERS_SHOWN = 4
_USUAL_KEY = "."  # as --weights-key, for weights that have no key
_PREFIXES_SHOWN = 6


@dataclass(frozen=True)
class Weights:
    state: State
    name: str = "the checkpoint"
    notes: tuple[Caveat, ...] = ()
    is_named: bool = False  # the user chose them, with --weights-key


def read_weights(path: Path, trusted: bool = False, key: str | None = None) -> Weights:
    """Return the entry `key`, or the usual one. The user is told of other weights that the file holds."""
    stored = _stored(path, trusted)
    every = _entries(stored)
    entries = {name: state for name, state in every.items() if _is_a_model(name) or name == key}
    if not entries:
        held = f"a {type(stored).__name__}"
        if isinstance(stored, Mapping):
            held = ", ".join(map(str, stored)) or "nothing"
        raise UserError(f"{path.name} holds no model's weights. It has: {held}.")
    if key is not None:
        named = _usual_entry(entries, path.name) if key == _USUAL_KEY else key
        return Weights(_named_entry(entries, named, path.name), path.name, is_named=True)
    chosen = _usual_entry(entries, path.name)
    others = [name for name in entries if name not in (chosen, "") and _are_rivals(entries[chosen], entries[name])]
    if chosen and isinstance(stored, Mapping):  # an average may be kept as a bare list, which cannot be loaded
        averages = [
            str(name) for name, value in stored.items() if is_average(str(name)) and isinstance(value, Mapping | list)
        ]
        others += [name for name in averages if not any(entry.startswith(name) for entry in entries)]
    notes = (other_weights_note(path.name, chosen, others),) if others else ()
    return Weights(entries[chosen], path.name, notes)


def other_weights_note(file: str, chosen: str, others: list[str]) -> Caveat:
    where = f"under {chosen}" if chosen else "at the top"
    return Caveat(
        Code.GUESSED_WEIGHTS,
        f"The weights {where} of {file} were loaded. It also holds {', '.join(others[:_OTHERS_SHOWN])}. Say which are "
        f"meant: `--weights-key {chosen or _USUAL_KEY}` for these, or `--weights-key {others[0]}`.",
    )


def _are_rivals(chosen: State, other: State) -> bool:
    """Say whether `other` could be other weights for the same network, and not a mean and std, or the same again."""
    if chosen.keys() == other.keys() and all(torch.equal(chosen[key], other[key]) for key in chosen):
        return False
    own_shapes = {value.shape for value in chosen.values()}
    return any(value.ndim > 1 and value.shape in own_shapes for value in other.values())


def is_average(name: str) -> bool:
    return bool(_AVERAGED.search(name.lower()))


def _stored(path: Path, trusted: bool) -> Any:
    with path.open("rb") as file, as_user_error(partial(_why_unreadable, path.name), reword_ours=True):
        if _is_safetensors(file):
            return load(file.read())
        if trusted:
            return torch.load(file, map_location="cpu", weights_only=False)
        if not is_newer_pickle(file):
            return _load_safely(file)
        with tempfile.TemporaryFile() as rewritten:
            rewrite_as_protocol_2(file, rewritten)
            return _load_safely(rewritten)


def _is_safetensors(file: IO[bytes]) -> bool:
    file.read(_SAFETENSORS_LENGTH_BYTES)
    header_start = file.read(1)
    file.seek(0)
    return header_start == b"{"


def _load_safely(file: IO[bytes]) -> Any:
    with torch.serialization.safe_globals(_plain_data()):
        return torch.load(file, map_location="cpu", weights_only=True)


def _why_unreadable(file: str, error: Exception) -> str:
    if code := _refused_code(error):
        return (
            f"{file} holds {code}, and loading that can run code. Save the model's state_dict() instead, or, "
            "if you trust the file, add --trust-code on the command line."
        )
    cause = "" if isinstance(error, pickle.UnpicklingError) else f" {brief(error, 150)}"
    return f"{file} is not a whole PyTorch or safetensors checkpoint.{cause}"


def _refused_code(error: Exception) -> str | None:
    """Return what the safe loader would not build, if that is why it failed."""
    needed = re.search(r"GLOBAL (\S+)|but got <class '([^']+)'>", str(error))
    if needed and isinstance(error, pickle.UnpicklingError):
        return needed[1] or needed[2]
    return "TorchScript" if "TorchScript" in str(error) else None


def _entries(stored: Any, path: str = "", depth: int = 0) -> dict[str, State]:
    """Return each set of weights in a checkpoint under its dotted key; "" is for those at the top."""
    if isinstance(stored, nn.Module):
        return {path: dict(stored.state_dict())}
    if not isinstance(stored, Mapping) or depth > _DEEPEST:
        return {}
    found: dict[str, State] = {}
    tensors = {str(key): value for key, value in stored.items() if isinstance(value, Tensor)}
    if any(value.ndim for value in tensors.values()):  # and not just a best accuracy
        found[path] = tensors
    for key, value in stored.items():
        found |= _entries(value, f"{path}.{key}".lstrip("."), depth + 1)
    return found


def _is_a_model(name: str) -> bool:
    """Tell `optimizer.state.0` from `best_loss_model` and `callbacks.EMA`."""
    other = _NOT_A_MODEL.search(name.lower())
    return other is None or "model" in name.lower()[other.start() :] or is_average(name)


def _usual_entry(entries: dict[str, State], file: str) -> str:
    wrapped = [name for name in entries if all(part in _WRAPPERS for part in name.split("."))]
    if wrapped:
        return min(wrapped, key=lambda name: (_WRAPPERS.index(name.partition(".")[0]), -name.count(".")))
    largest = max(map(len, entries.values()))
    likely = [name for name, state in entries.items() if len(state) > largest / 2]
    likely = [name for name in likely if not is_average(name)] or likely
    if len(likely) > 1 and "" not in likely:
        raise UserError(f"{file} holds several sets of weights: {', '.join(likely)}. Choose one with --weights-key.")
    return min(likely)


def _named_entry(entries: dict[str, State], key: str, file: str) -> State:
    """Return an entry, the only one inside an entry, or the weights whose own keys begin with `key`."""
    if key in entries:
        return entries[key]
    if inside := {name: state for name, state in entries.items() if name.startswith(f"{key}.")}:
        return entries[_usual_entry(inside, file)]
    for name, state in entries.items():
        start = key.removeprefix(f"{name}.") + "."
        if chosen := {own.removeprefix(start): value for own, value in state.items() if own.startswith(start)}:
            return chosen
    offered = [name for name in entries if name]
    if len(entries) == 1:
        (state,) = entries.values()
        prefixes = {own.partition(".")[0] for own in state if own.count(".") > 1}
        offered += sorted(prefixes)[:_PREFIXES_SHOWN]
    raise UserError(f"{file} has no weights under {key!r}. It has: {', '.join(offered) or 'only bare weights'}.")


def _plain_data() -> list[Any]:
    """Return what training scripts save beside the weights. None of it runs code."""
    scalar = np.float64(0).__reduce__()[0]
    array = np.zeros(0).__reduce__()[0]
    from_buffer = np.zeros(1).__reduce_ex__(5)[0]
    before_numpy_2 = [(scalar, "numpy.core.multiarray.scalar"), (array, "numpy.core.multiarray._reconstruct")]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    # A path of one system cannot be built on another, and Python 3.13 keeps the classes elsewhere.
    paths = [
        (pure, f"{module}.{name}")
        for pure, name in ((pathlib.PurePosixPath, "PosixPath"), (pathlib.PureWindowsPath, "WindowsPath"))
        for module in ("pathlib", "pathlib._local")
    ]
    others = [argparse.Namespace, collections.defaultdict, dict, list, TorchVersion]
    return [scalar, array, from_buffer, *before_numpy_2, np.dtype, np.ndarray, *dtypes, *paths, *others]
