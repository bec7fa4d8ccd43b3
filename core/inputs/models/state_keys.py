"""Puts a checkpoint's weights into a network whose keys are spelt another way."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from faultlens.core.base import Caveat, UserError, brief
from faultlens.core.engine.classifier import load_state
from faultlens.core.inputs.models.adapters import HOW_TO_MERGE, is_adapter_state
from faultlens.core.inputs.models.checkpoint import State, Weights, is_average, other_weights_note

_ADDED_BY_WRAPPING = ("module", "_orig_mod")
_KEYS_SHOWN = 3
_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|relu|conv))\.([12]\.)")  # its official files say norm.1 for norm1
# What a trainer keeps beside the network, and no answer depends on.
_BESIDE = re.compile(r"([^.]*(criterion|loss|accuracy|class_weight|pos_weight|n_averaged)[^.]*|(\w+_)?metrics?)(\..*)?")


def has_shapes_of(network: nn.Module, weights: Weights) -> bool:
    """Say whether the weights that the network has a place for are all of the right shape."""
    own = network.state_dict()
    given, _ = under_own_keys(weights, own)
    return all(value.shape == own[key].shape for key, value in given.items() if key in own)


def load_into(network: nn.Module, weights: Weights) -> tuple[Caveat, ...]:
    """Load every weight and return the caveats, or refuse: the figures of a partly random model mean nothing."""
    own = network.state_dict()
    given, notes = under_own_keys(weights, own)
    misshapen = [
        f"{key} is {list(value.shape)}, not {list(own[key].shape)}"
        for key, value in given.items()
        if key in own and not nn.parameter.is_lazy(own[key]) and value.shape != own[key].shape
    ]
    if misshapen:
        missing = [key for key in own if key not in given]
        unexpected = [key for key in given if key not in own]
    else:
        missing, unexpected = _loaded(network, given, weights.name)
    problems = {"missing": _really_missing(missing, own), "unexpected": unexpected, "of another shape": misshapen}
    found = [f"{len(keys)} {kind} ({'; '.join(keys[:_KEYS_SHOWN])})" for kind, keys in problems.items() if keys]
    if found and is_adapter_state(weights.state):
        raise UserError(
            f"{weights.name} holds a PEFT adapter, which is no whole model. Give the folder that peft's "
            f"save_pretrained wrote, with its adapter_config.json, or {HOW_TO_MERGE}."
        )
    if found:
        raise UserError(
            f"The keys of {weights.name} do not fit the architecture: {', '.join(found)}. Is --model the right one? "
            "If the network is only a part of the checkpoint, name that part with --weights-key."
        )
    return notes


def class_count(network: nn.Module, weights: Weights) -> int | None:
    """Return how many classes the checkpoint has in the place of the network's last layer."""
    heads = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not heads:
        return None
    state, _ = under_own_keys(weights, network.state_dict())
    weight = state.get(f"{heads[-1]}.weight")
    return None if weight is None else len(weight)


def under_own_keys(weights: Weights, own: Mapping[str, Any]) -> tuple[State, tuple[Caveat, ...]]:
    """Undo what DataParallel, torch.compile or a trainer put around the keys. Return the caveats too."""
    names = {_bare(key): key for key in own}
    bare = {_bare(key): value for key, value in weights.state.items()}
    if len(names) < len(own) or len(bare) < len(weights.state):  # the words are the network's own
        names = {key: key for key in own}
        bare = dict(weights.state)
    start, *copies = _prefixes(bare, list(names))
    given: State = {}
    for key, value in bare.items():
        inner = key.removeprefix(start)
        if key.startswith(start) and inner in names:
            given[names[inner]] = value
        elif not (key.startswith(tuple(copies)) or _BESIDE.fullmatch(key) or _BESIDE.fullmatch(inner)):
            is_namesake = inner in own  # from outside the network, so it must not pass for the network's own
            given[f"{key} beside {start}" if is_namesake else inner] = value
    others = [copy.rstrip(".") for copy in copies]
    is_settled = not others or (weights.is_named and not start)
    notes = [] if is_settled else [other_weights_note(weights.name, start.rstrip("."), others)]
    return given, (*weights.notes, *notes)


def _prefixes(state: Mapping[str, Tensor], own: list[str]) -> list[str]:
    """Return what stands before the network's keys in `state`, and then the same for each other whole copy of it."""
    first_and_last = own[:1] + own[-1:]
    prefixes = [key.removesuffix(end) for key in state for end in first_and_last if key.endswith(f".{end}")]
    distinct = dict.fromkeys(["", *prefixes])
    keys_found = {prefix: len([key for key in own if prefix + key in state]) for prefix in distinct}
    most = max(keys_found.values())
    best = [prefix for prefix, count in keys_found.items() if count == most]
    chosen = min(best, key=is_average)
    copies = [prefix for prefix in best if prefix not in (chosen, "") and keys_found[prefix]]
    return [chosen, *copies]


def _bare(key: str) -> str:
    return _DENSENET.sub(r"\1\2", ".".join(part for part in key.split(".") if part not in _ADDED_BY_WRAPPING))


def _loaded(network: nn.Module, state: State, file: str) -> tuple[list[str], list[str]]:
    """Return the missing and the unexpected keys, as the network's own loading code sees them."""
    try:
        result = load_state(network, state, strict=False)
        if result.unexpected_keys:
            # Given no version, a layer takes the keys for old ones and renames them, as torchvision's ViT does.
            with suppress(RuntimeError, ValueError, KeyError):
                result = network.load_state_dict(state, strict=False)
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(f"The weights of {file} do not fit the architecture. {brief(error)}") from error
    return result.missing_keys, result.unexpected_keys


def _really_missing(missing: list[str], own: Mapping[str, Any]) -> list[str]:
    """Leave out batch norm's counters, and tied weights, which safetensors stores only once."""

    def place(key: str) -> object:
        value = own.get(key)
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            return value.data_ptr(), value.shape
        return key

    loaded = {place(key) for key in own.keys() - set(missing)}
    return [key for key in missing if not key.endswith("num_batches_tracked") and place(key) not in loaded]
