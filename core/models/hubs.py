"""Models from torchvision, timm and Hugging Face, each with its own size, normalisation and class names."""

import math
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from torch import nn

from faultlens.core.base.errors import UserError, brief, unknown
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.models import checkpoint
from faultlens.core.models.blueprint import Blueprint, of_network

_Loaded = tuple[nn.Module, Preprocessing, tuple[str, ...] | None]
_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def from_hub(source: str, state: checkpoint.State | None) -> Blueprint:
    """Return the hub's model, with its pretrained weights unless `state` gives others."""
    hub, _, name = source.partition(":")
    try:
        network, preprocessing, classes = HUBS[hub](name, state is None, None)
        count = checkpoint.class_count(network, state) if state else None
        if count and count != checkpoint.class_count(network, network.state_dict()):
            network, classes = HUBS[hub](name, False, count)[0], None
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot load {source}. Check its name and your network, or give a checkpoint as --weights. {brief(error)}"
        ) from error
    if state:
        checkpoint.load_into(network, state, "the checkpoint")
    return of_network(
        network, source, source, preprocessing=preprocessing, classes=classes, channels=len(preprocessing.mean or "rgb")
    )


def _extra(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise UserError(f"This model needs {package}. Install it with `pip install 'faultlens[{package}]'`.") from error


def _torchvision(name: str, pretrained: bool, count: int | None) -> _Loaded:
    from torchvision import models

    if name not in models.list_models(models):
        raise unknown("torchvision model", name, models.list_models(models))
    weights = models.get_model_weights(name)["DEFAULT"]
    network = models.get_model(
        name, weights=weights if pretrained else None, **({"num_classes": count} if count else {})
    )
    steps = weights.transforms()
    preprocessing = Preprocessing(
        mean=tuple(steps.mean), std=tuple(steps.std), resize=str(steps.resize_size[0]), crop=str(steps.crop_size[0]),
        interpolation=steps.interpolation.value,
    )  # fmt: skip
    return network, preprocessing, tuple(weights.meta["categories"])


def _timm(name: str, pretrained: bool, count: int | None) -> _Loaded:
    timm = _extra("timm")
    network = timm.create_model(name, pretrained=pretrained, **({"num_classes": count} if count else {}))
    if not network.num_classes:
        raise UserError(f"timm:{name} only extracts features. Give a model that was trained to classify.")
    config = timm.data.resolve_data_config({}, model=network)
    height, width = config["input_size"][1:]
    down, across = (math.floor(side / config["crop_pct"]) for side in (height, width))
    preprocessing = Preprocessing(
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        resize=str(down) if down == across and config["crop_mode"] != "squash" else f"{down}x{across}",
        crop=f"{height}x{width}",
        interpolation=config["interpolation"],
    )
    classes = network.pretrained_cfg.get("label_names")
    if not classes and (subset := timm.data.infer_imagenet_subset(network)):
        classes = [name.partition(",")[0] for name in timm.data.ImageNetInfo(subset).label_descriptions(detailed=False)]
    return network, preprocessing, tuple(classes) if classes else None


def _hugging_face(name: str, pretrained: bool, count: int | None) -> _Loaded:
    transformers = _extra("transformers")
    auto, safe = transformers.AutoModelForImageClassification, {"trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **safe)
    if count:
        config.num_labels = count
    if pretrained:
        network, report = auto.from_pretrained(name, output_loading_info=True, **safe)
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"hf:{name} has no weights for {', '.join(missing[:3])}. Give a model trained to classify.")
    else:
        network = auto.from_config(config, **safe)
    classes = tuple(str(config.id2label[index]).partition(",")[0] for index in range(config.num_labels))
    return network, _processor_steps(transformers.AutoImageProcessor.from_pretrained(name, **safe).to_dict()), classes


def _processor_steps(steps: dict[str, Any]) -> Preprocessing:
    def text(size: dict[str, int]) -> str:
        return str(size["shortest_edge"]) if size.get("shortest_edge") else f"{size['height']}x{size['width']}"

    resize, crop = text(steps["size"]), text(steps["crop_size"]) if steps.get("do_center_crop") else None
    if steps.get("crop_pct") and resize.isdigit():
        side = int(resize)
        resize, crop = (str(int(side / steps["crop_pct"])), resize) if side < 384 else (f"{side}x{side}", None)
    found = Preprocessing(resize=resize, crop=crop, interpolation=_RESAMPLING[int(steps.get("resample", 2))])
    scale = 255 * steps.get("rescale_factor", 1 / 255) if steps.get("do_rescale", True) else 255
    mean, std = (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize") else ([0] * 3, [1] * 3)
    found = replace(found, mean=tuple(value / scale for value in mean), std=tuple(value / scale for value in std))
    return replace(found, bgr=bool(steps.get("do_flip_channel_order")))


HUBS: dict[str, Callable[[str, bool, int | None], _Loaded]] = {
    "torchvision": _torchvision,
    "timm": _timm,
    "hf": _hugging_face,
}
