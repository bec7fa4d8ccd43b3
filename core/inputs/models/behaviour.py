"""Finds by trial what a network returns, whether it is random, and what the rest of a batch does to an answer."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code
from faultlens.core.base.errors import is_out_of_memory
from faultlens.core.engine import Classifier, Context, outputs
from faultlens.core.engine.classifier import ExternalRuntime
from faultlens.core.engine.randomness import draws_privately, random_states
from faultlens.core.engine.samples import is_small

Seen = tuple[Tensor, Tensor]  # the logits, and the model's own output, where a softmax may hide or add a difference

_RANDOM_PASSES = 8
# As shares of the largest logit. Between batches of one size not even rounding differs.
_SAME_SIZE_EFFECT = 1e-5
_OTHER_SIZE_EFFECT = 0.05  # rounding in 16 bits stays below it
_NOISE_AGAINST_SYMMETRY = 0.05  # a symmetric image would hide a random flip
_DIMMED = 0.6

_PASSES_AFTER_A_DRAW = 500  # they miss an event of 1 in 50 four times in 100,000
_SECONDS_AFTER_A_DRAW = 30
_PASSES_WITHOUT_A_DRAW = 20
_SECONDS_WITHOUT_A_DRAW = 0.3

_RANDOM = Caveat(
    Code.RANDOM_MODEL,
    "The model is random even in eval mode, so each image is scored on one call, whose draws follow from --seed unless "
    f"they come from the system. Attacks follow the mean of {_RANDOM_PASSES} calls, and randomness can hide failures "
    "from them. Turn off the dropout or augmentation that was left on.",
)
_DEPENDS_ON_ITS_BATCH = Caveat(
    Code.MODEL_NOTE,
    "The model's answer for an image depends on the others in its batch, as under dynamic quantisation or batch norm "
    "that keeps no statistics. So each image is shown to it alone.",
)


@torch.no_grad()
def find_behaviour(model: Classifier, x: Tensor) -> Iterator[Caveat]:
    """Note in `model.info` how the model must be called and read. `x` is two images."""
    model.info = replace(model.info, output=outputs.kind_of(model.raw, x))
    # Unlike in their range too, from which dynamic quantisation takes its scale.
    unlike = with_noise(torch.stack([x[0], _DIMMED * (1 - x[1])]), _NOISE_AGAINST_SYMMETRY)
    together = _seen(model, unlike)
    if _is_random(model, unlike, together):
        _find_way_to_show_one(model, unlike[:1], None)
        model.info = replace(model.info, passes=_RANDOM_PASSES)
        yield _RANDOM
    elif _depends_on_its_batch(model, unlike, together):
        model.info = replace(model.info, one_at_a_time=True)
        yield _DEPENDS_ON_ITS_BATCH


def with_noise(x: Tensor, size: float) -> Tensor:
    noise = 2 * torch.rand(x.shape, generator=Context().rng("trial")) - 1
    return (x + size * noise).clamp_(0, 1)


def _seen(model: Classifier, x: Tensor) -> Seen:
    logits, output = outputs.logits_and_output(model.raw, x, model.info.output)
    return logits.nan_to_num(0, 0, 0), output.float().nan_to_num(0, 0, 0)


def _differ(first: Seen, second: Seen, effect: float, row: int | slice = slice(None)) -> bool:
    for one, other in zip(first, second, strict=True):
        if one.shape[1] != other.shape[1] or (one[row] - other[row]).abs().max() > effect * one.abs().max():
            return True
    return False


def _is_random(model: Classifier, x: Tensor, first: Seen) -> bool:
    """Look for answers that differ. Some models draw a global number that only their training uses."""
    if isinstance(model.network, ExternalRuntime) and model.network.is_random:
        return True
    before = random_states()
    started = time.monotonic()
    if draws_privately(model.network, lambda: model.raw(x)):
        return True
    drew = random_states() != before
    for _ in range(_PASSES_AFTER_A_DRAW if drew else _PASSES_WITHOUT_A_DRAW):
        if _differ(first, _seen(model, x), _SAME_SIZE_EFFECT):
            return True
        seconds = time.monotonic() - started
        if seconds > (_SECONDS_AFTER_A_DRAW if drew else _SECONDS_WITHOUT_A_DRAW) and not is_small(model.info.shape):
            return drew  # a draw that could not be shown to be idle
    return False


def _depends_on_its_batch(model: Classifier, x: Tensor, together: Seen) -> bool:
    """Compare each of two images beside the other and beside itself, and the first also alone."""
    twice = [_seen(model, x[[row, row]]) for row in (0, 1)]
    is_same_alone = _find_way_to_show_one(model, x[:1], twice[0])
    if not is_same_alone or (isinstance(model.network, ExternalRuntime) and model.network.mixes_images):
        return True
    return any(_differ(together, twice[row], _SAME_SIZE_EFFECT, row) for row in (0, 1))


def _find_way_to_show_one(model: Classifier, image: Tensor, in_a_pair: Seen | None) -> bool:
    """Find how the model takes a batch of one, which a bare `squeeze()` breaks. Say if it then answers as in a pair."""
    as_it_is = model.info
    runs_as_it_is = False
    for info in (as_it_is, replace(as_it_is, lone_image="unsqueezed")):
        model.info = info
        try:
            alone = _seen(model, image)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            continue
        if in_a_pair is None or not _differ(in_a_pair, alone, _OTHER_SIZE_EFFECT, 0):
            return True
        runs_as_it_is |= info is as_it_is
    model.info = as_it_is if runs_as_it_is else replace(as_it_is, lone_image="doubled")
    return not runs_as_it_is
