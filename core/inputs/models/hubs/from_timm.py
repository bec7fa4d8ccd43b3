"""timm's models."""

import math
from dataclasses import replace
from typing import Any

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.model_names import constructor_arguments
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.models.checkpoint import Weights
from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.hubs.imagenet import without_synonyms
from faultlens.core.inputs.models.pipelines import reproduced
from faultlens.core.inputs.models.spec import ModelSpec
from faultlens.core.inputs.models.state_keys import class_count, load_into


def from_timm(name: str, weights: Weights | None, arguments: tuple[str, ...]) -> ModelSpec:
    timm = import_extra("timm")
    given = constructor_arguments(arguments)
    notes: tuple[Caveat, ...] = ()
    network = timm.create_model(name, pretrained=weights is None, **given)
    trained_for = network.pretrained_cfg.get("num_classes")
    if weights:
        count = class_count(network, weights) if network.num_classes else _head_size(network, weights)
        if "num_classes" not in given and count and count != network.num_classes:
            network = timm.create_model(name, **given, num_classes=count)
        notes = load_into(network, weights)
    elif network.num_classes and network.num_classes != trained_for:
        raise UserError(f"timm:{name} has no trained head for {network.num_classes} classes. Give yours as --weights.")
    if not network.num_classes:
        raise UserError(f"timm:{name} only extracts features. Give a model that was trained to classify.")
    config = timm.data.resolve_data_config({}, model=network)
    if size := given.get("img_size"):
        sides = size if isinstance(size, tuple | list) else (size, size)
        config["input_size"] = (config["input_size"][0], *sides)
    steps, doubts = timm_preprocessing(config, f"timm:{name}")
    channels = given.get("in_chans", config["input_size"][0])
    if channels != len(steps.mean or ()):
        steps = replace(steps, mean=None, std=None)
        note = f"timm has no normalisation for {channels} channels, so none is applied. Give --mean and --std."
        doubts = (Caveat(Code.GUESSED_PREPROCESSING, note),)
    return ModelSpec(
        name=f"timm:{name}",
        source=f"timm:{name}",
        build=lambda *_: network,
        arguments=arguments,
        preprocessing=steps,
        classes=_class_names(timm, network) if network.num_classes == trained_for else None,
        channels=channels,
        notes=notes,
        preprocessing_notes=doubts,
    )


def timm_preprocessing(config: dict[str, Any], what: str) -> tuple[Preprocessing, tuple[Caveat, ...]]:
    channels, height, width = config["input_size"]
    down, across = (math.floor(side / config["crop_pct"]) for side in (height, width))
    steps = Preprocessing(
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        resize=str(down) if down == across and config["crop_mode"] != "squash" else f"{down}x{across}",
        crop=f"{height}x{width}",
        interpolation=config["interpolation"],
        pad=config["crop_pct"] > 1,
    )
    if channels not in (1, 3):
        return steps, ()
    transform = import_extra("timm").data.create_transform(**config)
    mode = "L" if channels == 1 else "RGB"
    _, doubts = reproduced(lambda image: transform(image).numpy(), [steps], what, mode)
    return steps, doubts


def _head_size(network: Any, weights: Weights) -> int | None:
    """Return the checkpoint's number of classes, for an architecture that timm offers without a head."""
    head = network.pretrained_cfg.get("classifier")
    return next((len(value) for key, value in weights.state.items() if f".{key}".endswith(f".{head}.weight")), None)


def _class_names(timm: Any, network: Any) -> tuple[str, ...] | None:
    if names := network.pretrained_cfg.get("label_names"):
        return tuple(map(str, names))
    subset = timm.data.infer_imagenet_subset(network)
    if not subset:
        return None
    return without_synonyms(timm.data.ImageNetInfo(subset).label_descriptions(detailed=False), is_imagenet=True)
