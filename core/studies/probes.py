"""The cheap part of `check`, which every study that has a model runs."""

from faultlens.core.base.rates import Rate
from faultlens.core.engine import sanity
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.context import Context
from faultlens.core.engine.samples import Samples


def probe(model: Classifier, samples: Samples, clean: Rate, ctx: Context) -> bool:
    """Warn of what would make the figures mislead, and say whether gradient attacks apply."""
    if sanity.near_chance(clean, samples):
        ctx.warn(
            f"The model gets only {clean['count']:,} of {clean['total']:,} clean images right, which is near chance. "
            "Check that it was trained for this data."
        )
    usable = sanity.has_gradients(model, samples, ctx)
    ctx.warn(sanity.NO_GRADIENTS, when=not usable)
    return usable
