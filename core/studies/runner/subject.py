"""What a study works on, loaded in full before its run exists.

Each class adds to the one before it, so a study loads just what it needs, as in
`ModelSubject.load(loader).sampled()`. The run records whatever its subject holds.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch

from faultlens.core.base import Request, UserError
from faultlens.core.base.norms import Norm
from faultlens.core.base.rates import FLOAT_SLACK
from faultlens.core.engine import Classifier, Context, Data, LpBall, Samples
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.balls import budget_ball
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge.driver import predict
from faultlens.core.engine.kinds.trainer import TrainingData
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.evaluation.cases import for_training
from faultlens.core.evaluation.copies import Copies
from faultlens.core.evaluation.leaks import among, copies_of
from faultlens.core.inputs.models.assembly import assemble
from faultlens.core.inputs.models.spec import ModelSpec
from faultlens.core.results.counting import Ledger
from faultlens.core.results.measures import class_keys
from faultlens.core.results.rare_classes import guarded_classes
from faultlens.core.store.cases import CaseSet
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.resources import Resources

_BATCH_WITHOUT_DATA = 32


@dataclass(frozen=True, kw_only=True)
class Subject:
    loader: Loader

    @property
    def request(self) -> Request:
        return self.loader.request

    @property
    def device(self) -> torch.device:
        return self.loader.device

    @property
    def threat(self) -> LpBall:
        return budget_ball(self.request.norm, self.request.budget)

    def batch_size(self) -> int:
        return self.request.batch_size or _BATCH_WITHOUT_DATA


@dataclass(frozen=True, kw_only=True)
class DataSubject(Subject):
    """Images, read as the model of `spec` takes them."""

    spec: ModelSpec
    data: Data
    resources: Resources

    @staticmethod
    def read(loader: Loader, spec: ModelSpec) -> "DataSubject":
        data, reference = loader.new_images_for(spec) if loader.reads_new_images else (loader.data_for(spec), None)
        resources = Resources(loader, data, loader.requirements_of(spec), reference)
        return DataSubject(loader=loader, spec=spec, data=data, resources=resources)

    def with_data(self, data: Data) -> Self:
        resources = Resources(self.loader, data, self.resources.wanted, self.resources.already_read)
        return replace(self, data=data, resources=resources)

    def with_model(self) -> "ModelSubject":
        model = assemble(self.spec, self.data, named_by_user=bool(self.request.classes))
        subject = self
        info = model.info
        if info.output_column is not None and self.data.classes != info.classes:
            subject = self.with_data(self.data.as_yes_or_no(info.output_column, info.classes[1]))
        return ModelSubject(**vars(subject), model=model.to(self.device))

    def batch_size(self) -> int:
        return self.request.batch_size or backend_of(self.device).batch_size(self.data.shape)


@dataclass(frozen=True, kw_only=True)
class ModelSubject(DataSubject):
    """A model and its images."""

    model: Classifier

    @staticmethod
    def load(loader: Loader) -> "ModelSubject":
        return DataSubject.read(loader, loader.spec()).with_model()

    @property
    def reported(self) -> Samples | None:
        """The images that the run's figures are about."""
        return None

    @property
    def threat(self) -> LpBall:
        """A function gets 8-bit images, so the whole grey levels of an L∞ budget are all that a search can use."""
        budget = self.request.budget
        if not self.model.capabilities.float_input and self.request.norm == Norm.LINF:
            budget = math.floor(budget * LEVELS + FLOAT_SLACK) / LEVELS
        return budget_ball(self.request.norm, budget)

    @property
    def guarded(self) -> list[int]:
        """The classes that must not be traded for others: the positive one, and those that are rare in the split."""
        if not self.data.labelled:
            return []
        return guarded_classes(self.whole_split().labels.numpy(), self.model.rule.positive)

    @property
    def guarded_keys(self) -> list[str]:
        """The same classes, as measures name them."""
        keys = class_keys(self.model.info.classes)
        return [keys[label] for label in self.guarded]

    @property
    def watched_class(self) -> int | None:
        """The class whose probability is stored for each image, so that a threshold can be chosen for it."""
        if not self.model.rule.has_scores:
            return None
        if self.model.rule.positive is not None:
            return self.model.rule.positive
        guarded = self.guarded
        return guarded[0] if len(guarded) == 1 else 1 if len(self.model.info.classes) == 2 else None

    def whole_split(self) -> Samples:
        """Return the images of `--split`, before `--limit`."""
        return self._training_splits()[0] if self.request.split == "train" else self.data.test

    def sampled(self) -> "SampledSubject":
        samples = self.limited(self.whole_split(), self.request.split)
        if len(samples) > (self.request.options.get("max_queries") or len(samples)):
            raise UserError(f"max_queries is less than the {len(samples):,} images. Raise it, or give a --limit.")
        if not self.data.labelled:
            answers = predict(self.model, samples, Context(device=self.device, batch_size=self.batch_size()))
            samples = replace(samples, labels=answers.clamp_min(0))
        return SampledSubject(**vars(self), samples=samples)

    def split_for_training(self) -> "TrainingSubject":
        train, all_test = self._training_splits()
        test = self.limited(all_test, "test")
        leaked = self.leaked_among(all_test, train, decode=True)
        unseen = test.without(leaked)
        cases = case_samples = None
        if self.request.cases is not None:
            cases = self.loader.cases_of(self.request.cases)
            case_samples = self.fitting(cases, self.request.cases)
        return TrainingSubject(
            **vars(self),
            train=self.limited(train, "train"),
            test=unseen or test,
            all_test=all_test.without(leaked) if unseen else all_test,
            leaked=leaked.intersection(test.ids),
            cases=cases,
            case_samples=case_samples,
        )

    def leaked_among(self, images: Samples, train: Samples | None, *, decode: bool) -> frozenset[str]:
        """Return the ids of those that are in `train`, or that the model's weights record as having trained it."""
        leaked = torch.zeros(len(images), dtype=torch.bool)
        if self.spec.trained_on:
            leaked |= among(images.digests(), self.spec.trained_on)
        if train is not None:
            leaked |= copies_of(train, images, self._rng("overlap"), decode=decode)
        if train is not None and train.groups is not None and images.groups is not None:
            leaked |= torch.isin(images.groups, train.groups)  # another image of the same item
        return frozenset(images.take(leaked).ids)

    def fitting(self, cases: CaseSet, run_id: str) -> Samples:
        """Return a run's cases as samples, if the model can take them."""
        samples = for_training(cases)
        info = self.model.info
        if samples.shape != info.shape or int(samples.labels.max()) >= len(info.classes):
            raise UserError(f"The cases of run {run_id} have another shape or other classes than the model.")
        return samples

    def batch_size(self) -> int:
        """Return the size that was given or the usual one, halved until it fits the device's memory."""
        given = self.request.batch_size
        usual = backend_of(self.device).batch_size(self.data.shape)
        if (given and given <= usual) or not self.model.capabilities.float_input:
            return given or usual
        with run_conditions(self.device, self.request.seed):
            x = self.data.test.first(self.device)
            return cost.batch_that_fits(self.model, x, backend_of(self.device).free_memory(), given or usual)

    def _training_splits(self) -> tuple[Samples, Samples]:
        return self.data.for_training(self._rng("hold out"))

    def limited(self, samples: Samples, split: str) -> Samples:
        if self.request.limit is None or split != self.request.split:
            return samples
        return samples.split_groups(self.request.limit, self._rng("limit"))[0]

    def _rng(self, key: str) -> torch.Generator:
        return Context(seed=self.request.seed).rng(key)


