"""`faultlens study correlation`: does coverage predict robustness?"""

import math
import re
from dataclasses import replace
from functools import partial

from torch import Tensor

from faultlens.core.attacks.cw import CarliniWagner
from faultlens.core.attacks.fgsm import FGSM
from faultlens.core.attacks.jsma import JSMA
from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.method import ModelName, option
from faultlens.core.base.rates import share
from faultlens.core.coverage.criterion import Criterion
from faultlens.core.coverage.meter import Meter
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Generator
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.checkpoints import prefixed, under
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation.measures import mean_clever
from faultlens.core.experiments.framework.experiment import Experiment, with_siblings
from faultlens.core.experiments.framework.testbed import Part, Result, Row, Testbed, samples_of
from faultlens.core.metrics.clever import Clever
from faultlens.core.metrics.defence import defence_metrics
from faultlens.core.metrics.lipschitz import lipschitz_log10
from faultlens.core.models import zoo
from faultlens.core.models.assembly import assemble
from faultlens.core.models.load import plan_untrained
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.studies.coverage import EVERY_CRITERION
from faultlens.core.training.loop import with_weights
from faultlens.core.training.standard import Standard

_DRTEST = tuple(name for name in zoo.ARCHITECTURES if name != "resnet20" and not name.startswith("sadl"))
_ATTACKS = ("fgsm", "jsma", "cw")
_ROBUSTNESS = ("fresh", "lipschitz_log10", "clever_l1", "clever_l2", "clever_linf")
_METRICS = ("mr", "acac", "actc", "ald_l0", "ald_l2", "ald_linf", "ass", "psd", "nte", "rgb", "ric")


