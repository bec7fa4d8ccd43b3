"""`faultlens study transfer`."""

from functools import partial

import torch

from faultlens.core.attacks.fgsm import FGSM
from faultlens.core.attacks.noise import Noise
from faultlens.core.base.method import ModelName, option
from faultlens.core.engine.classifier import Classifier, clone
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.experiments.framework.experiment import Experiment, with_siblings
from faultlens.core.experiments.framework.testbed import (
    Part,
    Pool,
    Result,
    Testbed,
    mapped,
    points,
    rows_of,
    samples_of,
    wakes_more_neurons,
)
from faultlens.core.fuzzers.cagfuzz import CAGFuzz
from faultlens.core.reports.views.experiments.transfer import BY_SOURCE
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.training.loop import Recipe, fit

_NOTHING, _CYCLEGAN, _NOISE = "Nothing added", "cagfuzz", "Noise"


@register
class Transfer(Experiment):
    """With very little training data, do cases made without any model help every model?"""

    name, title, paper = "transfer", "Transfer", "Zhang et al., CAGFuzz, tables 3 and 4"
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
        return 1000

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        found, cost = [], 8 * self.epochs * len(self._tiny(testbed, Context()))
        for place, source in enumerate((_NOTHING, _NOISE, _CYCLEGAN, *testbed.models)):
            found.append(Part(f"source-{place}", partial(self._cases, source), cost / 20))
            for number, name in enumerate(testbed.models):
                work = [partial(self._trained, name, source, repeat) for repeat in range(self.size(self.repeats, 2, 5))]
                found += [
                    Part(f"source-{place}-{number}-{n}", one, cost, (f"source-{place}",)) for n, one in enumerate(work)
                ]
        return found

    def _tiny(self, testbed: Testbed, ctx: Context) -> Samples:
        each = self.per_class or (10 if testbed.data.shape[0] == 1 else 100)
        return testbed.train.split(each * len(testbed.train.labels.unique()), ctx.rng("tiny"))[0]

    def _cases(self, source: str, testbed: Testbed, ctx: Context) -> Result:
        tiny = self._tiny(testbed, ctx)
        if source == _CYCLEGAN:
            gan = CAGFuzz().mutator(testbed.data.shape[0], ctx).to(ctx.device)
            made = mapped(tiny, lambda x, _, own: gan.round_trips(x, 1, 0.05, own.rng())[:, 0], ctx)
        else:
            attack, model = (FGSM(), testbed.models[source]) if source in testbed.models else (Noise(), testbed.model)
            made = mapped(tiny, lambda x, y, own: attack.perturb(model, x, y, testbed.threat, own), ctx)
        pool = {"images": made.source.read(made.rows), "labels": made.labels}
        kept = torch.full((len(made),), source != _NOTHING)
        if self.filter_fgsm and source in testbed.models:
            seeds = mapped(tiny, lambda x, *_: x, ctx)
            kept = wakes_more_neurons(testbed.models[source], pool["images"], seeds.source.read(seeds.rows), ctx)
        return Result(tensors=rows_of(pool, kept))

    def _trained(self, name: str, source: str, repeat: int, testbed: Testbed, ctx: Context, added: Pool) -> Result:
        model = clone(testbed.models[name]).cpu()
        torch.manual_seed(ctx.derive("start", repeat))  # the same first weights for every source
        for layer in model.modules():
            getattr(layer, "reset_parameters", lambda: None)()
        recipe = Recipe(epochs=self.epochs, batch=32, optimiser="sgd", rate=0.05, peak=0.2)
        model = fit(model.to(ctx.device), self._tiny(testbed, ctx) + samples_of(added), recipe, ctx.child(repeat))
        group = f"FGSM on {source}" if source in testbed.models else source
        return Result(
            {"results": points(BY_SOURCE, group, {name: driver.accuracy(model, testbed.test, ctx)}, repeat=repeat)}
        )
