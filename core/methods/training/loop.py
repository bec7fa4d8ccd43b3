"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.classifier import clone, load_state
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.runtime.checkpoints import Checkpoint, CheckpointFolder, State
from faultlens.core.engine.speed.tuning import SAME_WEIGHTS, tuned_copy
from faultlens.core.methods.training import batch_norm
from faultlens.core.methods.training.clock import TrainingClock
from faultlens.core.methods.training.learner import Learner, class_weights
from faultlens.core.methods.training.state import TrainingState

# (model in eval mode, images, labels, share of training done, context) -> the images and labels to learn from
Perturb = Callable[[Classifier, Tensor, Tensor, float, Context], tuple[Tensor, Tensor]]
# (model in eval mode, epoch) -> whether to go on
AfterEpoch = Callable[[Classifier, int], bool]

_BATCHES_FOR_STATISTICS = 4


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: float
    batch: int
    optimiser: str  # adam or sgd
    rate: float
    peak: float | None  # the rate rises until this share of training and then falls to 0; None keeps it level
    shift: bool = False
    mirror: bool = False
    distils: bool = False  # it also learns what the model at first made of each image, before `perturb`
    keeps_statistics: bool = False  # those of batch norm, which these images are too few to replace
    guards_rare_classes: bool = field(default=False, repr=False)  # by their weights in the loss
    adapts: bool = False  # while it keeps them, they may still follow what `perturb` does to the images

    def rate_at(self, done: float) -> float:
        if self.peak is None:
            return self.rate
        return float(np.interp(done, [0, self.peak, 1], [0, self.rate, 0]))


def fit(
    model: Classifier,
    images: Samples,
    recipe: Recipe,
    ctx: Context,
    perturb: Perturb | None = None,
    after_epoch: AfterEpoch | None = None,
    memory: State | None = None,
    *,
    make_learner: Callable[[Classifier, str], Learner] = Learner,
) -> Classifier:
    """Return a trained copy of `model`. Under a time budget the whole schedule is squeezed into that time.

    `memory` is what `after_epoch` keeps from one call to the next. It is saved and restored with the training.
    """
    model.require_trainable()
    student = tuned_copy(model, images.first(ctx.device), SAME_WEIGHTS)
    teacher = tuned_copy(model, images.first(ctx.device)) if recipe.distils else None
    size = _batch_size(len(images), recipe.batch)
    own_statistics = batch_norm.stored_statistics(student) if recipe.keeps_statistics else {}
    if own_statistics:
        offset = None if recipe.adapts else perturb
        coming = _last_batches(student, images, size, recipe, offset, ctx.within(None).child("statistics"))
        batch_norm.rewrite_with(batch_norm.measured_statistics(student, own_statistics, coming))
    per_epoch = math.ceil(len(images) / size)
    clock = TrainingClock(max(1, round(recipe.epochs * per_epoch)), ctx.seconds_left)
    learner = make_learner(student, recipe.optimiser)
    if recipe.guards_rare_classes or model.rule.threshold is not None:
        learner.class_weights = class_weights(images.labels, model)
    state = TrainingState(student, learner.optimiser, clock, {} if memory is None else memory, ctx.device)
    checkpoint = _checkpoint_for(model, images, recipe, ctx)
    if saved := checkpoint.restore():
        state.restore(saved)

    ctx = ctx.within(None)
    while not state.ended:
        finished_epochs, batches_taken = divmod(clock.step, per_epoch)
        epoch = finished_epochs + 1
        order = torch.randperm(len(images), generator=ctx.rng("epoch", epoch))
        for batch in images.batches(size, ctx.device, order[batches_taken * size :]):
            checkpoint.offer(state.saved)
            ctx.check()
            done = clock.tick()
            step_ctx = ctx.child(clock.step)
            x = shifted_and_mirrored(batch.x, recipe.shift, recipe.mirror, step_ctx)
            y = batch.y
            taught = None if teacher is None else teacher.logits(x)
            with ctx.backend.fast_arithmetic():
                if perturb:
                    x, y = perturb(student.eval(), x, y, done, step_ctx)
                state.totals += learner.learn(x, y, taught, recipe.rate_at(done), done)
            ctx.progress(done, 1)
            if clock.over:
                break
        _record_epoch(state, epoch, recipe, ctx)
        go_on = after_epoch is None or after_epoch(student.eval(), epoch)
        state.ended = not go_on or clock.over

    checkpoint.offer(state.saved, last=True)
    if clock.step < clock.steps and clock.out_of_time:
        ctx.warn(
            Caveat(
                Code.TRAINING_NOTE, f"The time budget allowed only {clock.step:,} of {clock.steps:,} training steps."
            )
        )
    batch_norm.rewrite_with(own_statistics)
    return with_weights(model, student.weights())