@register
class Correlation(Experiment):
    """Does a model's coverage, or a gain in it, predict its robustness?"""

    name, title, paper = "correlation", "Coverage and robustness", "DRTest, figures 4 to 6; CovTesting, figures 4 and 8"
    models: tuple[ModelName, ...] | None = option(
        None, title="Other models", help="Models beside --model. Auto: those shipped for its data."
    )
    train: tuple[str, ...] | None = option(
        None,
        title="Architectures to train",
        help="Architectures to train and add, such as vgg11-x0.25. Auto: DRTest's if full.",
    )
    criteria: tuple[Criterion, ...] = option(EVERY_CRITERION, help="The criteria to measure.")
    every_attack: bool | None = option(
        None, help="Retrain each model once per attack, and not on one of them. Auto: if full."
    )
    epochs: int | None = option(None, low=1, help="Epochs of training and of retraining.")
    seeds: int | None = option(None, low=1, title="Seed images", help="Images that each attack runs on.")
    clever: int | None = option(None, low=1, title="CLEVER images", help="Images for CLEVER.")

    def lineup(self, subject: TrainingSubject) -> dict[str, Classifier]:
        for name in self.size(self.train, (), _DRTEST):
            zoo.parse_known(name)
        return with_siblings(subject, self.models, twins=True)

    def parts(self, testbed: Testbed, subject: TrainingSubject) -> list[Part]:
        x, epochs, found = testbed.test.first(subject.device), self.size(self.epochs, 1, 10), []
        seeds, unit = self.size(self.seeds, 64, 2000), max(1, cost.operations(testbed.model, x))
        measuring = (
            len(testbed.train) / 2
            + 25 * len(testbed.test)
            + self._clever_images * 4 * self._clever.batches * self._clever.points
        )
        trained = {f"{name} (trained)": name for name in self.size(self.train, (), _DRTEST)}
        for number, name in enumerate([*testbed.models, *trained]):
            model = testbed.models.get(name) or _untrained(trained[name], testbed).to(subject.device)
            scale, key = max(0.5, cost.operations(model, x) / unit), f"model-{number}"
            own = measuring + 250 * seeds + 2 * epochs * len(testbed.train) * (name in trained)
            found.append(Part(key, partial(self._base, name, trained.get(name)), scale * own))
            for attack in _ATTACKS if self.size(self.every_attack, False, True) else _ATTACKS[number % 3 :][:1]:
                work = partial(self._retrained, name, trained.get(name), attack)
                found.append(
                    Part(
                        f"{key}-{attack}",
                        work,
                        scale * (measuring + 300 * seeds + 2 * epochs * len(testbed.train)),
                        (key,),
                    )
                )
        return found

    @property
    def _clever(self) -> Clever:
        return self.size(None, Clever(batches=10, points=16), Clever(batches=50, points=1024, rivals=9))

    @property
    def _clever_images(self) -> int:
        return self.size(self.clever, 5, 50)

    def _base(self, name: str, architecture: str | None, testbed: Testbed, ctx: Context) -> Result:
        model = testbed.models.get(name) or _untrained(str(architecture), testbed).to(ctx.device)
        if architecture:
            trainer = Standard(epochs=self.size(self.epochs, 1, 10))
            model = trainer.fit(model, replace(testbed.training(), pretrained=False), ctx.child(name)).model
        meter, about = self._meter(model, testbed, ctx), _about(name, model, testbed)
        row, attacks = self._measured(model, meter, testbed, ctx), []
        for attack in (PGD(steps=20), CarliniWagner(constant=10, searches=1, steps=50, rate=0.1)):
            pool, found = testbed.attack(model, attack, self._seeds(testbed.test, ctx), ctx)
            covered = _coverage(meter.cover(samples_of(pool), ctx)) if found["cases"] else {}
            attacks.append({**about, "attack": attack.name, **covered, **_metrics(found)})
        tensors = prefixed("weights", model.weights()) if architecture else {}
        measured = {f"row/{key}": Tensor([math.nan if value is None else value]).double() for key, value in row.items()}
        return Result({"models": [about | row], "adversarial": attacks}, tensors | measured)

    def _retrained(
        self, name: str, architecture: str | None, attack: str, testbed: Testbed, ctx: Context, base: dict[str, Tensor]
    ) -> Result:
        weights = under("weights", base)
        model = (
            with_weights(_untrained(architecture, testbed).to(ctx.device), weights)
            if architecture
            else testbed.models[name]
        )
        meter, pools = self._meter(model, testbed, ctx), []
        trackers = meter.trackers()
        alone, metrics = meter.cover(testbed.test, ctx, trackers), []
        for generator, threat in self._settings(attack, testbed):
            on_test, found = testbed.attack(model, generator, self._seeds(testbed.test, ctx), ctx, threat=threat)
            together = meter.cover(samples_of(on_test), ctx, trackers)
            pools.append(
                samples_of(testbed.attack(model, generator, self._seeds(testbed.train, ctx), ctx, threat=threat)[0])
            )
            metrics.append(found)
        tuned = testbed.retrain(model, sum(pools[1:], pools[0]), self.size(self.epochs, 1, 10), ctx)
        row = self._measured(tuned, self._meter(tuned, testbed, ctx), testbed, ctx)
        defence = defence_metrics(model, tuned, testbed.test, ctx)
        gains = {
            **_coverage({key: together[key] - alone[key] for key in alone}),
            **{
                key: row[key] - float(base[f"row/{key}"])
                for key in row
                if key.startswith("robustness") and row[key] is not None
            },
            **{
                f"defence:{key}": share(defence[key]) if key in ("crr", "csr") else defence[key]
                for key in ("cav", "crr", "csr", "ccv", "cos")
            },
            **_metrics(metrics[len(metrics) // 2]),
        }
        about = _about(f"{name} + {attack}", model, testbed)
        return Result({"models": [about | row], "gains": [about | gains]})

    def _settings(self, attack: str, testbed: Testbed) -> list[tuple[Generator, LpBall | None]]:
        """Return the attack at DRTest's three strengths, or at the middle one."""
        steps, found = self.size(None, 60, 1000), list[tuple[Generator, LpBall | None]]()
        for level in self.size(None, (0,), (-1, 0, 1)):
            found.append({
                "fgsm": (FGSM(), testbed.threat.with_eps(testbed.threat.eps * (1 + level / 3))),
                "jsma": (JSMA(gamma=0.1 + 0.01 * level, spread=True), None),
                "cw": (CarliniWagner(constant=10 + level, searches=1, steps=steps, rate=0.1, spread=True), None),
            }[attack])  # fmt: skip
        return found

    def _seeds(self, images: Samples, ctx: Context) -> Samples:
        return images.split(self.size(self.seeds, 64, 2000), ctx.rng("seeds"))[0]

    def _meter(self, model: Classifier, testbed: Testbed, ctx: Context) -> Meter:
        return Meter(model, self.criteria, testbed.test.first(ctx.device), ctx)

    def _measured(self, model: Classifier, meter: Meter, testbed: Testbed, ctx: Context) -> Row:
        right = testbed.test.take(driver.predict(model, testbed.test, ctx) == testbed.test.labels).split(
            self._clever_images, ctx.rng("clever")
        )[0]
        found: Row = {name: share(value) for name, value in testbed.accuracies(model, ctx).items()}
        found["lipschitz_log10"] = lipschitz_log10(model, testbed.test.first(ctx.device))
        found |= mean_clever(model, right, testbed.threat.pixel_bound or 0.0, self._clever, ctx)
        return {
            "clean": found["clean"],
            **_coverage(meter.cover(testbed.test, ctx)),
            **{f"robustness:{key}": found[key] for key in _ROBUSTNESS},
        }


def _untrained(architecture: str, testbed: Testbed) -> Classifier:
    return assemble(replace(plan_untrained(architecture), classes=testbed.model.info.classes), testbed.data)


def _about(name: str, model: Classifier, testbed: Testbed) -> Row:
    family = re.search(r"lenet|sadl|vgg|resnet|googlenet", model.info.source.lower())
    return {"model": name, "family": family[0] if family else "other", "data": testbed.data.name}


def _coverage(values: dict[str, float]) -> Row:
    return {f"coverage:{name}": value for name, value in values.items()}


def _metrics(found: Row) -> Row:
    return {f"attack:{name}": found.get(name) for name in _METRICS}
