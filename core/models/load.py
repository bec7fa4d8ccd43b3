"""Turns what `--model` names into a Classifier: first a Blueprint, and then, once the data is known, the model."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from faultlens.core.base.errors import UserError, brief, unknown
from faultlens.core.base.formats import require_readable
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import LIVE, Request, is_model_path
from faultlens.core.engine import outputs
from faultlens.core.engine.classifier import Classifier, ModelInfo, clone
from faultlens.core.engine.data import Data
from faultlens.core.models import checkpoint, zoo
from faultlens.core.models.blueprint import Blueprint, of_network
from faultlens.core.models.hubs import HUBS, from_hub
from faultlens.core.models.lineage import as_metadata, lineage_of, preprocessing_from
from faultlens.core.models.user_code import load_code
from faultlens.core.store import files
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.store.workspace import Workspace, is_run_id

Trusts = Callable[[str], bool]  # whether this model or file may run code

_RANDOM_PASSES = 8


def plan_model(request: Request, workspace: Workspace, trusts: Trusts, live: nn.Module | None = None) -> Blueprint:
    plan = _planned(request, workspace, trusts, live)
    of_run = workspace.find(request.model).folder / WEIGHTS_FILE if is_run_id(request.model) else None
    weights = Path(request.weights) if request.weights else of_run
    if weights and (lineage := lineage_of(weights)):
        return replace(plan, preprocessing=lineage.preprocessing, trained_on=lineage.trained_on)
    return plan


def _planned(request: Request, workspace: Workspace, trusts: Trusts, live: nn.Module | None) -> Blueprint:
    name = request.model
    state = checkpoint.read_weights(Path(request.weights), trusts(request.weights)) if request.weights else None
    if is_run_id(name):
        return _from_run(workspace.find(name), trusts, state)
    if live is not None:
        network = clone(getattr(live, "_orig_mod", live))  # what torch.compile wrapped
        return _with_state(network, type(network).__name__, LIVE, state)
    if name == LIVE:
        raise UserError("This run's model was a Python object. Hand it to the library again, as `model`.")
    if state is None and name.partition(":")[0] not in HUBS and not is_model_path(name):
        return _shipped(name.lower(), request.data)
    return _from_source(name, state, trusts)


def plan_untrained(name: str) -> Blueprint:
    return Blueprint(name=name, source=name, build=lambda shape, count: zoo.build(name, shape, count))


def assemble(plan: Blueprint, data: Data, named_by_user: bool = False) -> Classifier:
    """Return the model, on the CPU and known to fit `data`."""
    if plan.shape and plan.shape != data.shape:
        hint = f" Give --resize {plan.shape[1]}x{plan.shape[2]}." if plan.shape[0] == data.shape[0] else ""
        raise UserError(f"{plan.name} takes images of shape {plan.shape}, but the data has {data.shape}.{hint}")
    plan.preprocessing.require_channels(data.shape[0])
    info = ModelInfo(name=plan.name, source=plan.source, shape=data.shape, classes=(), preprocessing=plan.preprocessing)
    model = Classifier(plan.build(data.shape, len(plan.classes or data.classes)).cpu().float(), info)
    x = data.test.load(torch.arange(2) % len(data.test), torch.device("cpu")).x
    try:
        model.info = replace(info, output=outputs.kind_of(model.raw, x))
        first, *others = (model.verdict(x) for _ in range(3))
    except UserError:
        raise
    except Exception as error:
        hint = "If it takes another size, give --resize."
        raise UserError(f"The model failed on images of shape {data.shape}. {hint} {brief(error)}") from error
    if first.isnan().all():
        raise UserError("The model returns only NaN on these images. Are its weights sound?")
    passes = _RANDOM_PASSES if any(_differ(first, other) for other in others) else 1
    model.info = replace(model.info, classes=_class_names(plan, data, first.shape[1], named_by_user), passes=passes)
    return model


def serialise(model: Classifier, trained_on: Iterable[bytes]) -> tuple[bytes, dict[str, Any]]:
    """Return the weights file and the record from which a run's model is loaded again."""
    return save(model.weights(), as_metadata(model.info.preprocessing, trained_on)), asdict(model.info)


