"""Chooses the hub that a model comes from."""

import json
from dataclasses import replace
from pathlib import Path

from faultlens.core.base import UserError, brief
from faultlens.core.base.errors import as_user_error
from faultlens.core.base.model_names import ADAPTER_CONFIG
from faultlens.core.inputs.models.adapters import base_of, with_adapter
from faultlens.core.inputs.models.checkpoint import Weights
from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.hubs.from_timm import from_timm
from faultlens.core.inputs.models.hubs.from_torchvision import from_torchvision
from faultlens.core.inputs.models.hubs.from_transformers import (
    from_transformers,
    has_processor,
    named_classes,
    saved_steps,
)
from faultlens.core.inputs.models.spec import ModelSpec

_HUBS = {"torchvision": from_torchvision, "timm": from_timm, "hf": from_transformers}


def from_hub(source: str, weights: Weights | None, arguments: tuple[str, ...]) -> ModelSpec:
    """Return the hub's model, with its pretrained weights unless others are given."""
    hub, _, name = source.partition(":")
    advice = "Check its name and your network, or give a checkpoint as --weights."
    if arguments:
        advice = "Check --model-arg."
    with as_user_error(lambda error: f"Cannot load {source}. {advice} {brief(error)}"):
        if hub == "hf" and (adapter := _adapter_folder(name)):
            return replace(_from_adapter(adapter, weights, arguments), name=source)
        return _HUBS[hub](name, weights, arguments)


def from_folder(folder: Path, weights: Weights | None, arguments: tuple[str, ...]) -> ModelSpec:
    """Return the model that the `save_pretrained` of transformers or peft, or timm's `save_for_hf`, wrote."""
    problem = f"Cannot load {folder.name} as a folder that save_pretrained wrote."
    with as_user_error(lambda error: f"{problem} {brief(error)}"):
        if (folder / ADAPTER_CONFIG).is_file():
            return replace(_from_adapter(folder, weights, arguments), name=folder.name)
        if "architecture" in json.loads((folder / "config.json").read_bytes()):
            plan = from_timm(f"local-dir:{folder}", weights, arguments)
        else:
            plan = from_transformers(str(folder), weights, arguments)
    return replace(plan, name=folder.name, source=str(folder))


def _adapter_folder(name: str) -> Path | None:
    """Return where the adapter lies, if that is what the hub holds under this name."""
    if not import_extra("transformers").utils.find_adapter_config_file(name):
        return None
    if Path(name).is_dir():
        return Path(name)
    hub = import_extra("huggingface_hub", "transformers")
    return Path(hub.snapshot_download(name, allow_patterns=["*.json", "adapter_model.*"]))


def _from_adapter(folder: Path, weights: Weights | None, arguments: tuple[str, ...]) -> ModelSpec:
    """Its source is the base's: that and a whole set of weights make the model again."""
    if weights:
        raise UserError(f"{folder.name} is a PEFT adapter, so it takes no --weights. Give its base model with those.")
    plan = with_adapter(_base_of_adapter(folder, arguments), folder)
    if has_processor(folder):
        steps, doubts = saved_steps(str(folder), plan.channels or 3)
        plan = replace(plan, preprocessing=steps, preprocessing_notes=doubts)
    if (config := folder / "config.json").is_file():
        by_index = json.loads(config.read_bytes()).get("id2label", {})
        names = named_classes([by_index[index] for index in sorted(by_index, key=int)])
        plan = replace(plan, classes=names or plan.classes)
    return plan


def _base_of_adapter(folder: Path, arguments: tuple[str, ...]) -> ModelSpec:
    source = base_of(folder)
    try:
        if source.startswith("hf:"):
            return from_hub(source, None, arguments)
        if Path(source, ADAPTER_CONFIG).is_file():
            raise UserError("It holds an adapter too.")
        return from_folder(Path(source), None, arguments)
    except UserError as error:
        raise UserError(
            f"{folder.name} is a PEFT adapter for {source.removeprefix('hf:')}, which cannot be loaded. Give the base "
            f"as --model, and the adapter as --weights. {error}"
        ) from error
