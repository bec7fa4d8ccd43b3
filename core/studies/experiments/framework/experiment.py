"""A study that is a set of independent tasks."""

from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import torch

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.base.model_names import TRAINED_FOR_PROOFS
from faultlens.core.engine import Classifier, Context
from faultlens.core.engine.judge import driver
from faultlens.core.evaluation.accuracy_suite import without_seeds_of
from faultlens.core.evaluation.probes import probe
from faultlens.core.inputs.models import zoo
from faultlens.core.results.experiments import ExperimentResult
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.experiments.framework.fanout import fan_out
from faultlens.core.studies.experiments.framework.task import Task
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject, TrainingSubject

T = TypeVar("T")
_QUICK_TRAIN = 10_000
_QUICK_TEST = 500
_USUAL_THREADS = 2


@dataclass(frozen=True, kw_only=True)
class Experiment(Study[TrainingSubject]):
    """A paper's experiment: a study that plans its work as tasks, which are then done here or on Ray.

    A subclass is registered, declares its options and implements `tasks`. It overrides `lineup` if it needs more models
    than `--model`, and sets `takes_cases` if it can start from `--cases`. `size` picks a value by the preset.

    A task's `work` is called with the `Testbed`, a `Context`, and the tensors of each task that it `needs`, in that
    order. It returns a `TaskResult`: rows for the run's tables, and tensors for later tasks. It may be done in any
    order, on another machine, or after a resume. So it must pickle, change nothing that it is given, write no lasting
    file, and draw its random numbers from the context. If it raises, only it and the tasks that need it are lost.

    The experiment's view is the `ExperimentView` with its name in `core/reports/views/papers.py`. It holds the
    paper's claim and declares each `Figure`, for which `points` makes rows of the table `results`.
    """

    takes_cases: ClassVar[bool] = False
    preset: str = option("quick", choices=("quick", "full"), help="A few minutes' worth, or the paper's protocol.")
    train_images: int | None = option(
        None, low=10, title="Training images", help="Training images to use. Auto: 10,000 if quick, else all."
    )
    threads: int | None = option(None, low=1, help="CPU threads per part, the same on every machine. Auto: up to 2.")

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        """Return the plan, in the order of the tables' rows. It must be the same at every call, as on a resume."""
        raise NotImplementedError

    def lineup(self, subject: TrainingSubject) -> dict[str, Classifier]:
        """Return the models that the tasks need, by name."""
        return {subject.model.info.name: subject.model}

    def test_images(self) -> int:
        """Return how many the quick preset uses."""
        return _QUICK_TEST

    def size(self, given: T | None, quick: T, full: T) -> T:
        """Return what the user gave, or else the preset's value."""
        if given is not None:
            return given
        return quick if self.preset == "quick" else full

    def prepare(self, loader: Loader) -> TrainingSubject:
        subject = ModelSubject.load(loader).split_for_training()
        self.lineup(subject)  # so that a model that cannot be loaded is refused now
        if subject.request.seconds is not None:
            raise UserError("--seconds would give a study's arms unequal time. Use --limit, or smaller options.")
        if subject.cases is not None and not self.takes_cases:
            raise UserError(f"The study {self.name} makes its own cases, so it takes no --cases.")
        return subject

    def passes(self, subject: TrainingSubject, ctx: Context) -> float:
        return sum(task.passes for task in self.tasks(self._testbed(subject, ctx), subject))

    def run(self, subject: TrainingSubject, ctx: Context, out: RunWriter) -> ExperimentResult:
        testbed = self._testbed(subject, ctx)
        probe(testbed.model, testbed.test, driver.accuracy(testbed.model, testbed.test, ctx.without_progress()), ctx)
        tasks = self.tasks(testbed, subject)
        threads = self.threads or min(_USUAL_THREADS, torch.get_num_threads())
        task_results = fan_out(tasks, testbed, subject, threads, ctx, out)
        if not task_results.finished:
            first_cause = next(iter(task_results.failed.values()), "It has none.")
            raise UserError(f"No part of the study finished. {first_cause}")
        for key, cause in task_results.failed.items():
            ctx.warn(Caveat(Code.RUN_NOTE, f"The part {key} is missing from the results: {cause}"))
        return ExperimentResult(
            preset=self.preset,
            threat=testbed.threat.describe(),
            train_images=len(testbed.train),
            test_images=len(testbed.test),
            parts_done=len(task_results.finished),
            failed_parts=task_results.failed,
        )

    def _testbed(self, subject: TrainingSubject, ctx: Context) -> Testbed:
        request = subject.request
        unseen = without_seeds_of(subject.cases, subject.test, ctx)
        test_count = self.size(request.limit, self.test_images(), len(unseen))
        test, _ = unseen.split(test_count, ctx.rng("test"))
        train_count = self.size(self.train_images, _QUICK_TRAIN, len(subject.train))
        train, _ = subject.train.split(train_count, ctx.rng("train"))
        fingerprint = f"{subject.data.fingerprint} {len(train)} {ctx.seed} {request.split} {request.limit}"
        data = replace(subject.data, train=train, test=test, fingerprint=fingerprint)
        return Testbed(data, self.lineup(subject), subject.threat)


def with_siblings(subject: TrainingSubject, names: tuple[str, ...] | None, twins: bool) -> dict[str, Classifier]:
    """Return `--model` and the models named; unless any are, those shipped for the same data."""
    others = {name: subject.resources.other_model(name) for name in sibling_names(subject, names, twins)}
    own = subject.model.info.name
    if own in others:
        own += "*"
    return {own: subject.model, **others}


def sibling_names(subject: TrainingSubject, names: tuple[str, ...] | None, twins: bool) -> tuple[str, ...]:
    """Return the names given, or else those of the models shipped for the same data, without that of `--model`."""
    if names is None:
        names = _shipped_siblings(subject, twins)
    if subject.request.weights:
        return names
    return tuple(name for name in names if name != subject.request.model)


def _shipped_siblings(subject: TrainingSubject, twins: bool) -> tuple[str, ...]:
    own, _, home = subject.request.model.partition("@")
    family = home or subject.data.family or ""
    # The papers' experiments compare plain models and their PGD twins.
    shipped = [name for name in zoo.names_by_family().get(family, []) if not name.endswith(TRAINED_FOR_PROOFS)]
    if not twins:
        shipped = [name for name in shipped if not name.endswith("-pgd")]
    if not subject.request.weights:
        shipped = [name for name in shipped if name != own]
    return tuple(f"{name}@{family}" if home else name for name in shipped)
