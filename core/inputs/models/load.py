"""Turns what `--model` names into a ModelSpec."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import nn

from faultlens.core.base import Caveat, Request, UserError, model_names, unknown
from faultlens.core.base.file_names import storable
from faultlens.core.base.formats import require_readable
from faultlens.core.base.model_names import ModelSource
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.engine import Classifier
from faultlens.core.engine.classifier import clone
from faultlens.core.inputs.models import zoo
from faultlens.core.inputs.models.adapters import with_adapter
from faultlens.core.inputs.models.checkpoint import Weights, read_weights
from faultlens.core.inputs.models.function import from_function
from faultlens.core.inputs.models.hubs.from_torchvision import RESCALING
from faultlens.core.inputs.models.hubs.load import from_folder, from_hub
from faultlens.core.inputs.models.lineage import as_metadata, lineage_of, preprocessing_from
from faultlens.core.inputs.models.onnx.network import from_onnx
from faultlens.core.inputs.models.operating_point import operating_point_of
from faultlens.core.inputs.models.spec import ModelSpec, of_network
from faultlens.core.inputs.models.state_keys import class_count, has_shapes_of, load_into
from faultlens.core.inputs.models.user_code import load_code
from faultlens.core.store import files
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.store.workspace import Workspace, is_run_id

Trusts = Callable[[str], bool]  # whether this model or file may run code

_KEYS_SHOWN = 3

_USUAL_SIDES = (28, 32, 48, 64, 96, 128, 224, 256)


def plan_model(
    request: Request, workspace: Workspace, trusts: Trusts, python_object: Callable[..., Any] | None = None
) -> ModelSpec:
    if adapter := _adapter_given(request):
        base = _planned(replace(request, weights=None, weights_key=None), workspace, trusts, python_object)
        plan = with_adapter(base, adapter)
    else:
        plan = _planned(request, workspace, trusts, python_object)
    if plan.untrained:
        examples = ", ".join(plan.untrained[:_KEYS_SHOWN])
        raise UserError(f"{plan.name} has no weights for {examples}. Give a model trained to classify.")
    if request.model_arg and not plan.arguments:
        raise UserError(f"--model-arg is for FILE.py:NAME and for hub models. {plan.name} takes none.")
    plan = replace(plan, name=storable(plan.name))
    weights = _weights_path(request, workspace)
    if weights and (lineage := lineage_of(weights)):
        plan = replace(plan, preprocessing=lineage.preprocessing, preprocessing_notes=(), trained_on=lineage.trained_on)
        plan = replace(plan, operating_point=lineage.operating_point)
    return plan


def plan_untrained(name: str) -> ModelSpec:
    return ModelSpec(name=name, source=name, build=lambda shape, count: zoo.build(name, shape, count))


def weights_file(model: Classifier, trained_on: Iterable[bytes]) -> bytes:
    return save(model.weights(), as_metadata(model.info.preprocessing, trained_on, operating_point_of(model.info)))


def model_record(model: Classifier) -> dict[str, Any]:
    """Return the record from which a run's model is loaded again."""
    return asdict(replace(model.info, notes=()))


def _adapter_given(request: Request) -> Path | None:
    """Return the folder of the PEFT adapter that `--weights` names, if it names one."""
    if not request.weights or ModelSource.of(request.model).is_external:
        return None
    folder = Path(request.weights).parent
    is_adapter = (folder / model_names.ADAPTER_CONFIG).is_file()
    return folder if is_adapter and Path(request.weights) == model_names.adapter_file(folder) else None


def _weights_path(request: Request, workspace: Workspace) -> Path | None:
    if request.weights:
        return Path(request.weights)
    if is_run_id(request.model):
        return workspace.find(request.model).folder / WEIGHTS_FILE
    return None


def _planned(
    request: Request, workspace: Workspace, trusts: Trusts, python_object: Callable[..., Any] | None
) -> ModelSpec:
    name = request.model
    arguments = tuple(request.model_arg or ())
    weights = None
    if request.weights:
        weights = read_weights(Path(request.weights), trusts(request.weights), request.weights_key)
    if is_run_id(name):
        return _from_run(workspace.find(name), weights, arguments, trusts)
    if python_object is not None and not isinstance(python_object, nn.Module):
        return _of_function(python_object, getattr(python_object, "__name__", "the function"), PYTHON_OBJECT, weights)
    if python_object is not None:
        original = getattr(python_object, "_orig_mod", python_object)  # what torch.compile wrapped
        plan = _with_weights(clone(original), type(original).__name__, PYTHON_OBJECT, weights)
        return replace(plan, original=original)
    if name == PYTHON_OBJECT:
        raise UserError("This run's model was a Python object. Hand it to the library again, as `model`.")
    if weights is None and ModelSource.of(name).kind == "name":
        return _shipped(name.lower(), request.data)
    return _from_source(name, weights, arguments, trusts)


def _from_source(source: str, weights: Weights | None, arguments: tuple[str, ...], trusts: Trusts) -> ModelSpec:
    kind = ModelSource.of(source).kind
    if kind == "hub":
        return from_hub(source, weights, arguments)
    if kind == "onnx":
        if weights:
            raise UserError(f"{Path(source).name} holds its own weights, so it takes no --weights.")
        return from_onnx(Path(source))
    if kind == "folder":
        return from_folder(Path(source), weights, arguments)
    if kind == "code":
        return _from_code(source, weights, arguments, trusts)
    assert weights is not None
    architecture = source.lower().partition("@")[0].removesuffix("-pgd").removesuffix(model_names.TRAINED_FOR_PROOFS)
    return _built_in(architecture, weights)


