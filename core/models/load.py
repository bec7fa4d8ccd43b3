"""Turns what `--model` names into a Classifier."""

from dataclasses import asdict
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from faultlens.core.base.errors import UserError, brief, unknown
from faultlens.core.base.formats import require_readable
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import LIVE
from faultlens.core.engine.classifier import Classifier, ModelInfo, clone
from faultlens.core.engine.data import Data
from faultlens.core.models import zoo
from faultlens.core.store import files
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.store.workspace import Workspace, is_run_id


def load_model(name: str, data: Data, workspace: Workspace, live: nn.Module | None = None) -> Classifier:
    """Return the model, on the CPU and known to fit `data`."""
    if live is not None:
        model = _from_module(live, data)
    elif name == LIVE:
        raise UserError("This run's model was a Python object. Hand it to the library again, as `model`.")
    elif is_run_id(name):
        model = _from_run(workspace.find(name))
    else:
        model = _shipped(name.lower(), data)
    if model.info.shape != data.shape:
        raise UserError(f"{model.info.name} takes images of shape {model.info.shape}, but the data has {data.shape}.")
    if len(data.classes) > len(model.info.classes):
        raise UserError(f"The data has {len(data.classes)} classes, but the model only {len(model.info.classes)}.")
    return model


def untrained_model(name: str, data: Data) -> Classifier:
    info = ModelInfo(name=name, source=name, shape=data.shape, classes=data.classes)
    return Classifier(zoo.build(name, data.shape, len(data.classes)), info)


def serialise(model: Classifier) -> tuple[bytes, dict[str, Any]]:
    """Return the weights file and the record from which a run's model is loaded again."""
    return save(model.weights()), asdict(model.info)


def _from_module(module: nn.Module, data: Data) -> Classifier:
    network = clone(module).cpu().float().eval()
    try:
        count = network(torch.zeros(2, *data.shape)).shape[1]
    except Exception as error:
        raise UserError(f"The model failed on images of shape {data.shape}. {brief(error)}") from error
    classes = data.classes[:count] + tuple(map(str, range(len(data.classes), count)))
    return Classifier(network, ModelInfo(name=type(module).__name__, source=LIVE, shape=data.shape, classes=classes))


def _from_run(run: Run) -> Classifier:
    if not run.has_model:
        raise UserError(f"Run {run.id} made no model. Give a finished run of `train` or `harden`.")
    record = files.read_json(run.folder / "model.json")
    require_readable(record, f"The model of run {run.id}")
    if record["source"] == LIVE:
        raise UserError(f"Run {run.id} trained a Python object. Load {run.folder / WEIGHTS_FILE} into its class.")
    with files.reading(run.folder / WEIGHTS_FILE):
        return _assemble(run.id, record, load_file(run.folder / WEIGHTS_FILE))


def _shipped(name: str, data: Data) -> Classifier:
    base, _, trained_on = name.partition("@")
    families = [family for family, names in zoo.names_by_family().items() if base in names]
    if not families:
        raise unknown("model", base, {entry.partition("@")[0] for entry in zoo.entries()})
    family = NAMED_SETS[trained_on].family if trained_on in NAMED_SETS else trained_on or data.family
    if family not in families:
        choices = " or ".join(f"{base}@{known}" for known in families)
        raise UserError(f"{base} has no weights for {trained_on or data.name}. Give --model {choices}, or train one.")
    entry = f"{base}@{family}"
    return _assemble(base if family == data.family else entry, zoo.entries()[entry], zoo.weights(entry))


def _assemble(name: str, record: dict[str, Any], weights: dict[str, Tensor]) -> Classifier:
    info = ModelInfo(name=name, source=record["source"], shape=tuple(record["shape"]), classes=tuple(record["classes"]))
    network = zoo.build(info.source, info.shape, len(info.classes))
    network.load_state_dict(weights)
    return Classifier(network, info)
