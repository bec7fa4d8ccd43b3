"""Saves a program's model and data as files of the workspace, which the dashboard's processes can load."""

import hashlib
import math
import re
import secrets
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import torch
from numpy.lib import format as npy
from torch import nn

from faultlens.core.base import Request, UserError, brief, plugins
from faultlens.core.base.caveats import texts
from faultlens.core.base.errors import as_user_error
from faultlens.core.base.schema import is_built_in
from faultlens.core.engine.data import Data
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.engine.samples import Samples, few_enough
from faultlens.core.inputs.data.load import load_data
from faultlens.core.service.running import as_settings
from faultlens.core.store import files
from faultlens.core.store.locating import check_subject
from faultlens.core.store.workspace import PathLike, Workspace
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.provenance import some_answers
from faultlens.core.studies.runner.subject import ModelSubject

_GIGABYTE = 1 << 30
_MAX_BYTES = 2 * _GIGABYTE  # of one split's images
_HASH_DIGITS = 16
_IMAGES_AT_ONCE = 256
_IMAGES_COMPARED = 16


@dataclass(frozen=True, kw_only=True)
class Handover:
    workspace: Workspace
    settings: dict[str, Any]  # the launcher's, with a file in place of each Python object
    saved_model: str | None  # the file that was written of a module
    trusts_code: bool  # the caller's word for any other file
    answers: list[float]  # some of the model's, in this process
    about: str
    warnings: list[str]


def load(settings: Mapping[str, Any], workspace: Workspace, caller: CallerInputs) -> ModelSubject:
    loader = Loader.of(Request(study="", **settings), workspace, caller)
    with run_conditions(loader.device, 0):
        return ModelSubject.load(loader)


def hand_over(flags: Mapping[str, Any], workspace: PathLike | None, trusts_code: bool) -> Handover:
    """Load the model and data here first, so that what is wrong with them is said at once."""
    place, given, objects = as_settings(flags, workspace)
    given = check_subject(place, given)
    checked = Request(study="", **given).checked().settings
    settings = {name: checked[name] for name in given}
    subject = load(settings, place, CallerInputs(**objects, trusted=trusts_code))
    warnings = _unshared_methods()
    if "model" in objects:
        network = getattr(objects["model"], "_orig_mod", objects["model"])  # what torch.compile wrapped
        name = re.sub(r"[^A-Za-z0-9_]", "", getattr(network, "__name__", type(network).__name__)) or "model"
        settings["model"] = _keep(place, f"{name}.pt", partial(_write_network, network))
    wanted = subject.resources.wanted
    if "data" in objects and ("reference" in objects or "reference" not in settings):
        settings.pop("pixel_max", None)  # it has been applied to all that is saved
    wanted_of_file = replace(wanted, pixel_max=settings.get("pixel_max"))
    for name in ("data", "reference"):
        if name in objects:
            data = subject.data if name == "data" else load_data("", place, wanted, objects[name])
            settings[name] = _keep(place, f"{name}.npz", partial(_write_arrays, data))
            _require_same_images(data, load_data(settings[name], place, wanted_of_file))
            warnings += texts(data.notes)  # of how it was read, which the file cannot show
    return Handover(
        workspace=place,
        settings=settings,
        saved_model=settings["model"] if "model" in objects else None,
        trusts_code=trusts_code,
        answers=some_answers(subject),
        about=f"{subject.model.info.name}, with {len(subject.data.test):,} images of {subject.data.name}",
        warnings=warnings,
    )


def _unshared_methods() -> list[str]:
    installed = {entry.module.partition(".")[0] for entry in plugins.installed()}
    outside = [method for method in registry.classes() if not is_built_in(method)]
    names = [method.name for method in outside if method.__module__.partition(".")[0] not in installed]
    if not names:
        return []
    return [
        f"The dashboard shows runs of {', '.join(names)}, but starts them only once they are installed as a plug-in."
    ]


def _keep(workspace: Workspace, name: str, write: Callable[[IO[bytes]], None]) -> str:
    """Write a file into a folder that is named after its content, and return its path.

    It lies apart from the uploads, to which a page can write.
    """
    workspace.handed_over.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = workspace.handed_over / f".{secrets.token_hex(4)}.tmp"
    try:
        with temporary.open("w+b") as file:
            write(file)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:_HASH_DIGITS]
        plain = Path(name)
        path = workspace.handed_over / digest / f"{plain.stem}-{digest[:4]}{plain.suffix}"
        path.parent.mkdir(exist_ok=True)
        files.replace(temporary, path)  # also over one that is there, so that only what was just written is trusted
    finally:
        temporary.unlink(missing_ok=True)
    return str(path.resolve())


def _write_network(network: nn.Module, file: IO[bytes]) -> None:
    with as_user_error(lambda error: f"The model cannot be saved for the dashboard's process. {brief(error)}"):
        if isinstance(network, torch.jit.ScriptModule):
            torch.jit.save(network, file)
        else:  # cloudpickle also saves the code of a class that no file holds, such as one from a notebook's cell
            torch.save(network, file, pickle_module=cloudpickle, pickle_protocol=cloudpickle.DEFAULT_PROTOCOL)


def _splits(data: Data) -> dict[str, Samples]:
    """Return its images under the ending of their keys in an .npz."""
    if data.only_training:
        return {"_train": data.test}
    return {"": data.test} if data.train is None else {"_test": data.test, "_train": data.train}


def _write_arrays(data: Data, file: IO[bytes]) -> None:
    """Write the images as the model takes them, a batch at a time."""
    with zipfile.ZipFile(file, "w") as archive:

        def member(key: str) -> IO[bytes]:
            return archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True)  # undated, for a steady hash

        for ending, samples in _splits(data).items():
            with member(f"x{ending}") as images:
                _write_images(samples, images)
            if data.labelled:
                with member(f"y{ending}") as labels:
                    np.save(labels, samples.labels.numpy())
        if data.labelled:
            with member("classes") as classes:
                np.save(classes, np.array(data.classes))


def _write_images(samples: Samples, file: IO[bytes]) -> None:
    kind = samples.source.read(samples.rows[:1]).numpy().dtype
    shape = (len(samples), *samples.shape)
    size = math.prod(shape) * kind.itemsize
    if size > _MAX_BYTES:
        raise UserError(
            f"The dashboard needs a copy of these {len(samples):,} images, which would take {size / _GIGABYTE:.1f} GB. "
            f"Give the path of their folder, or a Subset of up to {_MAX_BYTES * len(samples) // size:,}."
        )
    npy.write_array_header_1_0(file, {"descr": npy.dtype_to_descr(kind), "fortran_order": False, "shape": shape})
    for rows in samples.rows.split(few_enough(_IMAGES_AT_ONCE, samples.shape)):
        file.write(samples.source.read(rows).numpy().astype(kind, casting="equiv").tobytes())


def _require_same_images(given: Data, saved: Data) -> None:
    """The file is read by the rules for any file, which must come to the same labels and pixels."""

    def marks(data: Data) -> list[object]:
        some = {key: replace(one, rows=one.rows[:_IMAGES_COMPARED]) for key, one in _splits(data).items()}
        return [(key, one.labels.tolist(), one.digests()) for key, one in some.items()]

    if marks(given) != marks(saved):
        raise UserError(
            "These images would not reach the dashboard unchanged. Give it a folder or a label file of them."
        )
