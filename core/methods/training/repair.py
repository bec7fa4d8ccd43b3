"""Fine-tuning against what an audit found, in rounds of training and testing."""

from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Classifier, Context, Samples, register
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.trainer import CueDealer, Faults, Trained, TrainingData
from faultlens.core.engine.samples import is_small
from faultlens.core.methods.training.augment import Augment
from faultlens.core.methods.training.loop import Recipe, fit
from faultlens.core.methods.training.recipes import PASSES_PER_STEP, RecipeTrainer, is_grey
from faultlens.core.results.findings import FAULTS
from faultlens.core.results.rare_classes import rare_classes

# A model with a shortcut has yet to learn the class, which takes a far higher rate than the other faults do.
_AGAINST_CUES = Recipe(epochs=1, batch=64, optimiser="adam", rate=6e-3, peak=0.2, shift=True, mirror=True)
_GENTLE = replace(_AGAINST_CUES, rate=3e-4)
_IMAGES_IN_A_ROUND = 30_000
_MAX_EPOCHS = 5
_SHARE_WITH_CUE = 0.25
_WEIGHT_OF_CUED_CLASS = 1.5
_SHARE_OF_WEAK_SLICE = 0.15  # of the draws, that a small slice is raised to
_SLICE_WEIGHTS = 1.5, 8
_SHARE_LEFT_CLEAN = 0.4
_CLEAN_BESIDE_CUES = 0.75
_STEER_BY_ONE_IN = 10
_MAX_TO_STEER_BY = 1000
_MIN_GAIN = 0.005
_NOT_YET_LEARNT = 0.4
_STILL_FOLLOWS = 0.4


