"""The model, images and cases that a request names, each loaded when first needed."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from faultlens.core.base.errors import UserError
from faultlens.core.base.request import PREPROCESSING_SETTINGS, Request
from faultlens.core.data.channels import with_channels
from faultlens.core.data.class_lists import read_class_list
from faultlens.core.data.load import load_data
from faultlens.core.data.suite import read_suite
from faultlens.core.engine.balls import (
    LpBall,
    budget_ball,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.data import Data, Wanted
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge.driver import predict
from faultlens.core.engine.methods.kinds import Generator, TrainingData
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.runtime.devices import default_batch_size, free_memory, pick_device, run_conditions
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.evaluation.cases import for_training
from faultlens.core.models.assembly import assemble, channels_taken, count_outputs
from faultlens.core.models.blueprint import Blueprint
from faultlens.core.models.load import plan_model
from faultlens.core.store import files
from faultlens.core.store.archives import suite_folder
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.requests import TRUSTED_VARIABLE, check_subject
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace


@dataclass(frozen=True)
class CallerInputs:
    """What the caller hands over beside the request, and no stored request can bring back."""

    model: nn.Module | None = None
    data: Any = None
    reference: Any = None
    ray: str | None = None  # local, or a cluster's address
    trusted: bool | tuple[str, ...] = False  # whether all files may run code, or those that may

    @classmethod
    def from_launcher(cls) -> "CallerInputs":
        return cls(trusted=tuple(json.loads(os.environ.get(TRUSTED_VARIABLE, "[]"))))

    def trusts(self, name: str) -> bool:
        return self.trusted if isinstance(self.trusted, bool) else name in self.trusted


class Inputs:
    def __init__(self, request: Request, workspace: Workspace, caller: CallerInputs) -> None:
        self.request, self.workspace, self.caller = request, workspace, caller
        self.device = pick_device(request.device)
        self.threat = budget_ball(request.norm, request.budget)

    @cached_property
    def plan(self) -> Blueprint:
        return self.with_flags(plan_model(self.request, self.workspace, self.caller.trusts, self.caller.model))

    def with_flags(self, plan: Blueprint) -> Blueprint:
        """Return `plan` with the request's preprocessing and class names in place of its own."""
        flags = {name: getattr(self.request, name) for name in PREPROCESSING_SETTINGS}
        given: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in flags.items() if v}
        if "resize" in given or "crop" in given:
            given = {"resize": None, "crop": None, "pad": False, **given}
        if "mean" in given or "std" in given:
            plan = replace(plan, preprocessing_notes=())
        if self.request.classes:
            classes, notes = read_class_list(Path(self.request.classes))
            plan = replace(plan, classes=classes, class_notes=tuple(notes))
        return replace(plan, preprocessing=replace(plan.preprocessing, **given))

    @property
    def wanted(self) -> Wanted:
        return Wanted(
            preprocessing=self.plan.preprocessing,
            channels=self.plan.channels,
            classes=self.plan.classes,
            pixel_max=self.request.pixel_max,
            count_outputs=partial(count_outputs, self.plan),
        )

    @cached_property
    def data(self) -> Data:
        if self.request.suite:
            data = read_suite(self.suite_folder, self.wanted)
        else:
            data = load_data(self.request.data, self.workspace, self.wanted, self.caller.data)
        return with_channels(data, channels_taken(self.plan, data.shape))

    @cached_property
    def suite_folder(self) -> Path:
        return suite_folder(Path(str(self.request.suite)), self.workspace)

    @cached_property
    def model(self) -> Classifier:
        return assemble(self.plan, self.data, named_by_user=bool(self.request.classes)).to(self.device)

    @cached_property
    def samples(self) -> Samples:
        """The images of `--split`, cut down to `--limit`."""
        samples = self.train if self.request.split == "train" else self._limited(self.data.test, "test")
        if self.data.labelled:
            return samples
        answers = predict(self.model, samples, Context(device=self.device, batch_size=self.batch_size()))
        return replace(samples, labels=answers.clamp_min(0))

    @cached_property
    def train(self) -> Samples:
        return self._limited(self._splits[0], "train")

    @cached_property
    def test(self) -> Samples:
        """The test images for a study that trains: none of them is in `train`."""
        return self._limited(self._splits[1], "test")

    @cached_property
    def spare_test(self) -> Samples:
        """The test images that `--limit` left out of `test`."""
        used, every = set(self.test.ids), self._splits[1]
        return every.take(torch.tensor([image not in used for image in every.ids]))

    @cached_property
    def cases(self) -> CaseSet | None:
        return None if self.request.cases is None else self.cases_of(self.request.cases)

    def cases_of(self, name: str) -> CaseSet:
        run = self.workspace.find(name)
        if len(cases := Reviews(run).usable()) == 0:
            if run.has_cases:
                raise UserError(f"Every case of run {run.id} was judged not valid, so none is left.")
            raise UserError(f"Run {run.id} stored no failures. Generate some with a larger budget or more images.")
        return cases

    @cached_property
    def case_samples(self) -> Samples | None:
        """The cases of `--cases`, known to fit the model."""
        return None if self.cases is None else self.fitting(for_training(self.cases), str(self.request.cases))

    def fitting(self, cases: Samples, run: str) -> Samples:
        info = self.model.info
        if cases.shape != info.shape or int(cases.labels.max()) >= len(info.classes):
            raise UserError(f"The cases of run {run} have another shape or other classes than the model.")
        return cases

    def threat_for(self, generator: Generator) -> LpBall:
        return (self.request.eps is None and generator.own_threat) or self.threat

    @property
    def reference(self) -> Samples | None:
        """The training images that coverage and surprise are measured against."""
        data = self._reference_data
        return data.train or (None if data is self.data else data.test)

    def other_model(self, name: str, *, any_size: bool = False) -> Classifier:
        settings = check_subject(self.workspace, {"model": name})
        request = Request(study=self.request.study, model=settings["model"], data=self.request.data)
        plan, data = plan_model(request, self.workspace, self.caller.trusts), self.data
        if any_size:
            side = plan.preprocessing.crop or plan.preprocessing.resize
            size = Preprocessing(resize=side, crop=side).layout(4096, 4096)[0] if side else data.shape[1:]
            blank = torch.zeros(2, *(plan.shape or (plan.channels or data.shape[0], *size)))
            data = replace(data, test=Samples.of(InMemory(blank), torch.zeros(2, dtype=torch.long), ""), train=None)
        return assemble(plan, data).to(self.device)

    def cached(self, key: str, model: Classifier, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        data = self._reference_data
        # A user's code can change while its weights stay the same, so its answers are a part of the key.
        answers = model.logits(data.test.first(self.device)).cpu().numpy().tobytes()
        identity = repr((key, model.info, model.weights_hash(), data.fingerprint)).encode() + answers
        path = self.workspace.cache / "derived" / f"{hashlib.sha256(identity).hexdigest()[:24]}.safetensors"
        with suppress(OSError, SafetensorError):
            return load(path.read_bytes())
        found = {name: values.cpu().clone(memory_format=torch.contiguous_format) for name, values in compute().items()}
        if data.cacheable and model.info.passes == 1:
            files.write_bytes(path, save(found))
        return found

    def reference_notes(self) -> list[str]:
        """Return the warnings about how --reference was read, if the study has read it."""
        if self.request.reference is None or "_reference_data" not in vars(self):
            return []
        data = self._reference_data
        skipped = (
            [f"{len(data.skipped):,} reference files were skipped, such as {data.skipped[0]}."] if data.skipped else []
        )
        return [*data.notes, *skipped]

    @cached_property
    def _reference_data(self) -> Data:
        if self.request.reference is None:
            return self.data
        data = load_data(self.request.reference, self.workspace, self.wanted, self.caller.reference)
        if {data.shape[0], self.data.shape[0]} == {1, 3}:
            data = with_channels(data, self.data.shape[0])
        if data.shape != self.data.shape:
            raise UserError(f"The reference images have shape {data.shape}, but the data has {self.data.shape}.")
        return data

    def training_data(self) -> TrainingData:
        return TrainingData(
            images=self.train,
            threat=self.threat,
            mirror_safe=self.data.mirror_safe,
            pretrained=self.request.study != "train",
        )

    def batch_size(self) -> int:
        """Return the size that was given or the usual one, halved until it fits the device's memory."""
        given = self.request.batch_size
        if not self.has_data:
            return given or 32
        usual = default_batch_size(self.data.shape, self.device)
        if not self.has_model or (given and given <= usual):
            return given or usual
        with run_conditions(self.device, self.request.seed):
            x = self.data.test.first(self.device)
            return cost.batch_that_fits(self.model, x, free_memory(self.device), given or usual)

    @property
    def has_model(self) -> bool:
        """Whether the study has loaded one."""
        return "model" in vars(self)

    @property
    def has_data(self) -> bool:
        return "data" in vars(self)

    def images_used(self) -> Samples | None:
        """Return the images that the study has reported on."""
        return vars(self).get("test") or vars(self).get("samples")

    @cached_property
    def _splits(self) -> tuple[Samples, Samples]:
        return self.data.for_training(self._rng("hold out"))

    def _limited(self, samples: Samples, split: str) -> Samples:
        if self.request.limit is None or split != self.request.split:
            return samples
        return samples.split(self.request.limit, self._rng("limit"))[0]

    def _rng(self, key: str) -> torch.Generator:
        return Context(seed=self.request.seed).rng(key)
