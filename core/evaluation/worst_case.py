"""The search behind every robust accuracy, with its checks for masked gradients."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from faultlens.core.base import Caveat, Code
from faultlens.core.base.caveats import ATTACK_MEASURES
from faultlens.core.base.presets import ADAPTIVE, QUICK
from faultlens.core.engine import Classifier, Context, LpBall, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.rounding import Failures
from faultlens.core.evaluation import ensemble
from faultlens.core.evaluation.blind_spots import search_blind_spots
from faultlens.core.evaluation.ensemble import EnsembleResult, Stages
from faultlens.core.evaluation.racing import race
from faultlens.core.methods.attacks.square import Square

_MORE_TIME = "Give it more --seconds, or none."
_CUT_SHORT = Caveat(
    Code.OUT_OF_TIME,
    "This result is partial: time ran out before the search was over, so the true robust accuracy may be lower. "
    + _MORE_TIME,
    only=ATTACK_MEASURES,
)
_OPENING_WITHOUT_GRADIENTS: Stages = {"square-short": Square(queries=100)}
_OPENING_SHARE = 0.02  # of the progress bar
_FALLBACK_FROM = 0.93


def worst_case(
    model: Classifier,
    samples: Samples,
    threat: LpBall,
    ctx: Context,
    sink: driver.FailureSink | None,
    right: Tensor,
    *,
    preset: str = ADAPTIVE,
    on_standing: Callable[[int], None] = lambda count: None,
) -> EnsembleResult:
    """Search near each image that is `right` [N], and hand `sink` the failures.

    It ends normally when the time budget of `ctx` does. Images may then be `untested`, which is not robust, or the
    search `cut_short`, which must fail a gate. It warns of both, as it does of masked gradients. `on_standing` hears
    how many images may still be robust, whenever that may have fallen.
    """
    result = EnsembleResult.of(right)
    result.gradients = sanity.has_gradients(model, samples, ctx)
    result.on_standing = on_standing
    if sink is not None:
        sink = _telling(result, sink)
    searching = ctx.phase(0, _FALLBACK_FROM, "Attacking")
    if threat.eps and result.gradients:
        _search(model, samples, threat, searching, sink, result, preset)
        search_blind_spots(model, result, samples, threat, searching.phase(1, 1), sink, quick=preset == QUICK)
    elif threat.eps:
        _search_without_gradients(model, samples, threat, searching, sink, result, preset)

    signs = []
    if result.gradients and not result.cut_short:
        signs = list(ensemble.signs_of_masking(model, result, samples, threat, ctx.without_progress().within(None)))
    if signs:
        fallback = ensemble.gradient_free(_stages_of(preset), preset == QUICK)
        if preset == ADAPTIVE:  # its ranking came from those gradients, so every image gets everything
            fallback |= ensemble.EXHAUSTIVE
        result.attack(model, fallback, samples, threat, ctx.phase(_FALLBACK_FROM, 1, "Attacking"), sink)
    result.masked_gradients |= bool(signs) or not result.gradients
    result.cut_short &= bool(result.alive.any())
    _warn(result, signs, ctx)
    return result


def without_caveats(ctx: Context) -> Context:
    """Return a context for a search whose caveats are not about the run's own figure."""
    return replace(ctx, journal=replace(ctx.journal, conditions={}))


def passes_per_survivor(model: Classifier, shape: tuple[int, ...], preset: str = ADAPTIVE) -> float:
    """Return about what an image [C, H, W] that is never broken takes."""
    racing = 0 if preset == QUICK else race.passes_per_survivor(model, shape)
    fixed = 0 if preset == ADAPTIVE else sum(attack.passes(shape) for attack in _stages_of(preset).values())
    return racing + fixed


def _stages_of(preset: str) -> Stages:
    return ensemble.QUICK if preset == QUICK else ensemble.EXHAUSTIVE


def _search(
    model: Classifier,
    samples: Samples,
    threat: LpBall,
    ctx: Context,
    sink: driver.FailureSink | None,
    result: EnsembleResult,
    preset: str,
) -> None:
    """The exhaustive preset begins with the very race of the default, so it never leaves more."""
    if preset != QUICK:
        share = passes_per_survivor(model, samples.shape) / passes_per_survivor(model, samples.shape, preset)
        race.Race(model, samples, threat, result, sink).run(ctx.phase(0, share))
        ctx = ctx.phase(share, 1)
    if preset != ADAPTIVE:
        result.attack(model, _stages_of(preset), samples, threat, ctx, sink)


def _search_without_gradients(
    model: Classifier,
    samples: Samples,
    threat: LpBall,
    ctx: Context,
    sink: driver.FailureSink | None,
    result: EnsembleResult,
    preset: str,
) -> None:
    if preset != QUICK:
        result.attack(model, _OPENING_WITHOUT_GRADIENTS, samples, threat, ctx.phase(0, _OPENING_SHARE), sink)
        result.is_briefly_searched = True
        ctx = ctx.phase(_OPENING_SHARE, 1)
    usable = {name: attack for name, attack in _stages_of(preset).items() if not attack.needs_gradients}
    # The exact search first: it leaves Square less to do.
    result.attack(model, ensemble.gradient_free(usable, preset == QUICK) | usable, samples, threat, ctx, sink)


def _telling(result: EnsembleResult, sink: driver.FailureSink) -> driver.FailureSink:
    def add(failures: Failures) -> None:
        result.tell_standing(len(failures.labels))
        sink.add(failures)

    return replace(sink, add=add)


def _warn(result: EnsembleResult, signs: list[str], ctx: Context) -> None:
    ctx.warn(sanity.NO_GRADIENTS, when=not result.gradients)
    masked = (
        f"Gradients look masked: {'; '.join(signs)}. Gradient-free search was added, but the true robust accuracy may "
        "be lower still. Give the model without the step that hides its gradients, such as rounding or a threshold."
    )
    ctx.warn(Caveat(Code.MASKED_GRADIENTS, masked), when=bool(signs))
    untested = int(result.untested.sum())
    text = f"This result is partial: {untested:,} images were left untested, and do not count as robust. {_MORE_TIME}"
    ctx.warn(Caveat(Code.OUT_OF_TIME, text, only=ATTACK_MEASURES), when=untested > 0)
    ctx.warn(_CUT_SHORT, when=result.cut_short)
