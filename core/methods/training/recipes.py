"""The options that trainers share, and the recipe that they add up to for a kind of image."""

from dataclasses import dataclass, replace

from faultlens.core.base import option
from faultlens.core.engine.kinds.trainer import Trainer, TrainingData
from faultlens.core.engine.samples import is_small
from faultlens.core.methods.training.loop import Recipe

GREY = Recipe(epochs=10, batch=100, optimiser="adam", rate=5e-3, peak=0.4)
COLOUR = Recipe(epochs=15, batch=128, optimiser="sgd", rate=0.2, peak=0.5, shift=True, mirror=True)
PASSES_PER_STEP = 1.7  # what learning from an image costs, against a gradient for its pixels
_FEW_IMAGES = 10_000


@dataclass(frozen=True, kw_only=True)
class RecipeTrainer(Trainer):
    """A trainer whose options can override each part of its usual recipe."""

    epochs: int | None = option(None, low=1, help="Passes over the training images. Auto suits the data.")
    rate: float | None = option(
        None, low=0, title="Learning rate", help="The highest learning rate. Auto suits the data."
    )
    batch: int | None = option(None, low=2, title="Batch size", help="Images per training step. Auto suits the data.")
    augment: str | None = option(
        None,
        choices=("off", "shift", "mirror"),
        title="Shifts and mirrors",
        help="Random shifts, or shifts and mirrors. Auto: for colour only.",
    )

    def recipe(self, usual: Recipe, data: TrainingData) -> Recipe:
        """Return `usual` with the options that were given in place of its own."""
        if data.pretrained and not is_small(data.images.shape):
            usual = replace(usual, epochs=3, batch=16, optimiser="adam", rate=5e-5)  # fine-tuning a large network
        elif has_few_images(data) and usual.optimiser == "sgd":
            usual = replace(usual, rate=0.01)  # too few images to learn again what a high rate would wipe out
        if self.augment is None:
            shift = usual.shift
            mirror = usual.mirror and data.mirror_safe
        else:
            shift = self.augment != "off"
            mirror = self.augment == "mirror"
        return replace(
            usual,
            epochs=self.epochs or usual.epochs,
            batch=self.batch or usual.batch,
            rate=usual.rate if self.rate is None else self.rate,
            shift=shift,
            mirror=mirror,
            keeps_statistics=has_few_images(data),
            guards_rare_classes=usual.guards_rare_classes or data.pretrained,
        )


def has_few_images(data: TrainingData) -> bool:
    """Say whether the model has weights worth keeping, and too few images to learn them again."""
    return data.pretrained and len(data.images) < _FEW_IMAGES


def is_grey(data: TrainingData) -> bool:
    return data.images.shape[0] == 1
