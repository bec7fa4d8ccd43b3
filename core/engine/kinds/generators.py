"""The kinds of method that propose changed images: attacks, and the base of fuzzers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from faultlens.core.base import UserError, option
from faultlens.core.base.method import Method, Traits
from faultlens.core.base.presets import PaperSettings
from faultlens.core.base.schema import is_built_in
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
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
    notes: Mapping[str, Any] | None = None  # what the caller is to learn of each seed, by its id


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
    target: int | None = option(
        None, low=0, help="The index of a class to aim at, or in the dashboard its name. Auto takes any wrong class."
    )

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
