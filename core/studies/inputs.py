"""The model, images and cases that a request names, each loaded when first needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from faultlens.core.base.errors import UserError
from faultlens.core.base.request import Request
from faultlens.core.data.load import load_data
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.context import Context
from faultlens.core.engine.data import Data
from faultlens.core.engine.devices import default_batch_size, pick_device
from faultlens.core.engine.kinds import TrainingData
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.threat import Threat
from faultlens.core.models.load import load_model
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.casework import for_training


@dataclass(frozen=True)
class Live:
    """What the caller hands over beside the request, and no stored request can bring back."""

    model: nn.Module | None = None
    data: Any = None


class Inputs:
    def __init__(self, request: Request, workspace: Workspace, live: Live) -> None:
        self.request, self.workspace, self.live = request, workspace, live
        self.device = pick_device(request.device)
        self.threat = Threat(request.norm, request.budget)

    @cached_property
    def data(self) -> Data:
        return load_data(self.request.data, self.live.data)

    @cached_property
    def model(self) -> Classifier:
        return load_model(self.request.model, self.data, self.workspace, self.live.model).to(self.device)

    @cached_property
    def samples(self) -> Samples:
        """The images of `--split`, cut down to `--limit`."""
        return self.train if self.request.split == "train" else self._limited(self.data.test, "test")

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
        if self.request.cases is None:
            return None
        run = self.workspace.find(self.request.cases)
        if len(cases := run.cases()) == 0:
            raise UserError(f"Run {run.id} stored no failures. Generate some with a larger budget or more images.")
        return cases

    @cached_property
    def case_samples(self) -> Samples | None:
        """The cases of `--cases`, known to fit the model."""
        if self.cases is None:
            return None
        samples, info = for_training(self.cases), self.model.info
        if samples.shape != info.shape or int(samples.labels.max()) >= len(info.classes):
            raise UserError(
                f"The cases of run {self.request.cases} have another shape or other classes than the model."
            )
        return samples

    def training_data(self) -> TrainingData:
        return TrainingData(images=self.train, threat=self.threat, mirror_safe=self.data.family != "svhn")

    def batch_size(self) -> int:
        loaded = "data" in vars(self)
        return self.request.batch_size or (default_batch_size(self.data.shape, self.device) if loaded else 1)

    def provenance(self) -> dict[str, Any]:
        """Identify the model and the data, as far as the study has loaded them."""
        found: dict[str, Any] = {}
        if "model" in vars(self):
            found["model"] = {"name": self.model.info.name, "weights_sha256": self.model.weights_hash()}
        if "data" in vars(self):
            found["data"] = {"name": self.data.name, "fingerprint": self.data.fingerprint}
        return found

    @cached_property
    def _splits(self) -> tuple[Samples, Samples]:
        return self.data.for_training(self._rng("hold out"))

    def _limited(self, samples: Samples, split: str) -> Samples:
        if self.request.limit is None or split != self.request.split:
            return samples
        return samples.split(self.request.limit, self._rng("limit"))[0]

    def _rng(self, key: str) -> torch.Generator:
        return Context(seed=self.request.seed).rng(key)
