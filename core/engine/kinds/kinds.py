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
from faultlens.core.base.schema import is_built_in
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.kinds.corruption import CorruptionPlan
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.kinds.outside import checked_candidates
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch, Samples
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.engine.threat import Threat

_NO_CLASS = -1


@dataclass(frozen=True)
class Candidates:
    """Images that may break the model, one for each image of `seeds`. Only the driver says whether they do."""

    images: Tensor  # or under a `ParametricThreat` their parameters, from which the driver renders them
    seeds: Batch
    method: str
    last: bool = True  # nothing more will be tried on these seeds
    targets: Tensor | None = None  # the classes aimed at
    chains: list[str] | None = None  # a fuzzer's steps from the seed to each image
    fuzzer_stats: dict[str, Any] | None = None  # a fuzzer's mutants tried and coverage so far


class Generator(Method):
    """Makes test cases. To write one, subclass `Attack` or `Fuzzer`; subclass this only to combine others.

    A generator proposes and never judges. The driver holds each candidate to the threat and asks the unmodified model,
    so a generator may search on any copy of the model, and no mistake of its own can pass for a failure.

    Attributes:
        runs_campaign: It carries coverage from batch to batch, counts its mutants, and goes round again while time
            lasts. Such a run starts afresh when it is resumed.
        takes_budget: False if no norm measures its change, so that `--norm` and `--eps` are refused.
        caveat: Said of a result in which it left images unbroken.
        variant_titles: The titles of other names that its cases are filed under.
        helper_model: What `train --model` makes for it, if it works with such a model.
    """

    runs_campaign: ClassVar[bool] = False
    takes_budget: ClassVar[bool] = True
    caveat: ClassVar[str] = ""
    variant_titles: ClassVar[Mapping[str, str]] = {}
    helper_model: ClassVar[str] = ""

    @property
    def own_threat(self) -> LpBall | None:
        """The bound that applies unless the user gives a budget; None for a method that always takes one."""
        return None

    def threat_for(self, shape: tuple[int, ...], budget: LpBall) -> Threat:
        """Return what it may do to images [C, H, W] where `budget` is only the usual one.

        Raises:
            UserError: The options do not suit images of this size.
        """
        return self.own_threat or budget

    def require_fit_model(self, model: Classifier, images: Samples, ctx: Context) -> None:
        """Raise UserError, before any work, for a model on which its result would mean nothing."""

    @property
    def images_to_learn_on(self) -> int:
        """The most images that `learnt_threat` wants. A study that reports a figure leaves them out of it."""
        return 0

    def learnt_threat(self, model: Classifier, images: Samples, threat: Threat, ctx: Context) -> Threat:
        """Return `threat`, narrowed to one change for all images if the method learns such a change from `images`."""
        return threat

    def learning_passes(self, shape: tuple[int, ...]) -> float:
        """Return about how many forward and backward passes `learnt_threat` takes in all."""
        return 0

    def passes(self, shape: tuple[int, ...]) -> float:
        """Return about how many forward and backward passes a seed [C, H, W] takes, if it is never broken.

        It serves estimates of time and the progress bar, and changes no result.
        """
        return 100

    def fit_seeds(self, labels: Tensor, classes: int) -> Tensor:
        """Say which seeds the method can take. The others are neither attacked nor counted as robust.

        Args:
            labels: The true class of each seed [N], on the CPU.
            classes: How many the model has.

        Returns:
            True or False for each seed [N].

        Raises:
            UserError: The options do not suit the model.
        """
        return torch.ones_like(labels, dtype=torch.bool)

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        """Search near the seeds, a batch at a time.

        Args:
            model: The model under test, which must not be changed.
            seeds: Images that the model gets right, and that `fit_seeds` took.
            threat: The changes that count as fair.
            ctx: The device, the batch size and the random streams. Call `ctx.check()` in every long loop.

        Yields:
            Any number of candidates for a seed, and then one with `last` set. An unbroken seed that never gets that
            one is untested, not robust. Seeds must be finished in their order, since a resumed run skips as many.
        """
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
            takes_budget=cls.takes_budget,
            caveat=cls.caveat,
            variant_titles=dict(cls.variant_titles),
            helper_model=cls.helper_model,
            presets=cls.presets(),
        )


