"""Chooses the hub that a model comes from."""

import json
from dataclasses import replace
from pathlib import Path

from faultlens.core.base.errors import as_user_error, brief
from faultlens.core.models.blueprint import Blueprint
from faultlens.core.models.checkpoint import Weights
from faultlens.core.models.hubs.from_timm import from_timm
from faultlens.core.models.hubs.from_torchvision import from_torchvision
from faultlens.core.models.hubs.from_transformers import from_transformers

_HUBS = {"torchvision": from_torchvision, "timm": from_timm, "hf": from_transformers}


def from_hub(source: str, weights: Weights | None, arguments: tuple[str, ...]) -> Blueprint:
    """Return the hub's model, with its pretrained weights unless others are given."""
    hub, _, name = source.partition(":")
    advice = "Check its name and your network, or give a checkpoint as --weights."
    if arguments:
        advice = "Check --model-arg."
    with as_user_error(lambda error: f"Cannot load {source}. {advice} {brief(error)}"):
        return _HUBS[hub](name, weights, arguments)


def from_folder(folder: Path, weights: Weights | None, arguments: tuple[str, ...]) -> Blueprint:
    """Return the model that transformers' `save_pretrained`, or timm's `save_for_hf`, wrote."""
    problem = f"Cannot load {folder.name} as a folder that save_pretrained wrote."
    with as_user_error(lambda error: f"{problem} {brief(error)}"):
        if "architecture" in json.loads((folder / "config.json").read_bytes()):
            plan = from_timm(f"local-dir:{folder}", weights, arguments)
        else:
            plan = from_transformers(str(folder), weights, arguments)
    return replace(plan, name=folder.name, source=str(folder))
