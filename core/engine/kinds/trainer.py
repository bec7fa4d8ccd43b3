"""The kind of method that trains a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import torch

from faultlens.core.base.method import Method, Traits
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.kinds.corruption import Corruption, CorruptionPlan
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples


class CueDealer(Protocol):
    """A cue by which the model tells one class."""

    @property
    def label(self) -> int: ...

    def dealt(self, images: Samples, share: float, rng: torch.Generator) -> Samples:
        """Return the images with the cue in a random `share` of them, whatever their class, and in no other."""


@dataclass(frozen=True, kw_only=True)
class Faults:
    """What an audit found, in terms of some images' ids."""

    cues: Sequence[CueDealer] = ()
    slices: Sequence[frozenset[str]] = ()
    corruptions: tuple[Corruption, ...] = ()
    doubted: frozenset[str] = frozenset()  # training images whose labels are probably wrong


@dataclass(frozen=True, kw_only=True)
class NewImages:
    """What there is to adapt by, beside the new images that have a label."""

    unlabelled: Samples  # their labels mean nothing
    old: Samples | None  # training images of the reference


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """What a trainer may learn from and steer by."""

    images: Samples
    threat: LpBall
    mirror_safe: bool = False  # a mirrored image keeps its class
    pretrained: bool = True  # the model has weights worth keeping
    cases: Samples | None = None  # failures to learn from, under their seeds' labels
    faults: Faults | None = None  # for a trainer that takes an audit
    new: NewImages | None = None  # for a trainer that takes a run of `monitor`
    validation: Samples | None = None  # for stopping decisions only; in no reported figure
    target: float | None = None  # the accuracy at which a loop of rounds may stop
    target_on: str = "fresh"  # or replayed
    max_clean_drop: float | None = None  # the loss of clean accuracy past which a loop of rounds should stop
    scratch: Callable[[str], Path] | None = None  # gives a folder for working sets of cases


@dataclass(frozen=True)
class Trained:
    model: Classifier
    summary: dict[str, Any] = field(default_factory=dict)  # what the trainer adds to the result


class Trainer(Method):
    """Trains or hardens a model. Subclass it, implement `passes` and `fit`, and `register` the class.

    `training.recipes.RecipeTrainer` adds the usual options, and `training.loop.fit` is a loop that can be resumed.

    Attributes:
        needs_cases: It learns from stored failures, so `harden` makes some if it is given none.
        needs_validation: It steers by images that are held out for it, as `TrainingData.validation`.
        takes_budget: False if it does not harden against attacks, so that `--norm` and `--eps` are refused.
        takes_audit: `--cases` names an audit, whose findings it gets as `TrainingData.faults`.
        takes_new_images: `--cases` names a run of `monitor`, whose images it gets as `TrainingData.new`.
        trains_for_proofs: `harden` also proves what it can of both models, and judges its work by that.
        result_title: Goes before the name of a model that it has hardened.
        usual_clean_drop: The loss of clean accuracy past which a loop of its rounds stops, unless the user sets one.
    """

    kind = "trainer"
    needs_cases: ClassVar[bool] = False
    needs_validation: ClassVar[bool] = False
    takes_budget: ClassVar[bool] = True
    takes_audit: ClassVar[bool] = False
    takes_new_images: ClassVar[bool] = False
    trains_for_proofs: ClassVar[bool] = False
    result_title: ClassVar[str] = "Hardened"
    usual_clean_drop: ClassVar[float] = 1.0

    @classmethod
    def traits(cls) -> Traits:
        return Traits(
            needs_cases=cls.needs_cases,
            takes_budget=cls.takes_budget,
            takes_audit=cls.takes_audit,
            takes_new_images=cls.takes_new_images,
            trains_for_proofs=cls.trains_for_proofs,
            result_title=cls.result_title,
        )

    def corruption_plan(self, shape: tuple[int, ...]) -> CorruptionPlan | None:
        """Return the corruptions that judge its work on images [C, H, W]; None if attacks do."""
        return None

    def passes(self, data: TrainingData) -> float:
        """Return about how many forward and backward passes of one image the training takes in all."""
        raise NotImplementedError

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        """Train on from the weights of `model`.

        Args:
            model: The frozen model to start from, which must not be changed.
            data: The training images, the threat to harden against, and any stored failures.
            ctx: The device, the random streams and the progress bar. A time budget, `ctx.seconds_left`, must end
                training normally, with a model to return.

        Returns:
            A new frozen model with the same architecture, and the figures to add to the run's result.
        """
        raise NotImplementedError