@dataclass(frozen=True, kw_only=True)
class BatchSearch(Generator):
    """Makes one candidate of each image, a batch at a time, and can aim at a class.

    Attributes:
        needs_gradients: False for an attack that only queries the model, and so also works where gradients are masked.
    """

    kind: ClassVar[str] = "attack"
    needs_gradients: ClassVar[bool] = True
    target: int | None = option(None, low=0, help="The index of a class to aim at. Auto takes any wrong class.")

    def goal(self, model: Classifier, y: Tensor, ctx: Context) -> Goal:
        """Return what to pursue for images of the classes `y` [N]. The same `ctx` must give the same goal."""
        if self.target is None:
            return Goal(y)
        return Goal(torch.full_like(y, self.target), towards=True)

    def fit_seeds(self, labels: Tensor, classes: int) -> Tensor:
        if self.target is None:
            return labels != _NO_CLASS
        if self.target >= classes:
            raise UserError(f"The target must be one of the model's classes, 0 to {classes - 1}, not {self.target}.")
        return labels != self.target

    def searched(self, model: Classifier, x: Tensor, ctx: Context) -> Classifier:
        """Return the copy of the model that `perturb` gets. `x` is a few images [N, C, H, W] to check it on."""
        return tuned_copy(model, x)

    def _each_batch(
        self,
        model: Classifier,
        seeds: Samples,
        ctx: Context,
        search: Callable[[Classifier, Tensor, Tensor, Context], Tensor],
    ) -> Iterator[Candidates]:
        tuned = self.searched(model, seeds.first(ctx.device), ctx)
        for batch in seeds.batches(ctx.batch_size, ctx.device):
            ctx.check()
            batch_ctx = ctx.child(self.name).for_images(batch.ids)
            goal = self.goal(model, batch.y, batch_ctx)
            images = search(tuned, batch.x, batch.y, batch_ctx)
            yield Candidates(images, batch, self.name, targets=goal.classes if goal.towards else None)


@dataclass(frozen=True, kw_only=True)
class Attack(BatchSearch):
    """Makes one candidate of each image. Subclass it, implement `perturb`, and `register` the class.

    Attributes:
        needs_gradients: False for an attack that only queries the model, and so also works where gradients are masked.
    """

    def perturb(self, model: Classifier, x: Tensor, y: Tensor, threat: LpBall, ctx: Context) -> Tensor:
        """Search near each image of a batch for one that the model gets wrong.

        An image's result should not depend on the others in its batch. To honour the option `target`, pursue
        `self.goal(model, y, ctx)`.

        Args:
            model: `model(x)` gives logits [N, K] with gradients, and `model.logits(x)` without. It is a frozen copy,
                which other searches share.
            x: Images [N, C, H, W] with pixels in [0, 1], on the model's device. They must not be changed in place.
            y: Their true classes [N], which the model gets right.
            threat: The budget: `norm` and `eps`, with `random_start`, `step` and `project`.
            ctx: Call `ctx.check()` in every long loop, so that Cancel and time budgets work. Draw random numbers with
                `ctx.noise`, which gives each image a stream of its own.

        Returns:
            One candidate for each image [N, C, H, W], successful or not; the image itself will do. The driver projects
            it into the budget and judges it. An image whose candidate holds a NaN counts as untested.
        """
        raise UserError(f"The attack {self.name} needs a method `perturb(self, model, x, y, threat, ctx)`.")

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        assert isinstance(threat, LpBall)

        def search(tuned: Classifier, x: Tensor, y: Tensor, own: Context) -> Tensor:
            if is_built_in(type(self)):
                return self.perturb(tuned, x, y, threat, own)
            return checked_candidates(self.name, lambda x, y: self.perturb(tuned, x, y, threat, own), x, y, threat, own)

        return self._each_batch(model, seeds, ctx, search)


class Selector(Method):
    """Picks cases from a pool by one score. Subclass it, set `score`, implement `select`, and `register` the class.

    Attributes:
        score: The column of the case table that it ranks by, such as `fol`, `zol` or `deepgini`; or `lsa` or `dsa`,
            which are then computed for it.
    """

    kind = "selector"
    score: ClassVar[str]

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Pick cases. Break ties by position, so that the same pool always gives the same picks.

        Args:
            scores: The score of each case [N], in the order of their ids. One that is not defined is -inf.
            count: How many to pick, from 0 to N.
            rng: The only source of randomness to use.

        Returns:
            `count` distinct positions in `scores`, in any order.
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """What a trainer may learn from and steer by."""

    images: Samples
    threat: LpBall
    mirror_safe: bool = False  # a mirrored image keeps its class
    pretrained: bool = True  # the model has weights worth keeping
    cases: Samples | None = None  # failures to learn from, under their seeds' labels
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
        trains_for_proofs: `harden` also proves what it can of both models, and judges its work by that.
        result_title: Goes before the name of a model that it has hardened.
        usual_clean_drop: The loss of clean accuracy past which a loop of its rounds stops, unless the user sets one.
    """

    kind = "trainer"
    needs_cases: ClassVar[bool] = False
    needs_validation: ClassVar[bool] = False
    takes_budget: ClassVar[bool] = True
    trains_for_proofs: ClassVar[bool] = False
    result_title: ClassVar[str] = "Hardened"
    usual_clean_drop: ClassVar[float] = 1.0

    @classmethod
    def traits(cls) -> Traits:
        return Traits(
            needs_cases=cls.needs_cases,
            takes_budget=cls.takes_budget,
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
