"""`faultlens study transfer`."""

from collections.abc import Callable
from functools import partial

import torch

from faultlens.core.base import option
from faultlens.core.base.method import ModelName
from faultlens.core.engine import Classifier, Context, Samples, register
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.judge import driver
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.noise import Noise
from faultlens.core.methods.fuzzers.cagfuzz import CAGFuzz
from faultlens.core.methods.training.loop import Recipe, fit
from faultlens.core.results.experiments import BY_SOURCE
from faultlens.core.studies.experiments.framework.experiment import Experiment, with_siblings
from faultlens.core.studies.experiments.framework.pool import ImageSet
from faultlens.core.studies.experiments.framework.task import Task, TaskResult, Tensors, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.experiments.framework.transforms import Change, mapped, wakes_more_neurons
from faultlens.core.studies.runner.subject import TrainingSubject

_QUICK_TEST = 1000
_GREY_PER_CLASS = 10
_COLOUR_PER_CLASS = 100
_GAN_NOISE = 0.05
_PASSES_PER_IMAGE = 8  # for each epoch
_MAKINGS_PER_TRAINING = 20  # how many sets of cases cost as much as one training

_Maker = Callable[[Samples, Testbed, Context], ImageSet]


@register
class Transfer(Experiment):
    """With very little training data, do cases made without any model help every model?"""

    name = "transfer"
    title = "Transfer"
    paper = "Zhang et al., CAGFuzz, tables 3 and 4"
    models: tuple[ModelName, ...] | None = option(
        None, help="Models beside --model. Auto: the plain ones shipped for its data."
    )
    per_class: int | None = option(None, low=1, help="Training images of each class. Auto: 10 if grey, 100 if colour.")
    epochs: int = option(50, low=1, help="Epochs of each training.")
    repeats: int | None = option(None, low=1, help="Training seeds.")
    filter_fgsm: bool = option(False, help="Add only the FGSM cases that wake more neurons, as the paper does.")

    def lineup(self, subject: TrainingSubject) -> dict[str, Classifier]:
        return with_siblings(subject, self.models, twins=False)

    def test_images(self) -> int:
        return _QUICK_TEST

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        passes = _PASSES_PER_IMAGE * self.epochs * len(self._tiny(testbed, Context()))
        repeats = self.size(self.repeats, quick=2, full=5)
        sources: list[tuple[str, _Maker]] = [
            ("Nothing added", _nothing),
            ("Noise", _noisy),
            (CAGFuzz.name, _round_trips),
        ]
        sources += [(f"FGSM on {name}", partial(self._attacked, name)) for name in testbed.models]
        tasks = []
        for place, (source, make) in enumerate(sources):
            key = f"source-{place}"
            tasks.append(Task(key, partial(self._cases, make), passes / _MAKINGS_PER_TRAINING))
            for number, name in enumerate(testbed.models):
                for repeat in range(repeats):
                    work = partial(self._trained, name, source, repeat)
                    tasks.append(Task(f"{key}-{number}-{repeat}", work, passes, (key,)))
        return tasks

    def _tiny(self, testbed: Testbed, ctx: Context) -> Samples:
        usual = _GREY_PER_CLASS if testbed.data.shape[0] == 1 else _COLOUR_PER_CLASS
        count = (self.per_class or usual) * len(testbed.train.labels.unique())
        return testbed.train.split(count, ctx.rng("tiny"))[0]

    def _cases(self, make: _Maker, testbed: Testbed, ctx: Context) -> TaskResult:
        return TaskResult(tensors=make(self._tiny(testbed, ctx), testbed, ctx).tensors())

    def _attacked(self, name: str, tiny: Samples, testbed: Testbed, ctx: Context) -> ImageSet:
        model = testbed.models[name]
        cases = _changed(tiny, lambda x, y, own: FGSM().perturb(model, x, y, testbed.threat, own), ctx)
        if not self.filter_fgsm:
            return cases
        seeds = _changed(tiny, lambda x, *_: x, ctx)
        return cases.take(wakes_more_neurons(model, cases.images, seeds.images, ctx))

    def _trained(
        self, name: str, source: str, repeat: int, testbed: Testbed, ctx: Context, added: Tensors
    ) -> TaskResult:
        model = clone(testbed.models[name]).cpu()
        torch.manual_seed(ctx.derive("start", repeat))  # the same first weights for every source
        for layer in model.modules():
            if reset := getattr(layer, "reset_parameters", None):
                reset()
        recipe = Recipe(epochs=self.epochs, batch=32, optimiser="sgd", rate=0.05, peak=0.2)
        images = self._tiny(testbed, ctx) + ImageSet.from_tensors(added).samples()
        model = fit(model.to(ctx.device), images, recipe, ctx.child(repeat))
        accuracy = driver.accuracy(model, testbed.test, ctx)
        return TaskResult({"results": points(BY_SOURCE, source, {name: accuracy}, repeat=repeat)})


def _nothing(tiny: Samples, testbed: Testbed, ctx: Context) -> ImageSet:
    """Return no images, in the shape of those that the other sources add."""
    return _noisy(tiny, testbed, ctx).take(torch.zeros(len(tiny), dtype=torch.bool))


def _noisy(tiny: Samples, testbed: Testbed, ctx: Context) -> ImageSet:
    return _changed(tiny, lambda x, y, own: Noise().perturb(testbed.model, x, y, testbed.threat, own), ctx)


def _round_trips(tiny: Samples, testbed: Testbed, ctx: Context) -> ImageSet:
    gan = CAGFuzz().mutator(testbed.data.shape[0], ctx).to(ctx.device)
    return _changed(tiny, lambda x, _, own: gan.round_trips(x, 1, _GAN_NOISE, own.rng())[:, 0], ctx)


def _changed(images: Samples, change: Change, ctx: Context) -> ImageSet:
    changed = mapped(images, change, ctx)
    return ImageSet(changed.source.read(changed.rows), changed.labels)
