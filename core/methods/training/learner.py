"""What a training step does with a batch: its loss, and the optimiser that follows it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.engine import Classifier
from faultlens.core.engine.decision import predicted
from faultlens.core.results.rare_classes import rare_classes

_TEMPERATURE = 4
_MAX_WEIGHT = 100
_SGD_MOMENTUM = 0.9
_SGD_WEIGHT_DECAY = 5e-4


class Learner:
    """Changes the weights of `student`. All that it keeps between steps is in `optimiser`, which is saved."""

    def __init__(self, student: Classifier, optimiser: str) -> None:
        self.student = student
        self.weights = [weight for weight in student.parameters() if weight.is_floating_point()]
        for weight in self.weights:
            weight.requires_grad_()
        if not self.weights:
            raise UserError("The model has no floating-point weights to train. Give it as it was before quantising.")
        self.optimiser = self._optimiser(optimiser)
        self.class_weights: Tensor | None = None  # [K]

    def learn(self, x: Tensor, y: Tensor, taught: Tensor | None, rate: float, done: float) -> Tensor:
        """Take one step, when `done` of the training is. Return the batch's size, summed loss and right answers."""
        logits, loss = self._loss(x.contiguous(), y, taught, done)
        if not loss.requires_grad:
            raise UserError(
                "No gradient reaches the model's weights, so it cannot be trained. Does it detach its output?"
            )
        self.optimiser.zero_grad()
        loss.backward()
        self._step(rate)
        accuracy = (predicted(logits) == y).float().mean()
        return torch.stack([torch.ones_like(loss), loss.detach(), accuracy]) * len(y)

    def _optimiser(self, name: str) -> torch.optim.Optimizer:
        if name == "sgd":
            return torch.optim.SGD(self.weights, momentum=_SGD_MOMENTUM, weight_decay=_SGD_WEIGHT_DECAY)
        return torch.optim.Adam(self.weights, fused=True)

    def _loss(self, x: Tensor, y: Tensor, taught: Tensor | None, done: float) -> tuple[Tensor, Tensor]:
        """Return the logits and the loss."""
        logits = self.student.rule.applied(self.student.train()(x))
        if taught is None:
            return logits, cross_entropy(logits, y, self.class_weights)
        return logits, distillation_loss(logits, y, taught, self.class_weights)

    def _step(self, rate: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group.get("share_of_rate", 1)
        self.optimiser.step()


def class_weights(labels: Tensor, model: Classifier) -> Tensor | None:
    """Return each class's weight [K] in the loss, of mean 1 over `labels`; None where all count alike.

    The loss is taken of logits with the decision rule applied. Weighing the positive class by the odds against the
    threshold makes its optimum the same calibrated probabilities, and spends the effort where the threshold lies.
    Without a threshold, rare classes weigh as much as the common one, so that no recall is traded for it.
    """
    counts = labels.bincount(minlength=len(model.info.classes)).float()
    rule = model.rule
    if rule.threshold is not None:
        weights = torch.ones_like(counts)
        weights[rule.positive] = min(_MAX_WEIGHT, max(1 / _MAX_WEIGHT, (1 - rule.threshold) / rule.threshold))
    elif rare_classes(labels.numpy()):
        weights = (counts.max() / counts).clamp_max(_MAX_WEIGHT)
    else:
        return None
    return (weights / weights[labels].mean()).to(model.device)


def cross_entropy(logits: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return F.cross_entropy(logits, y)
    return (F.cross_entropy(logits, y, reduction="none") * weights[y]).mean()


def distillation_loss(logits: Tensor, y: Tensor, taught: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return Hinton et al.'s loss: half for the labels, and half for a teacher's softened logits where it is right."""
    lowest = torch.finfo(logits.dtype).min  # for a class that the model rules out with -inf
    own = (logits / _TEMPERATURE).log_softmax(1).clamp_min(lowest)
    divergence = F.kl_div(own, (taught / _TEMPERATURE).softmax(1), reduction="none").sum(1)
    divergence = divergence if weights is None else divergence * weights[y]
    followed = divergence.where(predicted(taught) == y, 0).mean()
    return (cross_entropy(logits, y, weights) + _TEMPERATURE**2 * followed) / 2
