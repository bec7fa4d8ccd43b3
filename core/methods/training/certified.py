"""Training for proofs."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from faultlens.core.base import UserError, option
from faultlens.core.engine import Classifier, Context, LpBall, register
from faultlens.core.engine.kinds.trainer import Trained, TrainingData
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.training.centring import Centring
from faultlens.core.methods.training.interval_pass import IntervalPass
from faultlens.core.methods.training.learner import Learner, cross_entropy
from faultlens.core.methods.training.loop import Recipe, fit, with_weights
from faultlens.core.methods.training.recipes import PASSES_PER_STEP, RecipeTrainer

_USUAL = Recipe(epochs=1, batch=50, optimiser="adam", rate=1.2e-2, peak=0.1)
_IMAGES_TO_SEE = 150_000  # in all epochs together
_MIN_EPOCHS = 6
_MAX_EPOCHS = 50
_STEPS_PER_IMAGE = 3  # the clean image, and the middle and the width of its intervals
_USUAL_INPUTS = 100  # of a unit that learns at the full rate
_ADAM_BETAS = (0.9, 0.99)
_LONGEST_GRADIENT = 1
_WIDEST_START = 1000  # in logits. A rule of thumb: the LeNets start below 50, and ten dense layers above 2,000


@register
class Certified(RecipeTrainer):
    """Train so that images can be proved robust, and not only survive attacks. It suits small networks, in L∞.

    The loss mixes that of the clean image with that of the worst logits that interval bounds allow.
    """

    name = "certified"
    title = "Certified training"
    paper = "Gowal et al., On the Effectiveness of Interval Bound Propagation"
    result_title = "Certified"
    trains_for_proofs = True
    ramp: float = option(
        0.4, low=0, high=1, title="Budget ramp", help="Share of training over which the budget grows from zero."
    )
    clean_weight: float = option(
        0.3,
        low=0,
        high=1,
        title="Weight of clean images",
        help="Their share of the loss after the ramp. More keeps clean accuracy, and less proves more.",
    )

    def passes(self, data: TrainingData) -> float:
        return _STEPS_PER_IMAGE * PASSES_PER_STEP * len(data.images) * self._recipe(data).epochs

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        images = data.images + data.cases if data.cases else data.images
        learner = partial(_IntervalLearner, method=self, eps=data.threat.eps)
        return Trained(fit(_scaled_down(model), images, self._recipe(data), ctx, make_learner=learner))

    def _recipe(self, data: TrainingData) -> Recipe:
        epochs = min(_MAX_EPOCHS, max(_MIN_EPOCHS, round(_IMAGES_TO_SEE / len(data.images))))
        # Too little of the old weights is left to be gentle with.
        return self.recipe(replace(_USUAL, epochs=epochs, guards_rare_classes=True), replace(data, pretrained=False))


def require_boundable(model: Classifier, x: Tensor, threat: LpBall) -> None:
    """Refuse a budget or a model that intervals cannot be trained on. `x` holds a few images."""
    if threat.pixel_bound is None:
        raise UserError(
            "Certified training needs --norm linf: intervals are too loose in L2 to train on. For L2, harden with "
            "--method adversarial, and then run `faultlens certify --norm l2`."
        )
    checked_graph(model, x)
    IntervalPass(model).worst_logits(x, torch.zeros(len(x), dtype=torch.long, device=x.device), threat.eps)


def starts_too_wide(model: Classifier, x: Tensor, eps: float) -> bool:
    """Say whether intervals grow so much through the layers that narrowing them will cost much of the accuracy."""
    with torch.no_grad():
        start = _scaled_down(model)
        worst = IntervalPass(start).worst_logits(x, start.predict(x).clamp_min(0), eps)
    return not worst.amax(1).median() <= _WIDEST_START  # NaN too


def _scaled_down(model: Classifier) -> Classifier:
    """Return a copy with no weights larger than new ones would be. Trained ones widen intervals until it collapses."""
    weights = model.weights()
    for name, weight in model.network.named_parameters():
        if weight.ndim > 1 and name in weights:
            new_size = 0.5 / math.sqrt(weight[0].numel())  # the mean of those that torch draws
            factor = new_size / max(float(weight.abs().mean()), new_size)
            for key in {name, name.removesuffix("weight") + "bias"} & set(weights):
                weights[key] *= factor
    return with_weights(model, weights)


class _IntervalLearner(Learner):
    """The model stays in eval mode, which is how it will be proved: no dropout, and fixed batch-norm statistics."""

    def __init__(self, student: Classifier, optimiser: str, *, method: Certified, eps: float) -> None:
        super().__init__(student, optimiser)
        self.method = method
        self.eps = eps
        self.intervals = IntervalPass(student)
        self.centring = Centring(student)

    def _optimiser(self, name: str) -> torch.optim.Optimizer:
        # Each weight's jitter widens the interval, so a unit with many inputs must learn more slowly.
        groups = [{"params": [weight], "share_of_rate": _share_of_rate(weight)} for weight in self.weights]
        return torch.optim.Adam(groups, betas=_ADAM_BETAS, fused=True)

    def _loss(self, x: Tensor, y: Tensor, taught: Tensor | None, done: float) -> tuple[Tensor, Tensor]:
        ramped = min(1, done / self.method.ramp) if self.method.ramp else 1
        bound_weight = ramped * (1 - self.method.clean_weight)
        with self.centring.watching():
            logits = self.student.eval()(x)
        worst = self.student.rule.applied(self.intervals.worst_logits(x, y, ramped * self.eps))
        clean_loss, worst_loss = (cross_entropy(one, y, self.class_weights) for one in (logits, worst))
        return logits, (1 - bound_weight) * clean_loss + bound_weight * worst_loss

    def _step(self, rate: float) -> None:
        with self.centring.stepping():
            nn.utils.clip_grad_norm_(self.weights, _LONGEST_GRADIENT)
            super()._step(rate)


def _share_of_rate(weight: Tensor) -> float:
    return math.sqrt(_USUAL_INPUTS / weight[0].numel()) if weight.ndim > 1 else 1.0
