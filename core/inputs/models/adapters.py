"""PEFT adapters, such as LoRA's. The `peft` library merges one into its base model, which is then a plain network."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from faultlens.core.base import UserError, brief
from faultlens.core.base.errors import as_user_error
from faultlens.core.base.model_names import ADAPTER_CONFIG, adapter_file
from faultlens.core.inputs.models.checkpoint import State, read_weights
from faultlens.core.inputs.models.spec import ModelSpec

HOW_TO_MERGE = (
    "merge it yourself, with `PeftModel.from_pretrained(base, folder).merge_and_unload()`, and give the merged model"
)
_PREFIX = "base_model.model."


def is_adapter_state(state: State) -> bool:
    return any(".lora_" in key or key.startswith(_PREFIX) for key in state)


def base_of(folder: Path) -> str:
    """Return the model that the adapter was trained on, as `--model` takes it."""
    base = json.loads((folder / ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
    if not base:
        raise UserError(
            f"{folder.name} is a PEFT adapter that does not name its base model. Give the base as --model, and the "
            "adapter as --weights."
        )
    local = [place for place in (Path(base), folder.parent / base) if place.is_dir()]
    return str(local[0].resolve()) if local else f"hf:{base}"


def with_adapter(base: ModelSpec, folder: Path) -> ModelSpec:
    """Return the base model with the adapter merged in. Every tensor of the adapter is used, or it is refused."""
    what = f"{folder.name} is a PEFT adapter"
    try:
        import peft
    except ImportError as error:
        raise UserError(f"{what}. Install peft with `pip install 'faultlens[peft]'`, or {HOW_TO_MERGE}.") from error
    state = read_weights(adapter_file(folder)).state
    replaced = {key.removeprefix(_PREFIX): value for key, value in state.items()}
    network = base.build(base.shape or (), len(base.classes or ())).float()
    has_new_head = _fit_heads(network, replaced)
    problem = f"{what} that cannot be merged into {base.name}. Give its own base as --model, or {HOW_TO_MERGE}."
    with as_user_error(lambda error: f"{problem} {brief(error)}"), warnings.catch_warnings(action="ignore"):
        adapted: Any = peft.PeftModel.from_pretrained(network, folder, torch_device="cpu")
        # peft passes over the tensors that have no place, and leaves the places that have no tensor at random.
        loaded = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        if _contents(loaded.values()) != _contents(state.values()):
            raise UserError(f"{problem} Its tensors are not those of the layers that its config names.")
        merged: nn.Module = adapted.merge_and_unload()
    return replace(
        base,
        build=lambda *_: merged,
        classes=None if has_new_head else base.classes,
        untrained=tuple(key for key in base.untrained if key not in replaced),
    )


def _fit_heads(network: nn.Module, replaced: State) -> bool:
    """Give each dense layer that the adapter replaces the adapter's width, and say whether any changed."""
    resized = False
    for name, layer in list(network.named_modules()):
        weight = replaced.get(f"{name}.weight")
        if isinstance(layer, nn.Linear) and weight is not None and len(weight) != layer.out_features:
            network.set_submodule(name, nn.Linear(layer.in_features, len(weight), bias=layer.bias is not None))
            resized = True
    return resized


def _contents(tensors: Iterable[Tensor]) -> Counter[bytes]:
    """Their keys do not tell, since transformers renames some layers as it loads them."""
    return Counter(tensor.detach().float().numpy().tobytes() for tensor in tensors)
