"""Fine-tuning on corruptions."""

from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Classifier, Context, Corruption, register
from faultlens.core.engine.kinds.corruption import SEVERITIES, CorruptionPlan
from faultlens.core.engine.kinds.trainer import Trained, TrainingData
from faultlens.core.engine.samples import is_small
from faultlens.core.methods.corruptions.sets import BUILT_IN, ONE_OF_EACH_FAMILY
from faultlens.core.methods.training.loop import Recipe, fit
from faultlens.core.methods.training.recipes import PASSES_PER_STEP, RecipeTrainer, has_few_images, is_grey

_GREY = Recipe(epochs=1, batch=100, optimiser="adam", rate=1e-3, peak=0.2)
_COLOUR = Recipe(epochs=1, batch=64, optimiser="sgd", rate=0.005, peak=0.2, shift=True, mirror=True)
_FEW_COLOUR = replace(_COLOUR, batch=32, optimiser="adam", rate=2e-4)  # SGD made such models worse in every way
_CHANGED_TWICE = 0.6  # of the changed images; pairs are more varied, and carry over better to unseen changes
_IMAGES_TO_SEE = 40_000  # in all epochs together
_MAX_EPOCHS = 10
_PASSES_OF_TEACHER = 0.5
# Each image that is measured passes through two models in 70 variants.
_THUMBNAILS_MEASURED = 500
_PHOTOGRAPHS_MEASURED = 100


@register
class Augment(RecipeTrainer):
    """Fine-tune on a mix of clean and changed images. It helps against noise, blur and the like, not against attacks.

    The changes that it leaves out are the test of whether the model became more robust.
    """

    name = "augment"
    title = "Training on corruptions"
    result_title = "Augmented"
    takes_budget = False
    corruptions: tuple[Corruption, ...] = option(
        ONE_OF_EACH_FAMILY,
        title="Changes to train on",
        help="The others stay unseen, and show whether the model became more robust.",
    )
    clean_share: float = option(
        0.25, low=0, high=1, title="Share left clean", help="The share of the training images that are not changed."
    )
    corrupted_images: int | None = option(
        None,
        low=1,
        title="Test images to change",
        help="The most test images to measure under every change. Auto: 500, or 100 if larger than 64×64.",
    )

    def corruption_plan(self, shape: tuple[int, ...]) -> CorruptionPlan:
        names = {one.name for one in self.corruptions}
        unseen = tuple(one for one in BUILT_IN if one.name not in names)
        usual = _THUMBNAILS_MEASURED if is_small(shape) else _PHOTOGRAPHS_MEASURED
        return CorruptionPlan(seen=self.corruptions, unseen=unseen, images=self.corrupted_images or usual)

    def passes(self, data: TrainingData) -> float:
        return (PASSES_PER_STEP + _PASSES_OF_TEACHER) * len(data.images) * self._recipe(data).epochs

    def fit(self, model: Classifier, data: TrainingData, ctx: Context) -> Trained:
        def perturb(student: Classifier, x: Tensor, y: Tensor, done: float, step_ctx: Context) -> tuple[Tensor, Tensor]:
            return self.mixed(x, step_ctx), y

        images = data.images + data.cases if data.cases else data.images
        return Trained(fit(model, images, self._recipe(data), ctx, perturb))

    def mixed(self, x: Tensor, ctx: Context) -> Tensor:
        """Return images [N, C, H, W], each clean or under one or two of the corruptions."""
        first, second = torch.rand(2, len(x), generator=ctx.rng("changed"))
        once = first >= self.clean_share
        twice = once & (second < _CHANGED_TWICE)
        return self._changed(self._changed(x, once, ctx.child(1)), twice, ctx.child(2))

    def _changed(self, x: Tensor, chosen: Tensor, ctx: Context) -> Tensor:
        """Put each `chosen` image under a corruption at a severity, drawn evenly."""
        variants = [(corruption, severity) for corruption in self.corruptions for severity in SEVERITIES]
        drawn = torch.randint(len(variants), (len(x),), generator=ctx.rng("variants"))
        changed = x.clone()
        for number in drawn[chosen].unique().tolist():
            corruption, severity = variants[number]
            rows = (chosen & (drawn == number)).nonzero()[:, 0].to(x.device)
            changed[rows] = corruption.render(x[rows], severity, ctx)
        return changed

    def _recipe(self, data: TrainingData) -> Recipe:
        epochs = min(_MAX_EPOCHS, max(1, round(_IMAGES_TO_SEE / len(data.images))))
        colour = _FEW_COLOUR if has_few_images(data) else _COLOUR
        usual = _GREY if is_grey(data) else colour
        return self.recipe(replace(usual, epochs=epochs, distils=True, adapts=True), data)
