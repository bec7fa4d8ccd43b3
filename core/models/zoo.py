"""The built-in architectures, and the weights that ship with them."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from safetensors.torch import load
from torch import Tensor, nn

from faultlens.core.base.errors import unknown
from faultlens.core.models import lenet

_MODULES = dict.fromkeys(lenet.NAMES, lenet)
ARCHITECTURES = tuple(_MODULES)


def build(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    """Return the architecture with random weights, for images of `shape`."""
    if name not in _MODULES:
        raise unknown("architecture", name, ARCHITECTURES)
    network: nn.Module = _MODULES[name].build(name, shape, classes)
    return network


@cache
def entries() -> dict[str, dict[str, Any]]:
    """Return the record of each set of shipped weights, under a name such as `lenet5-pgd@mnist`."""
    records: dict[str, dict[str, Any]] = json.loads((files("faultlens.assets") / "weights" / "zoo.json").read_bytes())
    return records


def weights(entry: str) -> dict[str, Tensor]:
    return load((files("faultlens.assets") / "weights" / entries()[entry]["file"]).read_bytes())


def names_by_family() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in entries():
        name, _, family = entry.partition("@")
        found.setdefault(family, []).append(name)
    return found