@dataclass(frozen=True, kw_only=True)
class SampledSubject(ModelSubject):
    """For a study that measures. Without labels, the model's own predictions stand in for them."""

    samples: Samples  # of `--split`, cut down to `--limit`
    leaked: frozenset[str] = frozenset()  # the ids of those that are training images too; known once the run begins
    leaks_may_be_chance: bool = False  # they are only near copies, and no more than look-alikes explain
    copies: Copies | None = None  # if near copies were looked for

    @property
    def reported(self) -> Samples:
        return self.samples

    def ledger(self, also: Iterable[int] = ()) -> Ledger:
        """Return what counts its images' outcomes, with figures for the guarded classes and those `also` wanted."""
        samples = self.samples
        return Ledger.of(samples.ids, samples.labels, samples.groups, self.model.info.classes, [*self.guarded, *also])


@dataclass(frozen=True, kw_only=True)
class TrainingSubject(ModelSubject):
    """For a study that trains. No image is in both `train` and `test`."""

    train: Samples
    test: Samples
    all_test: Samples  # before `--limit`
    leaked: frozenset[str]  # the ids of the test images that are training images too: left out, unless all are
    cases: CaseSet | None  # of `--cases`
    case_samples: Samples | None  # the same, known to fit the model
    reports_on_test: bool = True

    @property
    def reported(self) -> Samples | None:
        return self.test if self.reports_on_test else None

    def spare_test(self) -> Samples:
        """Return the test images that `--limit` left out of `test`."""
        return self.all_test.without(set(self.test.ids))

    def training_data(self) -> TrainingData:
        return TrainingData(images=self.train, threat=self.threat, mirror_safe=self.data.mirror_safe)
