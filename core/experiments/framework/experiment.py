"""A study that is a set of independent parts."""

from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import torch

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge import driver
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.accuracy_suite import without_seeds_of
from faultlens.core.evaluation.probes import probe, warn_of_overlap
from faultlens.core.experiments.framework.fanout import fan_out
from faultlens.core.experiments.framework.testbed import Part, Testbed
from faultlens.core.models import zoo
from faultlens.core.reports.views.experiment_view import ExperimentResult
from faultlens.core.runner.loader import Loader
from faultlens.core.runner.study import Study
from faultlens.core.runner.subject import ModelSubject, TrainingSubject
from faultlens.core.store.writer import RunWriter

T = TypeVar("T")
_QUICK_TRAIN, _QUICK_TEST = 10_000, 500


@dataclass(frozen=True, kw_only=True)
class Experiment(Study[TrainingSubject]):
    takes_cases: ClassVar[bool] = False
    preset: str = option("quick", choices=("quick", "full"), help="A few minutes' worth, or the paper's protocol.")
    train_images: int | None = option(
        None, low=10, title="Training images", help="Training images to use. Auto: 10,000 if quick, else all."
    )
    threads: int | None = option(None, low=1, help="CPU threads per part, the same on every machine. Auto: up to 2.")

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        raise NotImplementedError

    def lineup(self, subject: TrainingSubject) -> dict[str, Classifier]:
        """Return the models that the parts need, by name."""
        return {subject.model.info.name: subject.model}

    def test_images(self) -> int:
        """Return how many the quick preset uses."""
        return _QUICK_TEST

    def size(self, given: T | None, quick: T, full: T) -> T:
        return given if given is not None else quick if self.preset == "quick" else full

    def prepare(self, loader: Loader) -> TrainingSubject:
        subject = ModelSubject.load(loader).split_for_training()
        self.lineup(subject)  # so that a model that cannot be loaded is refused now
        if subject.request.seconds is not None:
            raise UserError("--seconds would give a study's arms unequal time. Use --limit, or smaller options.")
        if subject.cases is not None and not self.takes_cases:
            raise UserError(f"The study {self.name} makes its own cases, so it takes no --cases.")
        return subject

    def passes(self, subject: TrainingSubject, ctx: Context) -> float:
        return sum(part.passes for part in self.parts(self._testbed(subject, ctx), subject))

    def run(self, subject: TrainingSubject, ctx: Context, out: RunWriter) -> ExperimentResult:
        testbed = self._testbed(subject, ctx)
        probe(testbed.model, testbed.test, driver.accuracy(testbed.model, testbed.test, ctx.quiet()), ctx)
        warn_of_overlap(testbed.train, testbed.test, ctx)
        parts = self.parts(testbed, subject)
        part_results = fan_out(parts, testbed, subject, self.threads or min(2, torch.get_num_threads()), ctx, out)
        if not part_results.finished:
            raise UserError(
                f"No part of the study finished. {next(iter(part_results.failed.values()), 'It has none.')}"
            )
        for key, cause in part_results.failed.items():
            ctx.warn(f"The part {key} is missing from the results: {cause}")
        return ExperimentResult(
            preset=self.preset,
            threat=testbed.threat.describe(),
            train_images=len(testbed.train),
            test_images=len(testbed.test),
            parts_done=len(part_results.finished),
            failed_parts=part_results.failed,
        )

    def _testbed(self, subject: TrainingSubject, ctx: Context) -> Testbed:
        test = without_seeds_of(subject.cases, subject.test, ctx)
        test = test.split(self.size(subject.request.limit, self.test_images(), len(test)), ctx.rng("test"))[0]
        train = subject.train.split(self.size(self.train_images, _QUICK_TRAIN, len(subject.train)), ctx.rng("train"))[0]
        fingerprint = (
            f"{subject.data.fingerprint} {len(train)} {ctx.seed} {subject.request.split} {subject.request.limit}"
        )
        return Testbed(
            replace(subject.data, train=train, test=test, fingerprint=fingerprint), self.lineup(subject), subject.threat
        )


def with_siblings(subject: TrainingSubject, names: tuple[str, ...] | None, twins: bool) -> dict[str, Classifier]:
    """Return `--model` and the models named; unless any are, those shipped for the same data."""
    own, _, home = subject.request.model.partition("@")
    family = home or subject.data.family or ""
    if names is None:
        shipped = [name for name in zoo.names_by_family().get(family, []) if twins or not name.endswith("-pgd")]
        names = tuple(
            f"{name}@{family}" if home else name for name in shipped if name != own or subject.request.weights
        )
    others = {
        name: subject.resources.other_model(name)
        for name in names
        if name != subject.request.model or subject.request.weights
    }
    return {subject.model.info.name + "*" * (subject.model.info.name in others): subject.model, **others}