def _differ(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() > 1e-5 * first.abs().max())


def _class_names(plan: Blueprint, data: Data, count: int, named_by_user: bool) -> tuple[str, ...]:
    names = plan.classes or data.classes
    if named_by_user and len(names) != count:
        raise UserError(
            f"The class list has {len(names):,} names, starting with {names[0]!r}, but the model has {count:,} "
            "outputs. Give one name on each line, and nothing else."
        )
    if data.labels_needed > count:
        raise UserError(
            f"The data has labels up to {data.labels_needed - 1}, but the model's {count} classes run from 0 "
            f"to {count - 1}."
        )
    return names[:count] + tuple(map(str, range(len(names), count)))


def _from_source(source: str, state: checkpoint.State | None, trusts: Trusts) -> Blueprint:
    if source.partition(":")[0] in HUBS:
        return from_hub(source, state)
    if is_model_path(source):
        if not trusts(source):
            raise UserError(
                f"Loading {Path(source).name} runs its code. If you trust it, name it on the command line with "
                "--trust-code. A plain checkpoint goes in --weights, with its architecture as --model."
            )
        return _with_state(load_code(source), Path(source).name, source, state)
    architecture = source.lower().partition("@")[0].removesuffix("-pgd")
    assert state is not None

    def build(shape: tuple[int, ...], count: int) -> nn.Module:
        network = zoo.build(architecture, shape, count)
        if (stored := checkpoint.class_count(network, state)) and stored != count:
            network = zoo.build(architecture, shape, stored)
        checkpoint.load_into(network, state, "the checkpoint")
        return network

    inputs = [weight.shape[1] for weight in state.values() if weight.ndim == 4]
    channels = min(inputs) if inputs and min(inputs) in (1, 3) else None
    return Blueprint(name=architecture, source=architecture, build=build, channels=channels)


def _with_state(network: nn.Module, name: str, source: str, state: checkpoint.State | None) -> Blueprint:
    if state:
        checkpoint.load_into(network, state, "the checkpoint")
    return of_network(network, name, source)


def _from_run(run: Run, trusts: Trusts, state: checkpoint.State | None) -> Blueprint:
    if not run.has_model:
        raise UserError(f"Run {run.id} made no model. Give a finished run of `train` or `harden`.")
    record = files.read_json(run.folder / "model.json")
    require_readable(record, f"The model of run {run.id}")
    if record["source"] == LIVE:
        raise UserError(f"Run {run.id} trained a Python object. Load {run.folder / WEIGHTS_FILE} into its class.")
    plan = _from_source(record["source"], state or checkpoint.read_weights(run.folder / WEIGHTS_FILE), trusts)
    return _as_recorded(plan, run.id, record)


def _shipped(name: str, data: str) -> Blueprint:
    base, _, trained_on = name.partition("@")
    families = [family for family, names in zoo.names_by_family().items() if base in names]
    if not families and zoo.parse(base)[0] in zoo.ARCHITECTURES:
        raise UserError(f"No weights ship for {base}. Give --weights, or make some: `faultlens train --model {base}`.")
    if not families:
        raise unknown("model", base, {*zoo.ARCHITECTURES, *(entry.partition("@")[0] for entry in zoo.entries())})
    wanted = trained_on or data
    family = NAMED_SETS[wanted].family if wanted in NAMED_SETS else wanted
    if family not in families:
        choices = " or ".join(f"{base}@{known}" for known in families)
        raise UserError(
            f"{base} has no weights for {Path(wanted).name}. Give --model {choices}, --weights, or train one."
        )
    record = zoo.entries()[f"{base}@{family}"]
    return _as_recorded(_from_source(record["source"], zoo.weights(f"{base}@{family}"), lambda _: False), name, record)


def _as_recorded(plan: Blueprint, name: str, record: dict[str, Any]) -> Blueprint:
    shape, steps = tuple(record["shape"]), preprocessing_from(record.get("preprocessing", {}))
    classes = tuple(record["classes"])
    return replace(plan, name=name, preprocessing=steps, classes=classes, shape=shape, channels=shape[0])
