"""Reads weights as people save them, without running any code that the file holds."""

import argparse
import collections
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from faultlens.core.base.errors import UserError, brief

State = dict[str, Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights", "module")
_ADDED_BY_WRAPPING = ("module", "_orig_mod")


def read_weights(path: Path, trusted: bool = False) -> State:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return load_file(path)
        with torch.serialization.safe_globals(_plain_data()):
            stored = torch.load(path, map_location="cpu", weights_only=not trusted)
    except Exception as error:
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if needed or "TorchScript" in str(error):
            what = needed[1] if needed else "TorchScript"
            raise UserError(
                f"{path.name} holds {what}, and loading that can run code. Save the model's state_dict() instead, or, "
                "if you trust the file, add --trust-code on the command line."
            ) from error
        cause = "" if isinstance(error, pickle.UnpicklingError) else f" {brief(error, 150)}"
        raise UserError(f"{path.name} is not a whole PyTorch or safetensors checkpoint.{cause}") from error
    return _unwrapped(stored, path.name)


def load_into(network: nn.Module, state: Mapping[str, Tensor], what: str) -> None:
    """Load every weight, or refuse: a partly random model would give figures that mean nothing."""
    own = network.state_dict()
    given = _renamed(state, own)
    optional = {key for key in own if key.endswith("num_batches_tracked")}
    problems = {
        "missing": [key for key in own if key not in given and key not in optional],
        "unexpected": [key for key in given if key not in own],
        "of another shape": [
            f"{key} is {list(value.shape)}, not {list(own[key].shape)}"
            for key, value in given.items()
            if key in own and not nn.parameter.is_lazy(own[key]) and value.shape != own[key].shape
        ],
    }
    found = [f"{len(keys)} {kind} ({'; '.join(keys[:3])})" for kind, keys in problems.items() if keys]
    if found:
        raise UserError(
            f"The keys of {what} do not fit the architecture: {', '.join(found)}. Is --model the right one?"
        )
    network.load_state_dict({**{key: own[key] for key in optional}, **given})


def class_count(network: nn.Module, state: Mapping[str, Tensor]) -> int | None:
    """Return how many classes `state` has in the place of the network's last layer."""
    heads = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    weight = _renamed(state, network.state_dict()).get(f"{heads[-1]}.weight") if heads else None
    return None if weight is None else len(weight)


def _renamed(state: Mapping[str, Tensor], own: Mapping[str, Any]) -> State:
    """Return `state` under the network's keys, whatever DataParallel, torch.compile or a trainer put around them."""
    names = {_bare(key): key for key in own}
    bare = {_bare(key): value for key, value in state.items()}
    if len(names) < len(own) or len(bare) < len(state):  # the words are the network's own, and tell layers apart
        return dict(state)
    if not names.keys() & bare.keys() and len({key.partition(".")[0] for key in bare}) == 1:
        inner = {key.partition(".")[2]: value for key, value in bare.items()}
        bare = inner if names.keys() & inner.keys() else bare
    return {names.get(key, key): value for key, value in bare.items()}


def _bare(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _ADDED_BY_WRAPPING)


def _unwrapped(stored: Any, name: str) -> State:
    if isinstance(stored, nn.Module):
        return dict(stored.state_dict())
    if not isinstance(stored, Mapping):
        raise UserError(f"{name} holds a {type(stored).__name__}, not a model's weights.")
    for key in _WRAPPERS:
        if isinstance(stored.get(key), Mapping | nn.Module):
            return _unwrapped(stored[key], name)
    tensors = {str(key): value for key, value in stored.items() if isinstance(value, Tensor)}
    if not tensors:
        raise UserError(f"{name} holds no weights under state_dict or model. It has: {', '.join(map(str, stored))}.")
    return tensors


def _plain_data() -> list[Any]:
    """Return what training scripts save beside the weights. None of it runs code."""
    scalar, array = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    before_numpy_2 = [(scalar, "numpy.core.multiarray.scalar"), (array, "numpy.core.multiarray._reconstruct")]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    others = [argparse.Namespace, collections.defaultdict, dict, list, type(Path())]
    return [scalar, array, *before_numpy_2, np.dtype, np.ndarray, *dtypes, *others]
