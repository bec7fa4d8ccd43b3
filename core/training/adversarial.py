"""Adversarial training."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.method import option
from faultlens.core.base.rates import share
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge import driver
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.methods.kinds import Trained, TrainingData
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.checkpoints import State, prefixed, under
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.scores.fol import loss_scores
from faultlens.core.training.loop import Recipe, fit, with_weights
from faultlens.core.training.recipes import COLOUR, GREY, RecipeTrainer, is_grey

# Passes per attacked image: a training step costs about 1.7, and FOL one more.
_AFTER_ATTACK = {"all": 1.7, "random": 0.85, "fol": 1.85}
_WATCHED_IMAGES = 200
_COLLAPSE = 0.2  # a fall in watched accuracy that means the model has learnt to beat one-step attacks only


@register
class Adversarial(RecipeTrainer):
    """Train on attacks made anew against the current weights. This is what raises accuracy under a fresh attack."""

    name, title = "adversarial", "Adversarial training"
    paper = "Madry et al.; FGSM-RS is from Wong et al., Fast is Better than Free"
    attack: str = option("pgd", choices=("pgd", "fgsm-rs"), help="PGD, or the cheaper single step of FGSM-RS.")
    steps: int | None = option(None, low=1, title="Attack steps", help="PGD steps per batch. Auto suits the budget.")
    ramp: float = option(
        0.3, low=0, high=1, title="Budget ramp", help="Share of training over which the budget grows from zero."
    )
    choose: str = option(
        "all",
        choices=("all", "fol", "random"),
        title="Train on",
        help="Train on every attacked image, or on the half at both ends of FOL, or a random half.",
    )
    effort: float = option(1.0, low=0.001, title="Training length", help="Scales the length of training.")

    def passes(self, data: TrainingData) -> float:
        return len(data.images) * self._recipe(data).epochs * (self._steps(data) + _AFTER_ATTACK[self.choose])

    def _steps(self, data: TrainingData) -> int:
        return 1 if self.attack == "fgsm-rs" else self.steps or _usual_steps(data)

    def _recipe(self, data: TrainingData) -> Recipe:
        found = self.recipe(replace(GREY, epochs=_usual_epochs(data)) if is_grey(data) else COLOUR, data)
        return replace(found, epochs=found.epochs * self.effort, batch=found.batch * (1 if self.choose == "all" else 2))

    def _chosen(
        self, student: Classifier, images: Tensor, x: Tensor, y: Tensor, threat: LpBall, ctx: Context
    ) -> tuple[Tensor, Tensor]:
        if self.choose == "all" or len(x) < 4:
            return images, y
        rows = torch.arange(len(x) // 2, device=x.device)  # a batch is in a random order already
        if self.choose == "fol":
            rising = loss_scores(student, images, x, y, threat, ctx)["fol"].argsort(stable=True)
            rows = torch.cat([rising[: len(rows) // 2], rising[len(rows) // 2 - len(rows) :]])
        return images[rows], y[rows]

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        held_out, images = data.images.split(min(_WATCHED_IMAGES, len(data.images) // 10), ctx.rng("watch"))
        steps = self._steps(data)
        length = 1.25 if steps == 1 else max(0.25, 1.5 / steps)

        def perturb(student: Classifier, x: Tensor, y: Tensor, done: float, step_ctx: Context) -> tuple[Tensor, Tensor]:
            # Small networks can collapse to one answer when they meet the whole budget at once.
            threat = data.threat.with_eps(data.threat.eps * (min(1, done / self.ramp) if self.ramp else 1))
            images = threat.random_start(x, step_ctx)
            for _ in range(steps):
                _, gradient = input_gradient(student, images, y, step_ctx)
                images = threat.step(images, gradient, length * threat.eps, around=x)
            return self._chosen(student, images, x, y, threat, step_ctx)

        watch = _Watch(held_out, data.threat, ctx.within(None), stop_on_collapse=steps == 1)
        watch(model, 0)
        recipe = self._recipe(data)
        trained = fit(model, images + data.cases if data.cases else images, recipe, ctx, perturb, watch, watch.memory)
        return Trained(with_weights(model, under("weights", watch.memory)) if watch.collapsed else trained)


def _usual_epochs(data: TrainingData) -> int:
    """Return enough for about 600 steps, within reason."""
    return min(15, max(6, round(60_000 / len(data.images))))


def _usual_steps(data: TrainingData) -> int:
    """Two steps are enough for grey images up to L∞ 0.1. Past that, a model learns to defeat so short an attack."""
    bound = data.threat.pixel_bound
    return 2 if is_grey(data) and bound is not None and bound <= 0.1 else 7


@dataclass
class _Watch:
    """Attacks a few training images, left out of this training, after each epoch."""

    images: Samples
    threat: LpBall
    ctx: Context
    stop_on_collapse: bool
    memory: State = field(default_factory=dict)  # the best accuracy, the weights that had it, and the latest

    @property
    def collapsed(self) -> bool:
        return bool(self.memory and self.memory["latest"] < self.memory["best"] - _COLLAPSE)

    def __call__(self, model: Classifier, epoch: int) -> bool:
        if not self.images:
            return True
        outcome = driver.generate(model, PGD(steps=10, early_stop=True), self.images, self.threat, self.ctx.quiet())
        rates = {"clean": outcome.clean, "fresh": outcome.survived}
        self.ctx.record("epochs", *({"epoch": epoch, "measure": name, **rate} for name, rate in rates.items()))
        robust = share(outcome.survived) or 0.0
        if not self.stop_on_collapse or epoch == 0:
            return True
        self.memory["latest"] = torch.tensor(robust, dtype=torch.float64)
        if robust >= (best := float(self.memory.get("best", 0))):
            self.memory.update(prefixed("weights", model.weights()), best=self.memory["latest"].clone())
        if self.collapsed:
            self.ctx.warn(
                f"In epoch {epoch} accuracy under PGD fell from {best:.0%} to {robust:.0%}: the model had learnt "
                "to beat one-step attacks only. Training stopped, and the best earlier weights were kept."
            )
        return not self.collapsed
