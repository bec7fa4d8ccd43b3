"""The kinds of method. A method is one registered class directly below its kind."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import Method, Traits, option
from faultlens.core.base.presets import PaperSettings
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.goal import Goal
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch, Samples
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.engine.threat import Threat


@dataclass(frozen=True)
class Candidates:
    """Images that may break the model, one for each image of `seeds`. Only the driver says whether they do."""

    images: Tensor
    seeds: Batch
    method: str
    last: bool = True  # nothing more will be tried on these seeds
    targets: Tensor | None = None  # the classes aimed at
    chains: list[str] | None = None  # a fuzzer's steps from the seed to each image
    fuzzer_stats: dict[str, Any] | None = None  # a fuzzer's mutants tried and coverage so far


class Generator(Method):
    """Makes test cases: an attack or a fuzzer."""

    # It carries coverage from batch to batch, counts its mutants, and goes round again while time lasts.
    runs_campaign: ClassVar[bool] = False
    caveat: ClassVar[str] = ""  # said of a result in which it left images unbroken
    variant_titles: ClassVar[Mapping[str, str]] = {}  # of other names that its cases are filed under
    helper_model: ClassVar[str] = ""  # what `train --model` makes for it, if it works with such a model

    @property
    def own_threat(self) -> LpBall | None:
        """The bound that applies unless the user gives a budget; None for a method that always takes one."""
        return None

    def passes(self, shape: tuple[int, ...]) -> float:
        """Return about how many forward and backward passes a seed takes, if it is never broken."""
        return 100

    def fit_seeds(self, labels: Tensor, classes: int) -> Tensor:
        """Say which seeds the method can take, or refuse options that do not suit the model."""
        return torch.ones_like(labels, dtype=torch.bool)

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        raise NotImplementedError

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        """Return the settings with which the papers run it, for `generate --preset`."""
        return []

    @classmethod
    def traits(cls) -> Traits:
        own = cls().own_threat
        return Traits(
            own_bound=own.describe() if own else None,
            caveat=cls.caveat,
            variant_titles=dict(cls.variant_titles),
            helper_model=cls.helper_model,
            presets=cls.presets(),
        )


@dataclass(frozen=True, kw_only=True)
class Attack(Generator):
    kind: ClassVar[str] = "attack"
    needs_gradients: ClassVar[bool] = True
    target: int | None = option(None, low=0, help="The index of a class to aim at. Auto takes any wrong class.")

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        """Return one candidate for each of the images `x` [N, C, H, W] with labels `y` [N]."""
        raise NotImplementedError

    def goal(self, model: Classifier, y: Tensor, ctx: Context) -> Goal:
        return Goal(y) if self.target is None else Goal(torch.full_like(y, self.target), towards=True)

    def fit_seeds(self, labels: Tensor, classes: int) -> Tensor:
        if self.target is not None and self.target >= classes:
            raise UserError(f"The target must be one of the model's classes, 0 to {classes - 1}, not {self.target}.")
        return labels != (-1 if self.target is None else self.target)

    def searched(self, model: Classifier, x: Tensor, ctx: Context) -> Classifier:
        """Return the copy of the model that `perturb` gets. `x` is a few images to check it on."""
        return tuned_copy(model, x)

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        assert isinstance(threat, LpBall)
        tuned = self.searched(model, seeds.first(ctx.device), ctx)
        for batch in seeds.batches(ctx.batch_size, ctx.device):
            ctx.check()
            own = ctx.child(self.name).for_images(batch.ids)
            goal = self.goal(model, batch.y, own)
            images = self.perturb(tuned, batch.x, batch.y, threat, own)
            yield Candidates(images, batch, self.name, targets=goal.classes if goal.towards else None)


class Selector(Method):
    kind = "selector"
    score: ClassVar[str]  # the column of the case table that it ranks by

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return `count` distinct positions in `scores`; `count` is at most their number. Ties break by position."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    images: Samples
    threat: LpBall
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
    result_title: ClassVar[str] = "Hardened"  # goes before the name of a model that it has hardened
    usual_clean_drop: ClassVar[float] = 1.0  # the loss of clean accuracy past which a loop of its rounds should stop

    @classmethod
    def traits(cls) -> Traits:
        return Traits(needs_cases=cls.needs_cases, result_title=cls.result_title)

    def passes(self, data: TrainingData) -> float:
        """Return about how many forward and backward passes of one image the training takes in all."""
        raise NotImplementedError

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        """Return a new model, trained on from the weights of `model`. A time budget ends training normally."""
        raise NotImplementedError
