"""What a method may ask for while it runs: reference images, other models and a cache."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from faultlens.core.base import Caveat, Code, Request, UserError, limits
from faultlens.core.base.caveats import NO_MEASURE
from faultlens.core.engine import Classifier, Data, Samples
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import InMemory
from faultlens.core.inputs.data.channels import with_channels
from faultlens.core.inputs.data.load import load_data
from faultlens.core.inputs.models.assembly import assemble
from faultlens.core.inputs.models.load import plan_model
from faultlens.core.inputs.models.spec import ModelSpec
from faultlens.core.store import files
from faultlens.core.store.locating import check_subject
from faultlens.core.store.references import is_stored
from faultlens.core.studies.runner.loader import Loader

_GREY_AND_COLOUR = {1, 3}


class Resources:
    """The runner's `RunResources`. `--reference` may be large, so it is read only if a method asks for it."""

    def __init__(self, loader: Loader, data: Data, wanted: DataRequirements, already_read: Data | None = None) -> None:
        self.workspace = loader.workspace
        self.data = data
        self.wanted = wanted
        self.notes: list[Caveat] = []  # about how `--reference` was read
        self.already_read = already_read  # the reference
        self._loader = loader

    @property
    def reference(self) -> Samples | None:
        if self._loader.reads_new_images and is_stored(self._loader.request.reference):
            return None
        data = self.reference_data
        if data.train or data is self.data:
            return data.train
        return data.test

    def other_model(self, name: str, *, any_size: bool = False) -> Classifier:
        own = self._loader.request
        settings = check_subject(self.workspace, {"model": name})
        request = Request(study=own.study, model=settings["model"], data=own.data)
        spec = plan_model(request, self.workspace, self._loader.caller.trusts)
        data = self._blank_data_for(spec) if any_size else self.data
        return assemble(spec, data).to(self._loader.device)

    def cached(self, key: str, model: Classifier, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        data = self.reference_data
        # A user's code can change while its weights stay the same, so its answers are a part of the key.
        answers = model.logits(data.test.first(self._loader.device)).cpu().numpy().tobytes()
        identity = repr((key, model.info, model.fingerprint(), data.fingerprint)).encode() + answers
        path = self.workspace.cache / "derived" / f"{hashlib.sha256(identity).hexdigest()[:24]}.safetensors"
        with suppress(OSError, SafetensorError):
            return load(files.read_bytes(path))
        found = {name: values.cpu().clone(memory_format=torch.contiguous_format) for name, values in compute().items()}
        if data.cacheable and model.info.passes == 1:
            files.write_bytes(path, save(found))
        return found

    def _blank_data_for(self, spec: ModelSpec) -> Data:
        """Return two black images of the size that a model made for other data takes."""
        channels, *size = self.data.shape
        if side := spec.preprocessing.crop or spec.preprocessing.resize:
            size = list(Preprocessing(resize=side, crop=side).layout(limits.INPUT_SIDE, limits.INPUT_SIDE)[0])
        shape = spec.shape or (spec.channels or channels, *size)
        blank = Samples.of(InMemory(torch.zeros(2, *shape)), torch.zeros(2, dtype=torch.long), "")
        return replace(self.data, test=blank, train=None)

    @cached_property
    def reference_data(self) -> Data:
        name = self._loader.request.reference
        if name is None:
            return self.data
        data = self.already_read or load_data(name, self.workspace, self.wanted, self._loader.caller.reference)
        if {data.shape[0], self.data.shape[0]} == _GREY_AND_COLOUR:
            data = with_channels(data, self.data.shape[0])
        if data.shape != self.data.shape:
            raise UserError(f"The reference images have shape {data.shape}, but the data has {self.data.shape}.")
        self.notes += [replace(note, only=NO_MEASURE) for note in data.notes]  # no gated figure is of these images
        if data.skipped:
            text = f"{len(data.skipped):,} reference files were skipped, such as {data.skipped[0]}."
            self.notes.append(Caveat(Code.DATA_NOTE, text))
        return data
