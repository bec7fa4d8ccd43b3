"""The kinds of method. A method is one registered class directly below its kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base.method import Method
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.context import Context
from faultlens.core.engine.samples import Batch, Samples
from faultlens.core.engine.threat import Threat


@dataclass(frozen=True)
class Candidates:
    """Images that may break the model, one for each image of `seeds`. Only the driver says whether they do."""

    images: Tensor
    seeds: Batch
    method: str
    last: bool = True  # nothing more will be tried on these seeds


class Generator(Method):
    """Makes test cases: an attack or a fuzzer."""

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        raise NotImplementedError


class Attack(Generator):
    kind = "attack"

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: Threat, ctx: Context) -> Tensor:
        """Return one candidate for each of the images `x` [N, C, H, W] with labels `y` [N]."""
        raise NotImplementedError

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        for batch in seeds.batches(ctx.batch_size, ctx.device):
            ctx.check()
            images = self.perturb(model, batch.x, batch.y, threat, ctx.child(self.name).for_images(batch.ids))
            yield Candidates(images, batch, self.name)


class Selector(Method):
    kind = "selector"
    score: ClassVar[str]  # the column of the case table that it ranks by

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return `count` distinct positions in `scores`; `count` is at most their number. Ties break by position."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    images: Samples
    threat: Threat
    mirror_safe: bool = False  # a mirrored image keeps its class
    pretrained: bool = True  # the model has weights worth keeping
    cases: Samples | None = None  # failures to learn from, under their seeds' labels
    validation: Samples | None = None  # for stopping decisions only; in no reported figure
    target: float | None = None
    target_on: str = "fresh"  # or replayed
    scratch: Callable[[str], Path] | None = None  # gives a folder for working sets of cases


@dataclass(frozen=True)
class Trained:
    model: Classifier
    summary: dict[str, Any] = field(default_factory=dict)  # what the trainer adds to the result


class Trainer(Method):
    kind = "trainer"
    needs_cases: ClassVar[bool] = False
    needs_validation: ClassVar[bool] = False

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        """Return a new model, trained on from the weights of `model`. A time budget ends training normally."""
        raise NotImplementedError
