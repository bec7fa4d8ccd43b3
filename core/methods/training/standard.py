"""Ordinary training."""

from faultlens.core.engine import Classifier, Context, register
from faultlens.core.engine.kinds.trainer import Trained, TrainingData
from faultlens.core.methods.training.loop import Recipe, fit
from faultlens.core.methods.training.recipes import COLOUR, GREY, PASSES_PER_STEP, RecipeTrainer, is_grey


@register
class Standard(RecipeTrainer):
    """Ordinary training on clean images."""

    name = "standard"
    title = "Standard training"

    def passes(self, data: TrainingData) -> float:
        return PASSES_PER_STEP * len(data.images) * self._recipe(data).epochs

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        return Trained(fit(model, data.images, self._recipe(data), ctx))

    def _recipe(self, data: TrainingData) -> Recipe:
        return self.recipe(GREY if is_grey(data) else COLOUR, data)