@register
class Repair(RecipeTrainer):
    """Fine-tune against what an audit found: a shortcut, a weak slice or class, corruptions or wrong labels.

    A control is trained as long without the repair, to show whether it is the repair that helped.
    """

    name = "repair"
    title = "Repair what an audit found"
    result_title = "Repaired"
    takes_budget = False
    takes_audit = True
    against: tuple[str, ...] = option(FAULTS, choices=FAULTS, title="Faults to repair", help="The kinds of finding.")
    rounds: int = option(3, low=1, help="The most rounds. It stops sooner when a round does not help.")

    def passes(self, data: TrainingData) -> float:
        return 2 * PASSES_PER_STEP * self.rounds * self._draws(data)  # with the control

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        assert data.faults is not None
        steering, images = self._held_out(data, ctx)
        best, best_score, kept = model, -1.0, 0
        follows_a_cue = False
        why = "That is the most that the option rounds allows."
        for number in range(1, self.rounds + 1):
            own = ctx.with_share_of_time(1 / (self.rounds - number + 1)).child(number)
            own = own.phase((number - 1) / self.rounds, number / self.rounds, f"Repairing, round {number}")
            trained = self._round(best, images, data, data.faults, own)
            testing = ctx.within(None).without_progress()
            score = self._score(trained, steering, data.faults, testing)
            # A model that never learnt a class can take a round or two to find its first hold on it.
            is_unfinished = follows_a_cue or (bool(data.faults.cues) and best_score < _NOT_YET_LEARNT)
            is_kept = score > best_score + _MIN_GAIN or is_unfinished
            ctx.record("repair_rounds", {"round": number, "score": score, "kept": is_kept})
            if not is_kept:
                why = "That round did not help, so its weights were dropped."
                break
            best, best_score, kept = trained, score, number
            follows_a_cue = any(_carried(best, cue, steering, testing) >= _STILL_FOLLOWS for cue in data.faults.cues)
            if score > 1 - _MIN_GAIN and not follows_a_cue:
                why = "Nothing was left to gain."
                break
        return Trained(best, {"rounds": number, "kept_rounds": kept, "stopped": {"why": why}})

    def control(self, model: Classifier, data: TrainingData, rounds: int, ctx: Context) -> Classifier:
        """Return the model after as many steps of the same recipe, on the images as they are."""
        images = self._held_out(data, ctx)[1]
        if ctx.checkpoints:  # the repair's own would fit too, where it drew the same images under this same seed
            ctx = replace(ctx, checkpoints=ctx.checkpoints / "control")
        for number in range(1, rounds + 1):
            own = ctx.with_share_of_time(1 / (rounds - number + 1)).child(number).without_tables()
            model = self._round(model, images, data, Faults(), own.phase((number - 1) / rounds, number / rounds))
        return model

    def _round(
        self, model: Classifier, images: Samples, data: TrainingData, faults: Faults, ctx: Context
    ) -> Classifier:
        images = images.without(faults.doubted)
        weights = torch.ones(len(images))
        for ids in faults.slices:
            is_in = _mask(images, ids)
            weight = (_SHARE_OF_WEAK_SLICE / is_in.float().mean()).clamp(*_SLICE_WEIGHTS)
            weights = torch.where(is_in, weights.maximum(weight), weights)
        for cue in faults.cues:
            is_own = images.labels == cue.label
            is_rare = cue.label in rare_classes(images.labels.numpy())
            weight = (~is_own).sum() / is_own.sum() / 2 if is_rare else torch.tensor(_WEIGHT_OF_CUED_CLASS)
            weights = torch.where(is_own, weights.maximum(weight), weights)
        # Evenly spaced draws give each image its due, where random ones would miss some.
        marks = (torch.arange(count := self._draws(data)) + torch.rand((), generator=ctx.rng("draws"))) / count
        shares = weights.double().cumsum(0) / weights.double().sum()
        drawn = images.take(torch.searchsorted(shares, marks.double()).clamp_max(len(images) - 1))
        for number, cue in enumerate(faults.cues):
            drawn = cue.dealt(drawn, _SHARE_WITH_CUE, ctx.rng("cue", number))
        mixer = _mixer(faults)

        def perturb(student: Classifier, x: Tensor, y: Tensor, done: float, step: Context) -> tuple[Tensor, Tensor]:
            return mixer.mixed(x, step), y

        recipe = replace(self._recipe(data), epochs=1)
        return fit(model, drawn, recipe, ctx, perturb if faults.corruptions else None)

    def _score(self, model: Classifier, images: Samples, faults: Faults, ctx: Context) -> float:
        """Return the mean of the balanced accuracy without the cues, and the accuracy on each thing to be repaired."""
        for number, cue in enumerate(faults.cues):
            images = cue.dealt(images, 0, ctx.rng("steering", number))
        correct = (driver.predict(model, images, ctx) == images.labels).float()
        balanced = torch.stack([correct[images.labels == label].mean() for label in images.labels.unique()]).mean()
        parts = [correct[images.labels == cue.label] for cue in faults.cues]
        parts += [correct[_mask(images, ids)] for ids in faults.slices]
        if faults.corruptions:
            mixer = replace(_mixer(faults), clean_share=0)
            batches = enumerate(images.batches(ctx.batch_size, ctx.device))
            answers = [model.predict(mixer.mixed(one.x, ctx.child(number))) == one.y for number, one in batches]
            parts.append(torch.cat(answers).float().cpu())
        means = [part.mean() for part in parts if len(part)]
        return float((balanced + torch.stack(means).mean()) / 2 if means else balanced)

    def _held_out(self, data: TrainingData, ctx: Context) -> tuple[Samples, Samples]:
        """The original model knows these images, so they only compare one round with the next."""
        count = max(1, min(_MAX_TO_STEER_BY, len(data.images) // _STEER_BY_ONE_IN))
        return data.images.split_groups(count, ctx.rng("steering"))

    def _draws(self, data: TrainingData) -> int:
        return round(self._recipe(data).epochs * len(data.images))

    def _recipe(self, data: TrainingData) -> Recipe:
        has_cues = data.faults is not None and bool(data.faults.cues)
        usual = _AGAINST_CUES if has_cues else _GENTLE
        if is_grey(data):
            usual = replace(usual, shift=False, mirror=False)
        epochs = min(_MAX_EPOCHS, _IMAGES_IN_A_ROUND / len(data.images))
        recipe = self.recipe(replace(usual, epochs=epochs, adapts=True), data)
        if has_cues and is_small(data.images.shape):
            return replace(recipe, keeps_statistics=False)
        if has_cues and self.rate is None:  # the usual rate of fine-tuning leaves a shortcut as it is
            recipe = replace(recipe, rate=_GENTLE.rate)
        return recipe if is_small(data.images.shape) or self.epochs else replace(recipe, epochs=1)


def _carried(model: Classifier, cue: CueDealer, images: Samples, ctx: Context) -> float:
    """Return how many more images of other classes go to the cue's class with the cue than without, as a share.

    A large model that knows the steering images by heart scores perfectly on them, and may follow the cue all the same.
    """
    others = images.take(images.labels != cue.label)
    if not len(others):
        return 0.0
    without, with_cue = (driver.predict(model, cue.dealt(others, share, ctx.rng("carried")), ctx) for share in (0, 1))
    return float((with_cue == cue.label).float().mean() - (without == cue.label).float().mean())


def _mixer(faults: Faults) -> Augment:
    return Augment(corruptions=faults.corruptions, clean_share=_CLEAN_BESIDE_CUES if faults.cues else _SHARE_LEFT_CLEAN)


def _mask(images: Samples, ids: frozenset[str]) -> Tensor:
    return torch.tensor([image in ids for image in images.ids], dtype=torch.bool)
