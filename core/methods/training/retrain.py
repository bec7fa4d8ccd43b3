"""Retraining on stored failures."""

from dataclasses import replace

from faultlens.core.engine import Classifier, Context, register
from faultlens.core.engine.kinds.trainer import Trained, TrainingData
from faultlens.core.methods.training.loop import Recipe, fit
from faultlens.core.methods.training.recipes import RecipeTrainer, is_grey

# RobOT's recipes, with 3 epochs in place of its 10 and 40.
_GREY = Recipe(epochs=3, batch=64, optimiser="adam", rate=1e-3, peak=None)
_COLOUR = replace(_GREY, rate=1e-4, shift=True, mirror=True)


@register
class Retrain(RecipeTrainer):
    """Go on training with stored failures mixed in. It fixes failures like those, but a new attack finds others."""

    name = "retrain"
    title = "Retraining on cases"
    paper = "Wang et al., RobOT, section IV-A"
    result_title = "Retrained"
    needs_cases = True
    usual_clean_drop = 0.02

    def recipe_for(self, data: TrainingData) -> Recipe:
        return self.recipe(_GREY if is_grey(data) else _COLOUR, data)

    def passes(self, data: TrainingData) -> float:
        return 2 * len(data.images) * self.recipe_for(data).epochs

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        images = data.images + data.cases if data.cases else data.images
        trained = fit(model, images, self.recipe_for(data), ctx)
        return Trained(trained, {"trained_on_cases": len(data.cases or ())})
