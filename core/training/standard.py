"""Ordinary training."""

from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.methods.kinds import Trained, TrainingData
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.training.loop import fit
from faultlens.core.training.recipes import COLOUR, GREY, RecipeTrainer, is_grey


@register
class Standard(RecipeTrainer):
    """Ordinary training on clean images."""

    name, title = "standard", "Standard training"

    def passes(self, data: TrainingData) -> float:
        return 1.7 * len(data.images) * self.recipe(GREY if is_grey(data) else COLOUR, data).epochs

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        return Trained(fit(model, data.images, self.recipe(GREY if is_grey(data) else COLOUR, data), ctx))
