"""Adversarial training."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, option, share
from faultlens.core.engine import Classifier, Context, LpBall, Samples, register
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.trainer import Trained, TrainingData
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.runtime.checkpoints import State, prefixed, under
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.metrics.case_scores import loss_scores
from faultlens.core.methods.training.loop import Recipe, fit, with_weights
from faultlens.core.methods.training.recipes import COLOUR, GREY, RecipeTrainer, is_grey

# Passes per attacked image: a training step costs about 1.7, and FOL one more.
_AFTER_ATTACK = {"all": 1.7, "random": 0.85, "fol": 1.85}
_MAX_MONITORED = 200  # images
_MONITOR_ONE_IN = 10
_COLLAPSE = 0.2  # a fall in monitored accuracy that means the model has learnt to beat one-step attacks only
_MONITORING_ATTACK = PGD(steps=10, early_stop=True)
_MIN_TO_CHOOSE_FROM = 4

# Step lengths, in units of the budget.
_SINGLE_STEP = 1.25
_ALL_STEPS = 1.5
_SHORTEST_STEP = 0.25

_SHORT_ATTACK_STEPS = 2
_SHORT_ATTACK_BOUND = 0.1
_LONG_ATTACK_STEPS = 7
_IMAGES_TO_SEE = 60_000  # in all epochs together
_MIN_EPOCHS = 6
_MAX_EPOCHS = 15


@register
class Adversarial(RecipeTrainer):
    """Train on attacks made anew against the current weights. This is what raises accuracy under a fresh attack."""

    name = "adversarial"
    title = "Adversarial training"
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
        if self.attack == "fgsm-rs":
            return 1
        return self.steps or _usual_steps(data)

    def _recipe(self, data: TrainingData) -> Recipe:
        usual = replace(GREY, epochs=_usual_epochs(data)) if is_grey(data) else COLOUR
        recipe = self.recipe(usual, data)
        batch = recipe.batch if self.choose == "all" else 2 * recipe.batch  # of which half is learnt from
        return replace(recipe, epochs=recipe.epochs * self.effort, batch=batch)

    def _chosen(
        self, student: Classifier, images: Tensor, x: Tensor, y: Tensor, threat: LpBall, ctx: Context
    ) -> tuple[Tensor, Tensor]:
        """Return those of the attacked `images` to learn from, and their labels. `x` holds their seeds."""
        if self.choose == "all" or len(x) < _MIN_TO_CHOOSE_FROM:
            return images, y
        count = len(x) // 2
        if self.choose == "fol":
            rising = loss_scores(student, images, x, y, threat, ctx)["fol"].argsort(stable=True)
            lowest = count // 2
            highest = count - lowest
            rows = torch.cat([rising[:lowest], rising[-highest:]])
        else:
            rows = torch.arange(count, device=x.device)  # a batch is in a random order already
        return images[rows], y[rows]

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        monitored = min(_MAX_MONITORED, len(data.images) // _MONITOR_ONE_IN)
        held_out, images = data.images.split(monitored, ctx.rng("watch"))
        steps = self._steps(data)
        length = _SINGLE_STEP if steps == 1 else max(_SHORTEST_STEP, _ALL_STEPS / steps)

        def perturb(student: Classifier, x: Tensor, y: Tensor, done: float, step_ctx: Context) -> tuple[Tensor, Tensor]:
            # Small networks can collapse to one answer when they meet the whole budget at once.
            ramped = min(1, done / self.ramp) if self.ramp else 1
            threat = data.threat.with_eps(data.threat.eps * ramped)
            images = threat.random_start(x, step_ctx)
            for _ in range(steps):
                _, gradient = input_gradient(student, images, y, step_ctx)
                images = threat.step(images, gradient, length * threat.eps, around=x)
            return self._chosen(student, images, x, y, threat, step_ctx)

        monitor = _EpochMonitor(held_out, data.threat, ctx.within(None), stop_on_collapse=steps == 1)
        monitor(model, 0)
        if data.cases:
            images = images + data.cases
        trained = fit(model, images, self._recipe(data), ctx, perturb, monitor, monitor.memory)
        if monitor.collapsed:
            return Trained(with_weights(model, under("weights", monitor.memory)))
        return Trained(trained)


def _usual_epochs(data: TrainingData) -> int:
    """Return enough for about 600 steps, within reason."""
    return min(_MAX_EPOCHS, max(_MIN_EPOCHS, round(_IMAGES_TO_SEE / len(data.images))))


def _usual_steps(data: TrainingData) -> int:
    """Two steps are enough for grey images up to L∞ 0.1. Past that, a model learns to defeat so short an attack."""
    bound = data.threat.pixel_bound
    if is_grey(data) and bound is not None and bound <= _SHORT_ATTACK_BOUND:
        return _SHORT_ATTACK_STEPS
    return _LONG_ATTACK_STEPS


@dataclass
class _EpochMonitor:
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
        """Record the accuracies after this epoch, and say whether training should go on."""
        if not self.images:
            return True
        outcome = driver.generate(model, _MONITORING_ATTACK, self.images, self.threat, self.ctx.without_progress())
        rates = {"clean": outcome.clean, "fresh": outcome.survived}
        self.ctx.record("epochs", *({"epoch": epoch, "measure": name, **rate} for name, rate in rates.items()))
        robust = share(outcome.survived) or 0.0
        if not self.stop_on_collapse or epoch == 0:
            return True
        self.memory["latest"] = torch.tensor(robust, dtype=torch.float64)
        best = float(self.memory.get("best", 0))
        if robust >= best:
            self.memory.update(prefixed("weights", model.weights()), best=self.memory["latest"].clone())
        if self.collapsed:
            self.ctx.warn(
                Caveat(
                    Code.TRAINING_NOTE,
                    f"In epoch {epoch} accuracy under PGD fell from {best:.0%} to {robust:.0%}: the model had learnt "
                    "to beat one-step attacks only. Training stopped, and the best earlier weights were kept.",
                )
            )
        return not self.collapsed
