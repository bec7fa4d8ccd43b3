"""What a run was made with: the record in its env.json."""

import ast
import hashlib
import platform
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from faultlens.core.base import UserError, plugins
from faultlens.core.base.caveats import texts
from faultlens.core.base.formats import DRAWS
from faultlens.core.base.model_names import ModelSource
from faultlens.core.engine import Classifier, Context
from faultlens.core.engine.runtime import devices
from faultlens.core.store.run import Run
from faultlens.core.studies.runner.subject import DataSubject, ModelSubject, Subject

_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
_CLASSES_RECORDED = 16
_SAME_ANSWERS = 1e-3  # as a share of the largest logit; another device differs by less


def environment(subject: Subject) -> dict[str, Any]:
    """Identify the software and the device; also the model and the data, if the subject has them."""
    versions = {"python": platform.python_version()}
    for package in ("faultlens", "torch", "torchvision", "numpy", "pillow"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    device = devices.title_of(subject.device)
    found = {"versions": versions | plugins.versions(), "device": device, "threads": torch.get_num_threads()}
    found["draws"] = DRAWS
    if isinstance(subject, ModelSubject):
        info = subject.model.info
        found["model"] = {**asdict(info), "notes": texts(info.notes), "weights_sha256": subject.model.fingerprint()}
        code = {str(file): _code_hash(file) for file in _code_files(subject.model)}
        found["behaviour"] = {"code_sha256": code, "answers": some_answers(subject)}
    if isinstance(subject, DataSubject):
        found["data"] = {"name": subject.data.name, "fingerprint": subject.data.fingerprint}
    return found


def earlier_environment(run: Run) -> dict[str, Any]:
    """Return what an earlier attempt at this run recorded, if that can still be read."""
    try:
        return run.env
    except UserError:
        return {}


def require_same_inputs(run: Run, subject: Subject, now: Mapping[str, Any]) -> None:
    """Refuse to finish a run on another model or other images: its figures would be a mixture of both."""
    if what := _changed(run, subject, earlier_environment(run), now):
        raise UserError(f"The {what} has changed since run {run.id} began, so it cannot go on. Start a new run.")


def _changed(run: Run, subject: Subject, earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for what, mark in (("model", "weights_sha256"), ("data", "fingerprint")):
        if what in earlier and what in now and earlier[what][mark] != now[what][mark]:
            return what
    if not isinstance(subject, ModelSubject) or not (earlier or (run.folder / "cases").exists()):
        return None
    if "behaviour" not in earlier:  # the first release recorded none, so only the files' dates can tell
        is_edited = any(file.stat().st_mtime > run.created.timestamp() for file in _code_files(subject.model))
        return "model's code" if is_edited else None
    before = earlier["behaviour"]
    after = now["behaviour"]
    for file, digest in before["code_sha256"].items():
        if _code_hash(Path(file)) != digest:
            return f"model's code in {file}"
    return None if same_answers(before["answers"], after["answers"]) else "model"


def same_answers(before: list[float], after: list[float]) -> bool:
    if len(before) != len(after):
        return False
    return not before or bool(np.abs(np.subtract(before, after)).max() <= _SAME_ANSWERS * np.abs(before).max())


def some_answers(subject: ModelSubject) -> list[float]:
    """Return some logits, which show a change that no weight and no file of the model's own does."""
    model = subject.model
    if model.info.passes > 1 or not model.capabilities.float_input:  # a function's are in its fingerprint
        return []
    with devices.run_conditions(subject.device, 0):
        image = subject.data.test.first(subject.device)[:1]
        noise = torch.rand(image.shape, generator=Context().rng("behaviour")).to(subject.device)
        logits = model.logits(torch.cat([image, (image + noise) / 2, noise.round()])).cpu()
    recorded = torch.cat([logits[:, :_CLASSES_RECORDED], logits.amax(1, keepdim=True)], 1)
    return recorded.nan_to_num(0, 0, 0).flatten().tolist()


def _code_files(model: Classifier) -> list[Path]:
    """Return the model's own file, the modules loaded from its folder, and those that define its layers."""
    if not ModelSource.of(model.info.source).runs_code:
        return []
    own = Path(ModelSource.of(model.info.source).path)
    defining = {type(layer).__module__ for layer in model.network.modules()}
    found = {own}
    for name, module in list(sys.modules.items()):
        file = Path(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else Path()
        if (name in defining or file.is_relative_to(own.parent)) and _is_users(name, file):
            found.add(file)
    return sorted(found)


def _is_users(module: str, file: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(_STANDARD_LIBRARY)
    return not is_installed and module.partition(".")[0] not in ("__main__", "faultlens") and file.is_file()


def _code_hash(file: Path) -> str | None:
    """Return a hash that comments and layout do not change; None for a file that is gone or no longer parses."""
    try:
        content = file.read_bytes()
        return hashlib.sha256(ast.unparse(ast.parse(content)).encode() if file.suffix == ".py" else content).hexdigest()
    except (OSError, SyntaxError):
        return None
