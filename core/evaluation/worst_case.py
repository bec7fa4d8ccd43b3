"""The search behind every robust accuracy, with its checks for masked gradients."""

from torch import Tensor

from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation import ensemble
from faultlens.core.evaluation.ensemble import EnsembleResult

_FALLBACK_FROM = 0.93  # of the progress bar


def worst_case(
    model: Classifier,
    samples: Samples,
    threat: LpBall,
    ctx: Context,
    sink: driver.FailureSink | None,
    right: Tensor,
    *,
    preset: str = "full",
) -> EnsembleResult:
    """Search near each image that is `right` [N], and hand `sink` the failures.

    It ends normally when the time budget of `ctx` does. The images that it then leaves `untested` are not robust,
    and it warns of them, as it does of masked gradients.
    """
    quick = preset == "quick"
    result = EnsembleResult.of(right)
    result.gradients = sanity.has_gradients(model, samples, ctx)
    stages = ensemble.QUICK if quick else ensemble.EXHAUSTIVE
    if threat.eps == 0:
        stages = {}
    elif not result.gradients:  # the exact search first: it leaves Square less to do
        usable = {name: attack for name, attack in stages.items() if not attack.needs_gradients}
        stages = ensemble.gradient_free(usable, quick) | usable
    result.attack(model, stages, samples, threat, ctx.phase(0, _FALLBACK_FROM, "Attacking"), sink)

    signs = []
    if result.gradients:
        signs = list(ensemble.signs_of_masking(model, result, samples, threat, ctx.quiet().within(None)))
    if signs:
        ctx.warn(
            f"Gradients look masked: {'; '.join(signs)}. Gradient-free search was added, but the true robust "
            "accuracy may be lower still."
        )
        fallback = ensemble.gradient_free(stages, quick)
        result.attack(model, fallback, samples, threat, ctx.phase(_FALLBACK_FROM, 1, "Attacking"), sink)
    ctx.warn(
        "Gradients are masked, so this figure comes from gradient-free search alone and may be too high. "
        "A --fail-under gate fails for that reason.",
        when=not result.gradients,
    )
    result.masked_gradients = bool(signs) or not result.gradients
    untested = int(result.untested.sum())
    ctx.warn(
        f"This result is partial: {untested:,} images were left untested, and do not count as robust.", untested > 0
    )
    return result
