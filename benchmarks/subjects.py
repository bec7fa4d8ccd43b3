"""The models and images that the benchmarks share."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from plain_attacks import Normalise
from torch import Tensor, nn

from faultlens.core.base.request import Request
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

DATA = Path(os.environ["FAULTLENS_TEST_DATA"]) if "FAULTLENS_TEST_DATA" in os.environ else None


@dataclass
class Subject:
    settings: dict[str, Any]
    loaded: SampledSubject
    x: Tensor
    y: Tensor

    @property
    def ctx(self) -> Context:
        return Context(device=self.loaded.device, batch_size=self.loaded.batch_size())

    @property
    def samples(self) -> Samples:
        return Samples.of(InMemory(self.x.cpu()), self.y.cpu(), "test")

    def right_only(self, most: int | None = None) -> "Subject":
        """Return it with just the images that the model has right."""
        right = self.loaded.model.logits(self.x).argmax(1) == self.y
        return replace(self, x=self.x[right][:most], y=self.y[right][:most])

    def plain(self) -> nn.Module:
        """Return the model as a peer's user has it: in eval mode, and otherwise as it was loaded."""
        model = self.loaded.model
        network = clone(model.network).requires_grad_(True)
        return (
            nn.Sequential(Normalise(model.mean, model.std), network).eval()
            if model.info.preprocessing.mean
            else network
        )


def _load(request: Request, caller: CallerInputs) -> SampledSubject:
    return ModelSubject.load(Loader.of(request, Workspace(), caller)).sampled()


def subject(count: int, **settings: Any) -> Subject:
    settings = {"limit": count, "device": os.environ.get("FAULTLENS_DEVICE", "auto"), **settings}
    loaded = _load(Request(study="evaluate", **settings), CallerInputs())
    batch = loaded.samples.load(torch.arange(len(loaded.samples)), loaded.device)
    return Subject(settings, loaded, batch.x, batch.y)


def resnet(count: int, **settings: Any) -> Subject:
    """Return the published ResNet-20 on CIFAR-10; without that data, the shipped one on enlarged embedded images."""
    if DATA is None:
        found = subject(count)
        x = nn.functional.pad(found.x, (2, 2, 2, 2)).expand(-1, 3, -1, -1).contiguous()
        settings = {"model": "resnet20@cifar10", "device": found.settings["device"], **settings}
        loaded = _load(Request(study="evaluate", **settings), CallerInputs(data=x))
        return Subject(settings, loaded, x, loaded.samples.labels.to(x.device))
    return subject(
        count,
        model="resnet20",
        weights=str(DATA / "resnet20-cifar10" / "resnet20-12fca82f.th"),
        data=str(DATA / "cifar10-20k.npz"),
        mean=[0.485, 0.456, 0.406],
        std=[0.229, 0.224, 0.225],
        **settings,
    )
