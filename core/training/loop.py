"""The one training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.engine.classifier import Classifier, clone, load_state
from faultlens.core.engine.runtime.checkpoints import Checkpoint, CheckpointFolder, State
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.speed.tuning import SAME_WEIGHTS, tuned_copy
from faultlens.core.training.augment import augment
from faultlens.core.training.progress import Clock, Progress

# (model in eval mode, images, labels, share of training done, context) -> the images and labels to learn from
Perturb = Callable[[Classifier, Tensor, Tensor, float, Context], tuple[Tensor, Tensor]]
# (model in eval mode, epoch) -> whether to go on
AfterEpoch = Callable[[Classifier, int], bool]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: float
    batch: int
    optimiser: str  # adam or sgd
    rate: float
    peak: float | None  # the rate rises until this share of training and then falls to 0; None keeps it level
    shift: bool = False
    mirror: bool = False

    def rate_at(self, done: float) -> float:
        return self.rate if self.peak is None else float(np.interp(done, [0, self.peak, 1], [0, self.rate, 0]))


def fit(
    model: Classifier,
    images: Samples,
    recipe: Recipe,
    ctx: Context,
    perturb: Perturb | None = None,
    after_epoch: AfterEpoch | None = None,
    memory: State | None = None,
) -> Classifier:
    """Return a trained copy of `model`. Under a time budget the whole schedule is squeezed into that time.

    `memory` is what `after_epoch` keeps from one call to the next. It is saved and restored with the training.
    """
    model.require_trainable()
    student, size = tuned_copy(model, images.first(ctx.device), SAME_WEIGHTS), _batch_size(len(images), recipe.batch)
    per_epoch = math.ceil(len(images) / size)
    clock = Clock(max(1, round(recipe.epochs * per_epoch)), ctx.seconds_left)
    work = Progress(student, _optimiser(student, recipe), clock, {} if memory is None else memory, ctx.device)
    key = ctx.checkpoints and (model.weights_hash(), recipe, images.ids, images.labels.tolist())
    checkpoint = Checkpoint(CheckpointFolder(ctx.checkpoints) if ctx.checkpoints else None, ctx, key)
    if saved := checkpoint.restore():
        work.restore(saved)
    ctx = ctx.within(None)
    while not work.ended:
        epoch, taken = clock.step // per_epoch + 1, clock.step % per_epoch
        order = torch.randperm(len(images), generator=ctx.rng("epoch", epoch))
        for x, y, _, _ in images.batches(size, ctx.device, order[taken * size :]):
            checkpoint.offer(work.state)
            ctx.check()
            done, step_ctx = clock.tick(), ctx.child(clock.step)
            x = augment(x, recipe.shift, recipe.mirror, step_ctx)
            if perturb:
                x, y = perturb(student.eval(), x, y, done, step_ctx)
            work.totals += _learn(student.train(), work.optimiser, recipe.rate_at(done), x, y)
            ctx.progress(done, 1)
            if clock.over:
                break
        (seen, loss, right), work.totals = work.totals.tolist(), torch.zeros_like(work.totals)
        if not math.isfinite(loss):
            lower = recipe.rate / 10
            raise UserError(f"Training diverged in epoch {epoch}. Try a lower rate, as --set rate={lower:g}.")
        ctx.record("training", {"stage": ctx.stage, "epoch": epoch, "loss": loss / seen, "accuracy": right / seen})
        work.ended = (after_epoch is not None and not after_epoch(student.eval(), epoch)) or clock.over
    checkpoint.offer(work.state, last=True)
    if clock.step < clock.steps and clock.out_of_time:
        ctx.warn(f"The time budget allowed only {clock.step:,} of {clock.steps:,} training steps.")
    return with_weights(model, student.weights())


def with_weights(model: Classifier, weights: dict[str, Tensor]) -> Classifier:
    """Return a copy of `model`, in its own layout, that holds `weights`."""
    copy = clone(model)
    load_state(copy.network, weights)
    return copy


def _batch_size(count: int, wanted: int) -> int:
    """Return the nearest size that leaves no last batch of one image, which batch norm cannot train on."""
    return next(size for size in range(wanted, wanted + count + 1) if count % size != 1 or count == 1)


def _optimiser(student: Classifier, recipe: Recipe) -> torch.optim.Optimizer:
    weights = [weight.requires_grad_() for weight in student.parameters() if weight.is_floating_point()]
    if not weights:
        raise UserError("The model has no floating-point weights to train. Give it as it was before quantising.")
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(weights, lr=recipe.rate, momentum=0.9, weight_decay=5e-4)
    return torch.optim.Adam(weights, lr=recipe.rate, fused=True)


def _learn(student: Classifier, optimiser: torch.optim.Optimizer, rate: float, x: Tensor, y: Tensor) -> Tensor:
    """Take one step, and return the batch's size, summed loss and right answers."""
    logits = student(x.contiguous())
    loss = F.cross_entropy(logits, y)
    if not loss.requires_grad:
        raise UserError("No gradient reaches the model's weights, so it cannot be trained. Does it detach its output?")
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return torch.stack([torch.ones_like(loss), loss.detach(), (logits.argmax(1) == y).float().mean()]) * len(y)
