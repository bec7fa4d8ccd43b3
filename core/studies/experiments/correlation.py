"""`faultlens study correlation`: does coverage predict robustness?"""

import math
import re
from dataclasses import replace
from functools import partial

from torch import Tensor

from faultlens.core.base import option, share
from faultlens.core.base.method import ModelName
from faultlens.core.engine import Classifier, Context, Generator, LpBall, Samples, register
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.runtime.checkpoints import prefixed, under
from faultlens.core.evaluation.measures import mean_clever
from faultlens.core.inputs.models import zoo
from faultlens.core.inputs.models.assembly import assemble
from faultlens.core.inputs.models.load import plan_untrained
from faultlens.core.methods.attacks.cw import CarliniWagner
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.jsma import JSMA
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.criterion import Criterion
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.metrics.clever import Clever
from faultlens.core.methods.metrics.defence import defence_metrics
from faultlens.core.methods.metrics.lipschitz import lipschitz_log10
from faultlens.core.methods.training.loop import with_weights
from faultlens.core.methods.training.standard import Standard
from faultlens.core.studies.commands.coverage import EVERY_CRITERION
from faultlens.core.studies.experiments.framework.experiment import Experiment, with_siblings
from faultlens.core.studies.experiments.framework.task import EPOCH_PASSES, Row, Task, TaskResult, Tensors
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_DRTEST = tuple(name for name in zoo.ARCHITECTURES if not name.startswith(("resnet20", "sadl")))
_ATTACKS = (FGSM.name, JSMA.name, CarliniWagner.name)
_MEASURED_ATTACKS = (PGD(steps=20), CarliniWagner(constant=10, searches=1, steps=50, rate=0.1))
_ROBUSTNESS = ("fresh", "lipschitz_log10", "clever_l1", "clever_l2", "clever_linf")
_METRICS = ("mr", "acac", "actc", "ald_l0", "ald_l2", "ald_linf", "ass", "psd", "nte", "rgb", "ric")

# Costs, in passes through `--model`.
_PASSES_PER_TRAINING_IMAGE = 0.5
_PASSES_PER_TEST_IMAGE = 25
_PASSES_PER_CLEVER_POINT = 4
_BASE_PASSES_PER_SEED = 250
_RETRAINING_PASSES_PER_SEED = 300
_MIN_RELATIVE_COST = 0.5


