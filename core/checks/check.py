"""The kind of method that the audit runs: what a check is given, and what it returns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from faultlens.core.base import Rate, UserError
from faultlens.core.base.method import Method, Traits
from faultlens.core.base.rates import Score
from faultlens.core.checks.clean_pass import CleanPass
from faultlens.core.checks.groupings import Grouping
from faultlens.core.engine import Classifier, Context, Corruption, LpBall, Samples
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.evaluation.copies import Copies
from faultlens.core.evaluation.replay import Suite
from faultlens.core.results.counting import Ledger
from faultlens.core.results.findings import Finding
from faultlens.core.results.measures import Measure
from faultlens.core.store.named_slices import NamedSlice
from faultlens.core.store.writer import RunWriter

Need = Literal["labels", "scores", "probabilities", "gradients", "training_images"]


@dataclass(frozen=True, kw_only=True)
class AuditSetup:
    """What the built-in checks take from the audit's options and inputs."""

    columns: Sequence[Grouping]  # of the label file
    threat: LpBall
    ledger: Ledger  # counts outcomes, for each class too
    guarded: Sequence[int]  # the positive class, and the rare ones
    ruled: Collection[str]  # the measures that rules name
    attacked_images: int = 0
    corruptions: Sequence[Corruption] = ()
    corrupted_images: int = 0
    suite: Suite | None = None
    watched: int | None = None  # the class whose probability the table `images` has
    target_recall: float | None = None
    named_slices: Sequence[NamedSlice] = ()
    split: str = "test"
    is_test_split: bool = True  # and not images that the model was trained on


@dataclass(frozen=True, kw_only=True)
class AuditInput:
    """The model, its test images, and what one pass over them found. Every array has a row for each image.

    Attributes:
        model: Call it on images [N, C, H, W] with pixels in [0, 1] for logits. `model.predict(x)` gives the classes.
        images: A table with the columns `image` (its id), `label`, `prediction`, `confidence`, `label_probability`,
            `clean` (it is classified correctly), and the other columns of the label file.
        classes: The name of each class.
        features: What the model's last layer takes, projected to 32 numbers and scaled to length 1.
        scores: The logits, if a check has "scores" among its needs.
    """

    model: Classifier
    images: pd.DataFrame
    samples: Samples
    training: Samples | None
    clean_pass: CleanPass
    is_labelled: bool
    has_mismatch: bool = False  # another normalisation or order of the labels does clearly better
    leaked: frozenset[str] = frozenset()  # the ids of the test images that are training images too
    leaks_may_be_chance: bool = False  # they are only near copies, and no more than look-alikes explain
    copies: Copies | None = None
    has_gradients: bool
    setup: AuditSetup
    sink: FailureSink  # stores failures as cases
    out: RunWriter

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.info.classes

    @property
    def accuracy(self) -> Rate:
        return self.samples.rate(torch.tensor(self.images["clean"].to_numpy()))

    @property
    def guarded_keys(self) -> list[str]:
        return [self.setup.ledger.keys[label] for label in self.setup.guarded]

    @property
    def features(self) -> NDArray[np.float32]:
        return self.clean_pass.features.copy()

    @property
    def scores(self) -> NDArray[np.float32]:
        if self.clean_pass.scores is None:
            raise UserError('The logits are kept only for a check that has "scores" among its needs.')
        return self.clean_pass.scores.copy()

    def batches(self, ctx: Context) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the test images and their labels on the model's device, in the order of `images`."""
        return _batches(self.samples, ctx)

    def training_batches(self, ctx: Context) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the training images and their labels on the model's device."""
        if self.training is None:
            raise UserError('There are none. A check that reads them must have "training_images" among its needs.')
        return _batches(self.training, ctx)


@dataclass(frozen=True, kw_only=True)
class CheckOutput:
    """What a check found. The terminal, the page and the reports all draw it from this.

    Args:
        scores: The value of each of its measures, by name. A share of images is best given as an array of booleans,
            one for each image that counts, since it then gets a confidence interval. Any other value is a number.
        findings: What is wrong, and on which images.
        columns: Values to add to the run's table `images`, one for each image.
        tables: Tables to store and show, by title.
        not_measured: Why a measure has no value, by its name.
        notes: Sentences to show beside the scorecard.
    """

    scores: Mapping[str, Score | ArrayLike] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    not_measured: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # the keys of `AuditResult` that a built-in check fills


class AuditCheck(Method):
    """One question that the audit asks. Subclass it, implement `run`, and `register` the class.

    Every registered check runs, unless `--set checks` names some. One that raises is reported as not measured.

    Attributes:
        measures: What it reports. A rule can name each.
        needs: Any of "labels", "scores", "probabilities", "gradients" and "training_images". Without them the check
            is not measured.
    """

    kind = "check"
    measures: ClassVar[tuple[Measure, ...]] = ()
    needs: ClassVar[tuple[Need, ...]] = ()
    order: ClassVar[int] = 100  # of running, and among findings of one severity
    comes_first: ClassVar[bool] = False  # it only reads the clean pass, so it need not wait for the model's probes
    searches: ClassVar[bool] = False  # it makes cases, within the time budget and after the other checks
    effort: ClassVar[float] = 1  # its part of the progress bar

    @classmethod
    def traits(cls) -> Traits:
        return Traits(measures=[asdict(measure) for measure in cls.measures])

    @classmethod
    def require_well_declared(cls) -> None:
        if not isinstance(cls.measures, tuple | list) or not all(isinstance(one, Measure) for one in cls.measures):
            raise UserError(f"`measures` of {cls.__qualname__} must be a tuple of faultlens.Measure.")
        if not set(cls.needs) <= set(get_args(Need)):
            raise UserError(f"`needs` of {cls.__qualname__} must be a tuple of these: {', '.join(get_args(Need))}.")

    def measures_in(self, setup: AuditSetup) -> Sequence[Measure]:
        """Return its measures in one audit, where they follow from the options."""
        return self.measures

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        """Answer the question.

        Args:
            audit: The model, the images and the results of the clean pass.
            ctx: Draw random numbers from `ctx.rng`, so that the seed repeats the result.
        """
        raise UserError(f"The check {self.name} needs a method `run(self, audit, ctx)`.")


def _batches(samples: Samples, ctx: Context) -> Iterator[tuple[Tensor, Tensor]]:
    done = 0
    for batch in samples.batches(ctx.batch_size, ctx.device):
        ctx.check()
        yield batch.x.clone(), batch.y.clone()  # so that a change in place reaches no other check
        done += len(batch.y)
        ctx.progress(done, len(samples))
