"""What a run was made with: the record in its env.json."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

import torch

from faultlens.core.base import plugins
from faultlens.core.base.errors import UserError
from faultlens.core.engine import devices
from faultlens.core.store.run import Run
from faultlens.core.studies.inputs import Inputs


def environment(inputs: Inputs) -> dict[str, Any]:
    """Identify the software and the device; also the model and the data, as far as the study has loaded them."""
    versions = {"python": platform.python_version()}
    for package in ("faultlens", "torch", "torchvision", "numpy", "pillow"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    device = "CPU" if inputs.device.type == "cpu" else devices.available_devices()[str(inputs.device)]
    found = {"versions": versions | plugins.versions(), "device": device, "threads": torch.get_num_threads()}
    if inputs.has_model:
        found["model"] = {**asdict(inputs.model.info), "weights_sha256": inputs.model.weights_hash()}
    if inputs.has_data:
        found["data"] = {"name": inputs.data.name, "fingerprint": inputs.data.fingerprint}
    return found


def earlier_environment(run: Run) -> dict[str, Any]:
    """Return what an earlier attempt at this run recorded, if that can still be read."""
    try:
        return run.env
    except UserError:
        return {}


def require_same_inputs(run: Run, now: Mapping[str, Any]) -> None:
    """Refuse to finish a run on another model or other images: its figures would be a mixture of both."""
    earlier = earlier_environment(run)
    for what, mark in (("model", "weights_sha256"), ("data", "fingerprint")):
        if what in earlier and what in now and earlier[what][mark] != now[what][mark]:
            raise UserError(f"The {what} has changed since run {run.id} began, so it cannot go on. Start a new run.")
