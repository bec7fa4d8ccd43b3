"""The options that trainers share, and the recipe that they add up to for a kind of image."""

from dataclasses import dataclass, replace

from faultlens.core.base.method import option
from faultlens.core.engine.methods.kinds import Trainer, TrainingData
from faultlens.core.engine.samples import is_small
from faultlens.core.training.loop import Recipe

GREY = Recipe(epochs=10, batch=100, optimiser="adam", rate=5e-3, peak=0.4)
COLOUR = Recipe(epochs=15, batch=128, optimiser="sgd", rate=0.2, peak=0.5, shift=True, mirror=True)


@dataclass(frozen=True, kw_only=True)
class RecipeTrainer(Trainer):
    epochs: int | None = option(None, low=1, help="Passes over the training images. Auto suits the data.")
    rate: float | None = option(
        None, low=0, title="Learning rate", help="The highest learning rate. Auto suits the data."
    )
    batch: int | None = option(None, low=2, title="Batch size", help="Images per training step. Auto suits the data.")
    augment: str | None = option(
        None,
        choices=("off", "shift", "mirror"),
        title="Augmentation",
        help="Random shifts, or shifts and mirrors. Auto: for colour only.",
    )

    def recipe(self, usual: Recipe, data: TrainingData) -> Recipe:
        """Return `usual` with the options that were given in place of its own."""
        if data.pretrained and not is_small(data.images.shape):
            usual = replace(usual, epochs=3, batch=16, optimiser="adam", rate=5e-5)  # fine-tuning a large network
        elif data.pretrained and usual.optimiser == "sgd" and len(data.images) < 10_000:
            usual = replace(usual, rate=0.01)  # too few images to learn again what a high rate would wipe out
        return replace(
            usual,
            epochs=self.epochs or usual.epochs,
            batch=self.batch or usual.batch,
            rate=usual.rate if self.rate is None else self.rate,
            shift=usual.shift if self.augment is None else self.augment != "off",
            mirror=usual.mirror and data.mirror_safe if self.augment is None else self.augment == "mirror",
        )


def is_grey(data: TrainingData) -> bool:
    return data.images.shape[0] == 1