def _last_batches(
    student: Classifier, images: Samples, size: int, recipe: Recipe, perturb: Perturb | None, ctx: Context
) -> Iterator[Tensor]:
    """Yield a few batches like those with which the training will end."""
    order = torch.randperm(len(images), generator=ctx.rng())
    count = size * min(_BATCHES_FOR_STATISTICS, max(1, len(images) // size))
    for number, batch in enumerate(images.batches(size, ctx.device, order[:count])):
        ctx.check()
        x = shifted_and_mirrored(batch.x, recipe.shift, recipe.mirror, ctx.child(number))
        yield perturb(student, x, batch.y, 1.0, ctx.child(number))[0] if perturb else x


def _checkpoint_for(model: Classifier, images: Samples, recipe: Recipe, ctx: Context) -> Checkpoint:
    if ctx.checkpoints is None:
        return Checkpoint(None, ctx)
    key = (model.fingerprint(), recipe, images.ids, images.labels.tolist())
    return Checkpoint(CheckpointFolder(ctx.checkpoints), ctx, key)


def _record_epoch(state: TrainingState, epoch: int, recipe: Recipe, ctx: Context) -> None:
    """Record the epoch's totals, and start them again."""
    seen, loss, right = state.totals.tolist()
    state.totals = torch.zeros_like(state.totals)
    if not math.isfinite(loss):
        lower = recipe.rate / 10
        raise UserError(f"Training diverged in epoch {epoch}. Try a lower rate, as --set rate={lower:g}.")
    ctx.record("training", {"stage": ctx.stage, "epoch": epoch, "loss": loss / seen, "accuracy": right / seen})


def with_weights(model: Classifier, weights: dict[str, Tensor]) -> Classifier:
    """Return a copy of `model`, in its own layout, that holds `weights`."""
    copy = clone(model)
    load_state(copy.network, weights)
    return copy


def _batch_size(count: int, wanted: int) -> int:
    """Return the nearest size that leaves no last batch of one image, which batch norm cannot train on."""
    return next(size for size in range(wanted, wanted + count + 1) if count % size != 1 or count == 1)


_SHIFTS_PER_SIDE = 8


def shifted_and_mirrored(x: Tensor, shift: bool, mirror: bool, ctx: Context) -> Tensor:
    """Return images [N, C, H, W] moved by up to an eighth of their shorter side, and half of them mirrored."""
    if mirror:
        mirrored = ctx.noise(torch.rand, (len(x),), "mirror") < 0.5
        x = torch.where(per_image(mirrored), x.flip(3), x)
    count, channels, height, width = x.shape
    reach = min(height, width) // _SHIFTS_PER_SIDE
    if not shift or reach == 0:
        return x
    top, left = (ctx.noise(torch.rand, (count, 2), "shift") * (2 * reach + 1)).long().unbind(1)
    rows = per_image(top) + torch.arange(height, device=x.device)[:, None]
    columns = per_image(left) + torch.arange(width, device=x.device)
    padded = F.pad(x, (reach,) * 4, mode="reflect")
    moved_down = padded.gather(2, rows.expand(-1, channels, -1, padded.shape[3]))
    return moved_down.gather(3, columns.expand(x.shape))
