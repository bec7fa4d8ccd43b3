"""What a method may ask for beyond its model and seeds."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.data import Data
from faultlens.core.engine.samples import Samples
from faultlens.core.store.workspace import Workspace


class RunResources(Protocol):
    workspace: Workspace

    @property
    def data(self) -> Data: ...

    @property
    def reference(self) -> Samples | None:
        """The training images that coverage and surprise are measured against."""

    def other_model(self, name: str, *, any_size: bool = False) -> Classifier:
        """Return what `--model` would load for this data; with `any_size`, also one that is made for other data."""

    def cached(self, key: str, model: Classifier, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Return what `compute` gives for this model and the reference images, from the cache if it is there."""
