"""torchvision's models. Its builders make another network when they load their own weights, so we do the same."""

import math
from dataclasses import replace
from typing import Any

from torch import nn

from faultlens.core.base import Caveat, Code, UserError, unknown
from faultlens.core.base.model_names import constructor_arguments
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.models.checkpoint import Weights
from faultlens.core.inputs.models.spec import ModelSpec
from faultlens.core.inputs.models.state_keys import class_count, load_into

# The networks that rescale their input when they are pretrained, each with the last layers of its auxiliary heads.
RESCALING = {"inception_v3": ("AuxLogits.fc",), "googlenet": ("aux1.fc2", "aux2.fc2")}


def from_torchvision(name: str, weights: Weights | None, arguments: tuple[str, ...]) -> ModelSpec:
    from torchvision import models

    for what, package in (("an object detector", models.detection), ("a segmenter", models.segmentation)):
        if name in models.list_models(package):
            raise UserError(f"torchvision's {name} is {what}, and faultlens tests image classifiers only.")
    if name not in models.list_models(models):
        raise unknown("torchvision model", name, models.list_models(models))
    offered = models.get_model_weights(name)
    notes: list[Caveat] = []
    if name in RESCALING and "transform_input" not in constructor_arguments(arguments):
        arguments = (*arguments, "transform_input=True")
        if weights:
            note = (
                f"{name} was built with transform_input=True, as for weights that began as torchvision's; a checkpoint "
                "does not record it. Give --model-arg transform_input=True, or False if it was trained from scratch."
            )
            notes.append(Caveat(Code.GUESSED_PREPROCESSING, note))
    given = constructor_arguments(arguments)
    official = offered["DEFAULT"]
    steps = _preprocessing(official)
    classes = tuple(official.meta["categories"])
    if weights is None:
        network = models.get_model(name, weights=official, **given)
    else:
        given = _as_in_checkpoint(name, weights) | given
        network = models.get_model(name, **given)
        if "num_classes" not in given and (count := class_count(network, weights)) not in (None, len(classes)):
            given["num_classes"] = count
            network = models.get_model(name, **given)
        _fit_auxiliary_heads(network, RESCALING.get(name, ()), weights)
        notes += load_into(network, weights)
    if (side := given.get("image_size")) and steps.crop != str(side):
        sized = [found for found in map(_preprocessing, offered) if found.crop == str(side)]
        steps = sized[0] if sized else replace(steps, resize=str(side), crop=str(side))
    return ModelSpec(
        name=f"torchvision:{name}",
        source=f"torchvision:{name}",
        build=lambda *_: network,
        arguments=arguments,
        preprocessing=steps,
        classes=classes if given.get("num_classes", len(classes)) == len(classes) else None,
        channels=3,
        notes=tuple(notes),
    )


def _preprocessing(official: Any) -> Preprocessing:
    steps = official.transforms()
    return Preprocessing(
        mean=tuple(steps.mean),
        std=tuple(steps.std),
        resize=str(steps.resize_size[0]),
        crop=str(steps.crop_size[0]),
        interpolation=steps.interpolation.value,
    )


def _as_in_checkpoint(name: str, weights: Weights) -> dict[str, Any]:
    """Return the builder's arguments that the checkpoint's own keys and shapes imply."""
    if name in RESCALING:
        has_heads = any(key.endswith(f"{RESCALING[name][0]}.weight") for key in weights.state)
        return {"aux_logits": has_heads, "init_weights": False}
    positions = [value for key, value in weights.state.items() if key.endswith("encoder.pos_embedding")]
    if name.startswith("vit_") and positions:
        patches = positions[0].shape[1] - 1  # one position is the class token's
        patch_side = int(name.rpartition("_")[2])
        return {"image_size": math.isqrt(patches) * patch_side}
    return {}


def _fit_auxiliary_heads(network: nn.Module, heads: tuple[str, ...], weights: Weights) -> None:
    """Fine-tuning often replaces the main head alone, and leaves these with ImageNet's classes."""
    for head in heads:
        for key, value in weights.state.items():
            if key.endswith(f"{head}.weight") and getattr(network, "aux_logits", False):
                network.set_submodule(head, nn.Linear(value.shape[1], value.shape[0]))
