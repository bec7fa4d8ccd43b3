"""The attacks of an audit."""

from torch import Tensor

from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation import ensemble


def attack(
    model: Classifier, samples: Samples, right: Tensor, threat: LpBall, ctx: Context, sink: FailureSink
) -> tuple[ensemble.EnsembleResult, bool]:
    """Return what became of each image, and whether gradients look masked."""
    result = ensemble.EnsembleResult.of(right)
    stages = ensemble.EXHAUSTIVE if threat.eps else {}
    result.attack(model, stages, samples, threat, ctx.phase(0, 0.9), sink)
    signs = list(ensemble.signs_of_masking(model, result, samples, threat, ctx.quiet().within(None)))
    if signs:
        ctx.warn(f"Gradients look masked: {'; '.join(signs)}. The true robust accuracy may be lower.")
        result.attack(model, ensemble.gradient_free(stages, False), samples, threat, ctx.phase(0.9, 1), sink)
    return result, bool(signs)
