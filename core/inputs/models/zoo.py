"""The built-in architectures, and the weights that ship with them."""

import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor, nn

from faultlens.core.base import UserError, unknown
from faultlens.core.inputs.models import googlenet, lenet, minicnn, resnet, sadl, vgg

_MODULES = {name: module for module in (lenet, minicnn, sadl, vgg, resnet, googlenet) for name in module.NAMES}
ARCHITECTURES = tuple(_MODULES)
_WIDEST = 8
_FOR_PHOTOGRAPHS = {
    "source": "resnet20-photo",
    "shape": [3, 224, 224],
    "preprocessing": {"resize": "224", "crop": "224x224"},
}
_WITH_WIDTH = re.compile(r"(.+)-x(\d*\.?\d+)")


def parse(name: str) -> tuple[str, float]:
    """Return the architecture and its relative width: `vgg16-x0.25` has a quarter of the filters."""
    match = _WITH_WIDTH.fullmatch(name.lower())
    return (match[1], float(match[2])) if match else (name.lower(), 1.0)


def parse_known(name: str) -> tuple[str, float]:
    architecture, width = parse(name)
    if architecture not in _MODULES:
        raise unknown("architecture", architecture, ARCHITECTURES)
    if not 0 < width <= _WIDEST:
        raise UserError(f"The width of {name} must be above 0 and at most {_WIDEST}.")
    return architecture, width


def build(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    """Return the architecture with random weights, for images of `shape`."""
    architecture, width = parse_known(name)
    try:
        network: nn.Module = _MODULES[architecture].build(architecture, shape, classes, width)
        with torch.no_grad():
            network.eval()(torch.zeros(1, *shape))
    except RuntimeError as error:
        raise UserError(f"{name} does not fit images of {shape[1]}x{shape[2]}. Give another --resize.") from error
    return network


def entries() -> dict[str, dict[str, Any]]:
    """Return the record of each shipped classifier, under a name such as `lenet5-pgd@mnist`."""
    trained = {name: record for name, record in _records().items() if not name.startswith("cyclegan@")}
    return trained | {"resnet20-photo@photos": trained["resnet20@cifar10"] | _FOR_PHOTOGRAPHS}


def generators() -> dict[str, dict[str, Any]]:
    """Return the record of each shipped CycleGAN, under the name of its data set."""
    return {name.partition("@")[2]: record for name, record in _records().items() if name.startswith("cyclegan@")}


@cache
def _records() -> dict[str, dict[str, Any]]:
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
