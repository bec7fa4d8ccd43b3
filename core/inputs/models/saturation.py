"""Looks for outputs that have rounded to 0 or 1, in a way that no search can see through."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code
from faultlens.core.engine import Classifier, outputs
from faultlens.core.engine.classifier import ExternalRuntime

_FAR_APART = 1.0  # scores that no mere rounding makes equal
_EXTERNAL_FLOOR = (
    -12.0
)  # onnxruntime's sigmoid moves in steps of 6e-8, so little below this it cannot tell scores apart

_TIED_SIGMOIDS = Caveat(
    Code.SATURATED_OUTPUTS,
    "The model's sigmoids come so near 0 or 1 that classes tie, and the first class wins such a tie. Attacks follow "
    "the scores before the sigmoid, and can miss those failures. Have the model return those scores.",
)
_FLAT_PROBABILITIES = Caveat(
    Code.SATURATED_OUTPUTS,
    "For some images the model's probabilities are exactly 0 and 1, where no attack can find its way. Have it return "
    "the scores before its softmax or sigmoid, and check that a softmax runs over two or more classes.",
)


@torch.no_grad()
def saturation_notes(model: Classifier, batches: Iterable[Tensor]) -> Iterator[Caveat]:
    if not model.capabilities.float_input:
        return
    if model.info.output == "sigmoid" and model.info.output_column is None and any(_may_tie(model, x) for x in batches):
        yield _TIED_SIGMOIDS
    if model.info.output == "probabilities" and any(_is_flat(model, x) for x in batches):
        yield _FLAT_PROBABILITIES


def _may_tie(model: Classifier, x: Tensor) -> bool:
    scores, own = outputs.logits_and_output(model.raw, torch.cat([x, x[:1]]), "sigmoid")  # never a batch of one
    if own.shape[1] == 1:
        return False
    top_two = scores.topk(2)
    best, second = top_two.values.T
    highest, next_highest = own.gather(1, top_two.indices).T
    at_the_ceiling = (highest == 1) & (second > 0)
    at_the_floor = (best < _EXTERNAL_FLOOR) & isinstance(model.network, ExternalRuntime)
    tied = (highest == next_highest) & (best - second > _FAR_APART)
    return bool((at_the_ceiling | at_the_floor | tied).any())


def _is_flat(model: Classifier, x: Tensor) -> bool:
    second = model.logits(x).topk(2).values[:, 1]
    return bool((second < math.log(2 * outputs.TINY)).any())
