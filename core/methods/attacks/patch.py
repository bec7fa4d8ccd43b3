"""A square of any content: one for each image, or one that is learnt for all."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.base.caveats import ATTACK_MEASURES
from faultlens.core.engine import Classifier, Context, LpBall, Samples, Threat, register
from faultlens.core.engine.inspection.sanity import has_gradients
from faultlens.core.engine.judge.driver import predict
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.patches import AnyPatch, FixedPatch, PatchThreat, cut, paste
from faultlens.core.engine.pixels import per_image, to_levels
from faultlens.core.engine.runtime.checkpoints import Checkpoint, CheckpointFolder
from faultlens.core.engine.samples import is_small
from faultlens.core.methods.attacks.parametric import BestTries, ParametricAttack

_USUAL_AREA = 0.05
# A step's length falls from the first to nothing. The share of earlier gradients that each step keeps is its momentum.
_FIRST_STEP = 0.4
_MOMENTUM = 0.7
_FIRST_LEARNING_STEP = 0.1
_LEARNING_MOMENTUM = 0.9
_STEPS = 30
_LEARNING_STEPS = 300
_PLACES = 5
_LEARN_ON = 1000
_THUMBNAILS_A_STEP = 32
_PHOTOGRAPHS_A_STEP = 8
_TINY = 1e-30


@register
class Patch(ParametricAttack):
    """Pastes a small square of any content, like a sticker: one for each image, or one that is learnt for all."""

    name = "patch"
    title = "Patch"
    paper = "Brown et al., Adversarial Patch"
    caveat = "What it left unbroken is not shown to be robust: more steps or places may break more."
    universal: bool = option(
        False, title="One for all", help="Learn one patch on some images, and score it on others that it never saw."
    )
    area: float = option(_USUAL_AREA, low=0, high=1, help="The share of the image that the square covers.")
    side: int | None = option(None, low=1, title="Side (pixels)", help="The square's side. Auto follows from the area.")
    steps: int | None = option(
        None, low=1, help=f"Gradient steps. Auto: {_STEPS} at each place, or {_LEARNING_STEPS} to learn one for all."
    )
    places: int | None = option(
        None,
        low=1,
        high=1000,
        help=f"Places to try on each image. Auto: the {_PLACES} most sensitive, or 1 at random with one for all.",
    )
    learn_on: int = option(
        _LEARN_ON, low=1, title="Images to learn on", help="With one for all, the most to learn it on."
    )

    def threat_for(self, shape: tuple[int, ...], budget: LpBall) -> AnyPatch:
        height, width = shape[1:]
        if self.side is not None and self.area != _USUAL_AREA:
            raise UserError("Give the patch's side or its area, not both.")
        if self.learn_on != _LEARN_ON and not self.universal:
            raise UserError("Only one patch for all is learnt on other images. Set universal too, or leave learn_on.")
        side = self.side or round(math.sqrt(self.area * height * width))
        if side > min(height, width):
            raise UserError(
                f"A patch of {side}×{side} pixels is larger than the images, which the model takes at "
                f"{height}×{width}. Give a side of at most {min(height, width)}, or a smaller area."
            )
        if side == 0:
            raise UserError(f"An area of {self.area:g} is less than one pixel of {height}×{width}. Give a larger one.")
        return AnyPatch(side, tuple(shape))

    def require_fit_model(self, model: Classifier, images: Samples, ctx: Context) -> None:
        if not has_gradients(model, images, ctx):
            raise UserError(
                "A patch is found with gradients, and this model gives no usable ones, as happens when it is "
                "quantised, rounds its input or detaches it. It would only seem robust. The methods spatial, square "
                "and secant need no gradients."
            )

    @property
    def images_to_learn_on(self) -> int:
        return self.learn_on if self.universal else 0

    def passes(self, shape: tuple[int, ...]) -> float:
        return self._places if self.universal else self._places * (self._steps + 1)

    def learning_passes(self, shape: tuple[int, ...]) -> float:
        return self._steps * _images_a_step(shape) if self.universal else 0

    def learnt_threat(self, model: Classifier, images: Samples, threat: Threat, ctx: Context) -> Threat:
        if not self.universal:
            return threat
        assert isinstance(threat, PatchThreat)
        # The patch is to change the model's predictions, so these images need no labels.
        images = replace(images, labels=predict(model, images, ctx.without_progress().within(None)).clamp_min(0))
        tuned = self.searched(model, images.first(ctx.device), ctx)
        content = self._learn(tuned, images, threat, ctx.child(self.name, "learning"))
        return FixedPatch.of(content, threat.shape, self._places)

    def search(self, model: Classifier, x: Tensor, y: Tensor, threat: Threat, ctx: Context) -> Tensor:
        goal = self.goal(model, y, ctx)
        if self.universal:
            assert isinstance(threat, FixedPatch)
            return _try_at_random(model, x, y, goal, threat, ctx)
        assert isinstance(threat, AnyPatch)
        best = BestTries(y, goal, 2 + x.shape[1] * threat.side**2)
        for places in sensitive_places(model, x, goal, threat.side, self._places, ctx):
            _climb(model, x, goal, places, threat.side, self._steps, best, ctx)
            if best.all_met:
                break
        return best.parameters

    @property
    def _steps(self) -> int:
        return self.steps or (_LEARNING_STEPS if self.universal else _STEPS)

    @property
    def _places(self) -> int:
        return self.places or (1 if self.universal else _PLACES)

    def _learn(self, model: Classifier, images: Samples, threat: PatchThreat, ctx: Context) -> Tensor:
        """Return content [C, S, S] that works at random places. A time budget ends the learning early, but normally."""
        content = torch.full((threat.shape[0], threat.side, threat.side), 0.5, device=ctx.device)
        state = {"content": content, "heading": torch.zeros_like(content), "steps": torch.tensor(0)}
        folder = CheckpointFolder(ctx.checkpoints) if ctx.checkpoints else None
        checkpoint = Checkpoint(folder, ctx, self, threat, images.ids, model.fingerprint())
        for name, saved in (checkpoint.restore() or {}).items():
            state[name].copy_(saved)
        seconds = ctx.seconds_left
        for step in range(int(state["steps"]), self._steps):
            ctx.within(None).check()
            done = step / self._steps
            if seconds is not None and step:
                done = max(done, 1 - (ctx.seconds_left or 0) / max(seconds, _TINY))
            if done >= 1:
                text = (
                    f"Time ran out after {step:,} of the patch's {self._steps:,} steps, so it may be weak. Give it "
                    "more --seconds, or none."
                )
                ctx.warn(Caveat(Code.OUT_OF_TIME, text, only=ATTACK_MEASURES))
                break
            gradient = self._learning_gradient(model, images, content, threat, ctx.child(step))
            state["heading"].mul_(_LEARNING_MOMENTUM).add_(_unit(gradient[None])[0])
            content.add_(state["heading"].sign(), alpha=_FIRST_LEARNING_STEP * (1 - done)).clamp_(0, 1)
            state["steps"] += 1
            checkpoint.offer(lambda: state, last=step + 1 == self._steps)
            ctx.progress(done, 1)
        return content

    def _learning_gradient(
        self, model: Classifier, images: Samples, content: Tensor, threat: PatchThreat, ctx: Context
    ) -> Tensor:
        chosen = torch.randperm(len(images), generator=ctx.rng("images"))[: _images_a_step(threat.shape)]
        total = torch.zeros_like(content)
        for batch in images.batches(ctx.batch_size, ctx.device, chosen):
            goal = self.goal(model, batch.y, ctx)
            places = _random_places(threat, 1, len(batch.y), ctx.for_images(batch.ids))[0]
            gradient = _gradient_of_unmet(model, paste(batch.x, content[None], places), goal, ctx)
            total += cut(gradient, places, threat.side).sum(0)
        return total


def optimise_patch(
    model: Classifier, x: Tensor, y: Tensor, goal: Goal, places: Tensor, side: int, ctx: Context, steps: int = _STEPS
) -> Tensor:
    """Return the 8-bit content [N, C, S, S] that comes nearest to the goal at `places` [N, 2], for `paste`."""
    best = BestTries(y, goal, 2 + x.shape[1] * side**2)
    last = _climb(model, x, goal, places, side, steps, best, ctx)
    found = best.parameters[:, 2:].view(last.shape)
    return torch.where(per_image(best.broken), found, last)


def sensitive_places(model: Classifier, x: Tensor, goal: Goal, side: int, count: int, ctx: Context) -> list[Tensor]:
    """Return places [N, 2] under which the gradient is largest, the best first, and half a patch or more apart."""
    _, gradient = goal.gradient(model, x, ctx)
    sensitivity = F.avg_pool2d(_unit(gradient).abs().sum(1, keepdim=True), (side, 1), stride=1)
    sensitivity = F.avg_pool2d(sensitivity, (1, side), stride=1)[:, 0]
    rows = torch.arange(sensitivity.shape[1], device=x.device)[:, None]
    columns = torch.arange(sensitivity.shape[2], device=x.device)
    penalty = sensitivity.amax((1, 2), keepdim=True) + 1
    found = []
    for _ in range(min(count, len(rows) * len(columns))):
        position = sensitivity.flatten(1).argmax(1)
        top = position // len(columns)
        left = position % len(columns)
        found.append(torch.stack([top, left], 1).float())
        apart = torch.maximum((rows - top[:, None, None]).abs(), (columns - left[:, None, None]).abs())
        # Lowered and not barred, so that a large `count` goes on to the places in between.
        sensitivity = sensitivity.masked_fill(apart == 0, -torch.inf)
        sensitivity = torch.where(apart <= side // 2, sensitivity - penalty, sensitivity)
    return found


def _climb(
    model: Classifier, x: Tensor, goal: Goal, places: Tensor, side: int, steps: int, best: BestTries, ctx: Context
) -> Tensor:
    """Offer `best` each step up the gradient from what the patch covers, and return the last content."""
    content = to_levels(cut(x, places, side))
    heading = torch.zeros_like(content)
    for step in range(steps + 1):
        ctx.check()
        rows = best.rows
        logits, gradient = goal[rows].gradient(model, paste(x[rows], content[rows], places[rows]), ctx)
        best.offer(torch.cat([places[rows].float(), content[rows].flatten(1)], 1), logits)
        if best.all_met:
            break
        heading[rows] = _MOMENTUM * heading[rows] + _unit(cut(gradient, places[rows], side))
        length = _FIRST_STEP * (1 - step / steps)
        content[rows] = to_levels((content[rows] + length * heading[rows].sign()).clamp(0, 1))
    return content


def _try_at_random(model: Classifier, x: Tensor, y: Tensor, goal: Goal, threat: FixedPatch, ctx: Context) -> Tensor:
    tries = _random_places(threat, threat.tries, len(x), ctx)
    if threat.tries == 1:
        return tries[0]
    best = BestTries(y, goal, 2)
    for places in tries:
        ctx.check()
        best.offer(places[best.rows], model.logits(threat.render(places[best.rows], x[best.rows])))
        if best.all_met:
            break
    return best.parameters


def _random_places(threat: PatchThreat, count: int, images: int, ctx: Context) -> Tensor:
    """Return `count` uniform places for each image [count, N, 2]."""
    room = torch.tensor(threat.room, device=ctx.device)
    return (ctx.noise(torch.rand, (images, count, 2), "places") * room).floor().transpose(0, 1)


def _gradient_of_unmet(model: Classifier, x: Tensor, goal: Goal, ctx: Context) -> Tensor:
    """The loss levels off once an image is broken, so that a shared patch is spent on the others."""
    return input_gradient(model, x, goal.classes, ctx, lambda logits, _: F.logsigmoid(goal.loss(logits)))[1]


def _unit(gradient: Tensor) -> Tensor:
    return gradient / per_image(gradient.flatten(1).abs().mean(1)).clamp_min(_TINY)


def _images_a_step(shape: tuple[int, ...]) -> int:
    return _THUMBNAILS_A_STEP if is_small(shape) else _PHOTOGRAPHS_A_STEP