@register
class Correlation(Experiment):
    """Does a model's coverage, or a gain in it, predict its robustness?"""

    name = "correlation"
    title = "Coverage and robustness"
    paper = "DRTest, figures 4 to 6; CovTesting, figures 4 and 8"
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
        for name in self._architectures:
            zoo.parse_known(name)
        return with_siblings(subject, self.models, twins=True)

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        x = testbed.test.first(subject.device)
        unit = max(1, cost.operations(testbed.model, x))
        measuring = self._measuring_passes(testbed)
        training = EPOCH_PASSES * self._epochs * len(testbed.train)
        retraining = measuring + _RETRAINING_PASSES_PER_SEED * self._seed_count + training
        to_train = {f"{name} (trained)": name for name in self._architectures}
        tasks = []
        for number, name in enumerate([*testbed.models, *to_train]):
            architecture = to_train.get(name)
            model = testbed.models.get(name) or _untrained(to_train[name], testbed).to(subject.device)
            relative_cost = max(_MIN_RELATIVE_COST, cost.operations(model, x) / unit)
            passes = measuring + _BASE_PASSES_PER_SEED * self._seed_count
            if architecture is not None:
                passes += training
            key = f"model-{number}"
            tasks.append(Task(key, partial(self._base, name, architecture), relative_cost * passes))
            for attack in self._attacks_on(number):
                work = partial(self._retrained, name, architecture, attack)
                tasks.append(Task(f"{key}-{attack}", work, relative_cost * retraining, (key,)))
        return tasks

    @property
    def _architectures(self) -> tuple[str, ...]:
        return self.size(self.train, quick=(), full=_DRTEST)

    @property
    def _epochs(self) -> int:
        return self.size(self.epochs, quick=1, full=10)

    @property
    def _seed_count(self) -> int:
        return self.size(self.seeds, quick=64, full=2000)

    @property
    def _clever(self) -> Clever:
        return self.size(None, quick=Clever(batches=10, points=16), full=Clever(batches=50, points=1024, rivals=9))

    @property
    def _clever_images(self) -> int:
        return self.size(self.clever, quick=5, full=50)

    def _measuring_passes(self, testbed: Testbed) -> float:
        clever_points = self._clever_images * self._clever.batches * self._clever.points
        return (
            _PASSES_PER_TRAINING_IMAGE * len(testbed.train)
            + _PASSES_PER_TEST_IMAGE * len(testbed.test)
            + _PASSES_PER_CLEVER_POINT * clever_points
        )

    def _attacks_on(self, model_number: int) -> tuple[str, ...]:
        """Return every attack, or the one whose turn it is."""
        if self.size(self.every_attack, quick=False, full=True):
            return _ATTACKS
        return (_ATTACKS[model_number % len(_ATTACKS)],)

    def _base(self, name: str, architecture: str | None, testbed: Testbed, ctx: Context) -> TaskResult:
        model = testbed.models.get(name) or _untrained(str(architecture), testbed).to(ctx.device)
        if architecture:
            trainer = Standard(epochs=self._epochs)
            model = trainer.fit(model, replace(testbed.training(), pretrained=False), ctx.child(name)).model
        meter = self._meter(model, testbed, ctx)
        about = _about(name, model, testbed)
        row = self._measured(model, meter, testbed, ctx)
        attacks = []
        for attack in _MEASURED_ATTACKS:
            pool, metrics = testbed.attack(model, attack, self._seeds(testbed.test, ctx), ctx)
            covered = _coverage(meter.cover(pool.samples(), ctx)) if len(pool) else {}
            attacks.append({**about, "attack": attack.name, **covered, **_metrics(metrics)})
        tensors = prefixed("weights", model.weights()) if architecture else {}
        measured = {f"row/{key}": Tensor([math.nan if value is None else value]).double() for key, value in row.items()}
        return TaskResult({"models": [about | row], "adversarial": attacks}, tensors | measured)

    def _retrained(
        self, name: str, architecture: str | None, attack: str, testbed: Testbed, ctx: Context, base: Tensors
    ) -> TaskResult:
        if architecture:
            model = with_weights(_untrained(architecture, testbed).to(ctx.device), under("weights", base))
        else:
            model = testbed.models[name]
        meter = self._meter(model, testbed, ctx)
        trackers = meter.trackers()
        alone = meter.cover(testbed.test, ctx, trackers)
        training_cases = []
        metrics_by_strength = []
        for level in self.size(None, quick=(0,), full=(-1, 0, 1)):
            generator, threat = self._at_strength(level, testbed.threat)[attack]
            on_test, metrics = testbed.attack(model, generator, self._seeds(testbed.test, ctx), ctx, threat=threat)
            together = meter.cover(on_test.samples(), ctx, trackers)
            on_train, _ = testbed.attack(model, generator, self._seeds(testbed.train, ctx), ctx, threat=threat)
            training_cases.append(on_train.samples())
            metrics_by_strength.append(metrics)
        tuned = testbed.retrain(model, sum(training_cases[1:], training_cases[0]), self._epochs, ctx)
        row = self._measured(tuned, self._meter(tuned, testbed, ctx), testbed, ctx)
        gains = {
            **_coverage({key: together[key] - alone[key] for key in alone}),
            **_robustness_gains(base, row),
            **_defence(model, tuned, testbed, ctx),
            **_metrics(metrics_by_strength[len(metrics_by_strength) // 2]),
        }
        about = _about(f"{name} + {attack}", model, testbed)
        return TaskResult({"models": [about | row], "gains": [about | gains]})

    def _at_strength(self, level: int, threat: LpBall) -> dict[str, tuple[Generator, LpBall | None]]:
        """Return each attack at one of DRTest's strengths, from -1 to 1, and any bound that it takes."""
        steps = self.size(None, quick=60, full=1000)
        carlini_wagner = CarliniWagner(constant=10 + level, searches=1, steps=steps, rate=0.1, spread=True)
        return {
            FGSM.name: (FGSM(), threat.with_eps(threat.eps * (1 + level / 3))),
            JSMA.name: (JSMA(gamma=0.1 + 0.01 * level, spread=True), None),
            CarliniWagner.name: (carlini_wagner, None),
        }

    def _seeds(self, images: Samples, ctx: Context) -> Samples:
        return images.split(self._seed_count, ctx.rng("seeds"))[0]

    def _meter(self, model: Classifier, testbed: Testbed, ctx: Context) -> Meter:
        return Meter(model, self.criteria, testbed.test.first(ctx.device), ctx)

    def _measured(self, model: Classifier, meter: Meter, testbed: Testbed, ctx: Context) -> Row:
        right, _ = testbed.correct_test_images(model, ctx).split(self._clever_images, ctx.rng("clever"))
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


def _robustness_gains(base: Tensors, row: Row) -> Row:
    return {
        key: value - float(base[f"row/{key}"])
        for key, value in row.items()
        if key.startswith("robustness") and value is not None
    }


def _defence(original: Classifier, tuned: Classifier, testbed: Testbed, ctx: Context) -> Row:
    metrics = defence_metrics(original, tuned, testbed.test, ctx)
    return {
        "defence:cav": metrics["cav"],
        "defence:crr": share(metrics["crr"]),
        "defence:csr": share(metrics["csr"]),
        "defence:ccv": metrics["ccv"],
        "defence:cos": metrics["cos"],
    }


def _metrics(found: Row) -> Row:
    return {f"attack:{name}": found.get(name) for name in _METRICS}
