"""transformers' models: from the Hugging Face hub, or from a folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from faultlens.core.base import Caveat, Code, UserError, unknown
from faultlens.core.base.model_names import constructor_arguments
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.models.checkpoint import Weights
from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.hubs.from_timm import timm_preprocessing
from faultlens.core.inputs.models.hubs.imagenet import without_synonyms
from faultlens.core.inputs.models.pipelines import reproduced
from faultlens.core.inputs.models.spec import ModelSpec
from faultlens.core.inputs.models.state_keys import class_count, load_into, under_own_keys

_SAFE = {"trust_remote_code": False}
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_USUAL_CROP_SHARE = 224 / 256  # LeViT's processor uses it without saying so


def from_transformers(name: str, weights: Weights | None, arguments: tuple[str, ...]) -> ModelSpec:
    transformers = import_extra("transformers")
    config = transformers.AutoConfig.from_pretrained(name, **_SAFE)
    for key, value in constructor_arguments(arguments).items():
        if not hasattr(config, key):
            raise unknown("--model-arg", key, config.to_dict())
        setattr(config, key, value)
    auto = transformers.AutoModelForImageClassification
    notes: tuple[Caveat, ...] = ()
    untrained: tuple[str, ...] = ()
    if weights:
        network, notes = _with_weights(auto, config, weights)
    else:
        network, report = auto.from_pretrained(name, config=config, output_loading_info=True, **_SAFE)
        untrained = tuple(sorted(report["missing_keys"]))
    network.float()  # transformers 5 keeps the precision in which the weights were stored
    names = [str(network.config.id2label[index]) for index in range(network.config.num_labels)]
    channels = getattr(config, "num_channels", 3)
    if Path(name).is_dir() and not has_processor(Path(name)):
        steps, doubts = _without_processor(config, Path(name).name)
    else:
        steps, doubts = saved_steps(name, channels)
    return ModelSpec(
        name=f"hf:{name}",
        source=f"hf:{name}",
        build=lambda *_: network,
        arguments=arguments,
        preprocessing=steps,
        classes=named_classes(names),
        channels=channels,
        untrained=untrained,
        notes=notes,
        preprocessing_notes=doubts,
    )


def named_classes(names: list[str]) -> tuple[str, ...] | None:
    """Return None for the names that transformers makes up."""
    is_named = len(names) > 1 and names != [f"LABEL_{index}" for index in range(len(names))]
    return without_synonyms(names) if is_named else None


def has_processor(folder: Path) -> bool:
    return any((folder / file).exists() for file in _PROCESSOR_FILES)


def saved_steps(name: str, channels: int) -> tuple[Preprocessing, tuple[Caveat, ...]]:
    processor = import_extra("transformers").AutoImageProcessor.from_pretrained(name, **_SAFE)
    return processor_steps(processor, name, channels)


def processor_steps(processor: Any, what: str, channels: int = 3) -> tuple[Preprocessing, tuple[Caveat, ...]]:
    settings = processor.to_dict()
    if "data_config" in settings:  # a timm model in transformers' wrapping
        return timm_preprocessing(settings["data_config"], what)

    def pipeline(image: Image.Image) -> Any:
        return processor(image, return_tensors="pt")["pixel_values"][0].numpy()

    return reproduced(pipeline, _geometries(settings), what, "L" if channels == 1 else "RGB")


def _with_weights(auto: Any, config: Any, weights: Weights) -> tuple[Any, tuple[Caveat, ...]]:
    network = auto.from_config(config, **_SAFE)
    if (count := class_count(network, weights)) and count != config.num_labels:
        config.num_labels = count
        network = auto.from_config(config, **_SAFE)
    try:
        return network, load_into(network, weights)
    except UserError:
        # transformers saves some models under other keys than they have in memory, and only it knows the way back.
        state, notes = under_own_keys(weights, network.state_dict())
        network, report = type(network).from_pretrained(
            None, config=config, state_dict=state, output_loading_info=True, ignore_mismatched_sizes=True
        )
        if any(report[kind] for kind in ("missing_keys", "unexpected_keys", "mismatched_keys")):
            raise
        return network, notes


def _without_processor(config: Any, folder: str) -> tuple[Preprocessing, tuple[Caveat, ...]]:
    side = getattr(config, "image_size", None)
    note = (
        f"{folder} has no image processor (preprocessor_config.json), so its normalisation is not known and none is "
        "applied. Save the processor there too, or give --mean and --std."
    )
    steps = Preprocessing(resize=f"{side}x{side}" if isinstance(side, int) else None)
    return steps, (Caveat(Code.GUESSED_PREPROCESSING, note),)


def _geometries(settings: dict[str, Any]) -> Iterator[Preprocessing]:
    """Yield the ways in which processors with these settings resize and crop, the plainest first."""
    size = _size(settings.get("size")) if settings.get("do_resize", True) else None
    crop = _size(settings.get("crop_size")) if settings.get("do_center_crop") else None
    layouts = [(size, crop)]
    if size:
        sides = [int(side) for side in size.split("x")]
        crop_share = settings.get("crop_pct") or _USUAL_CROP_SHARE
        larger = [str(int(side / crop_share)) for side in sides]
        layouts.append((larger[0], crop or size))
        layouts.append(("x".join(larger), crop or size))
        layouts.append((f"{sides[0]}x{sides[0]}", crop))
    interpolation = Image.Resampling(int(settings.get("resample", Image.Resampling.BILINEAR))).name.lower()
    for resize, kept in layouts:
        steps = Preprocessing(resize=resize, crop=kept, interpolation=interpolation, pad=bool(kept), round_down=False)
        if kept:
            yield replace(steps, round_down=True)
        yield steps


def _size(size: Any) -> str | None:
    if isinstance(size, int):
        return f"{size}x{size}"
    size = dict(size or {})
    if size.get("shortest_edge"):
        return str(size["shortest_edge"])
    return f"{size['height']}x{size['width']}" if size.get("height") and size.get("width") else None