def _from_code(source: str, weights: Weights | None, arguments: tuple[str, ...], trusts: Trusts) -> ModelSpec:
    parsed = ModelSource.of(source)
    file, maker = parsed.path, parsed.maker
    if not Path(file).is_file():
        raise UserError(f"The model {file} is no longer there.")
    if not trusts(source):
        raise UserError(
            f"Loading {Path(source).name} runs its code. If you trust it, name it on the command line with "
            "--trust-code. A plain checkpoint goes in --weights, with its architecture as --model."
        )
    network = load_code(source, model_names.constructor_arguments(arguments))
    if isinstance(network, nn.Module):
        plan = _with_weights(network, Path(source).name, source, weights)
    else:
        plan = _of_function(network, Path(source).name, source, weights)
    return replace(plan, arguments=arguments if maker else ())


def _of_function(function: Any, name: str, source: str, weights: Weights | None) -> ModelSpec:
    if weights:
        raise UserError(f"{name} is a function, so it takes no --weights.")
    return from_function(function, name, source)


def _built_in(architecture: str, weights: Weights) -> ModelSpec:
    notes: list[Caveat] = []

    def build(shape: tuple[int, ...], count: int) -> nn.Module:
        network = zoo.build(architecture, shape, count)
        if (stored := class_count(network, weights)) and stored != count:
            network = zoo.build(architecture, shape, stored)
        if not has_shapes_of(network, weights) and (side := _fitting_side(architecture, weights, shape[0], stored)):
            raise UserError(
                f"The images are {shape[1]}x{shape[2]}, but the weights of {weights.name} are for another size, such "
                f"as {side}x{side}. Give the size that the model was trained at, as --resize {side}x{side}."
            )
        notes[:] = load_into(network, weights)
        return network

    inputs = [weight.shape[1] for weight in weights.state.values() if weight.ndim == 4]
    channels = min(inputs) if inputs and min(inputs) in (1, 3) else None
    return ModelSpec(name=architecture, source=architecture, build=build, channels=channels, notes=notes)


def _fitting_side(architecture: str, weights: Weights, channels: int, classes: int | None) -> int | None:
    """Some architectures size their first dense layer by the images, so theirs may be what does not fit."""
    for side in _USUAL_SIDES if classes else ():
        with suppress(UserError), torch.device("meta"):
            if has_shapes_of(zoo.build(architecture, (channels, side, side), classes or 0), weights):
                return side
    return None


def _with_weights(network: nn.Module, name: str, source: str, weights: Weights | None) -> ModelSpec:
    notes = load_into(network, weights) if weights else ()
    return replace(of_network(network, name, source), notes=notes)


def _from_run(run: Run, weights: Weights | None, arguments: tuple[str, ...], trusts: Trusts) -> ModelSpec:
    if not run.has_model:
        raise UserError(f"Run {run.id} made no model. Give a finished run of `train` or `harden`.")
    record = files.read_json(run.folder / "model.json")
    require_readable(record, f"The model of run {run.id}")
    if record["source"] == PYTHON_OBJECT:
        raise UserError(
            f"Run {run.id} trained a Python object. Load {run.folder / WEIGHTS_FILE} into its class, or give the "
            'object as the model, with weights=run.summary["weights"].'
        )
    if not arguments:
        arguments = tuple(record["arguments"] if "arguments" in record else _unrecorded_arguments(run, record))
    if weights is None:
        files.require_whole(run.folder / WEIGHTS_FILE)
        weights = read_weights(run.folder / WEIGHTS_FILE)
    return _as_recorded(_from_source(record["source"], weights, arguments, trusts), run.id, record)


def _unrecorded_arguments(run: Run, record: dict[str, Any]) -> list[str]:
    """Say how the first release built the network that it trained: it rescaled only with torchvision's own weights."""
    if record["source"] not in [f"torchvision:{name}" for name in RESCALING]:
        return []
    had_torchvisions_weights = run.request.model == record["source"] and not run.request.weights
    return [f"transform_input={had_torchvisions_weights}"]


def _shipped(name: str, data: str) -> ModelSpec:
    base, _, trained_on = name.partition("@")
    families = [family for family, names in zoo.names_by_family().items() if base in names]
    if not families and zoo.parse(base)[0] in zoo.ARCHITECTURES:
        raise UserError(f"No weights ship for {base}. Give --weights, or make some: `faultlens train --model {base}`.")
    if not families:
        raise unknown("model", base, {*zoo.ARCHITECTURES, *(entry.partition("@")[0] for entry in zoo.entries())})
    wanted = trained_on or Path(data).name
    family = NAMED_SETS[wanted].family if wanted in NAMED_SETS else wanted
    if family not in families:
        made_for_it = zoo.names_by_family().get(family, [])[:1]
        choices = " or ".join([*made_for_it, *(f"{base}@{known}" for known in families)])
        raise UserError(f"{base} has no weights for {wanted}. Give --model {choices}, --weights, or train one.")
    entry = f"{base}@{family}"
    record = zoo.entries()[entry]
    return _as_recorded(_built_in(record["source"], Weights(zoo.weights(entry))), name, record)


def _as_recorded(plan: ModelSpec, name: str, record: dict[str, Any]) -> ModelSpec:
    shape = tuple(record["shape"])
    return replace(
        plan,
        name=name,
        preprocessing=preprocessing_from(record.get("preprocessing", {})),
        preprocessing_notes=(),
        classes=tuple(record.get("output_names") or record["classes"]),
        shape=shape,
        channels=shape[0],
        channels_guessed=False,
    )
