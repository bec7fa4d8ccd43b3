"""Whatever a model returns, as logits [N, K]."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from faultlens.core.base import UserError
from faultlens.core.engine.decision import DecisionRule

Network = Callable[[Tensor], Any]

TINY = 1e-37  # the least probability whose logarithm is taken

_SQUASHED = ("softmax", "sigmoid")  # the kinds whose last step is undone
_AS_THEY_ARE = ("logits", "log-probabilities")
_ATEN = torch.ops.aten  # which an exported program calls
_SOFTMAXES = (torch.softmax, F.softmax, Tensor.softmax, torch.special.softmax, _ATEN.softmax.int)
_SIGMOIDS = (torch.sigmoid, F.sigmoid, Tensor.sigmoid, Tensor.sigmoid_, torch.special.expit, _ATEN.sigmoid.default)
_SQUASHES = {**dict.fromkeys(_SOFTMAXES, "softmax"), **dict.fromkeys(_SIGMOIDS, "sigmoid")}
_SUM_TOLERANCE = 5e-3  # wide enough for probabilities in 16 bits
_LOG_SUM_TOLERANCE = 1e-3
_NEAR_THE_SQUASH = 0.25  # how far a floor or rounding may move a probability
_ORDER_TOLERANCE = 1e-6  # onnxruntime's sigmoid is an approximation, and dips by less
# The lead that a class gets when it wins a tie, as shares of the largest logit. The greater one is a firm lead.
_MIN_LEAD = 1e-6
_MAX_LEAD = 1e-3
_FAR_SCALES = (1000, -1000)
_BOXES = ("boxes", "pred_boxes", "bboxes")
_MASKS = ("masks", "pred_masks", "masks_queries_logits")
_SCORE_KEYS = ("logits", "out", "output", "scores")


class _FinalActivation(TorchFunctionMode):
    """Notes what went into the last softmax or sigmoid. Its result rounds to 0 and 1, where no gradient is left."""

    name = ""
    before = torch.empty(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _SQUASHES and args and _long_sides(args[0]) <= 1:
            self.name = _SQUASHES[func]
            self.before = args[0].clone()  # the model may go on to overwrite it
        return func(*args, **(kwargs or {}))


def logits_of(network: Network, x: Tensor, kind: str, column: int | None = None) -> Tensor:
    """Return the scores before a last softmax or sigmoid, as logits. Their argmax need not be the prediction."""
    return logits_and_output(network, x, kind, column)[0]


def deciding_logits(network: Network, x: Tensor, kind: str, column: int | None, rule: DecisionRule) -> Tensor:
    """Return logits whose argmax is what `rule` makes of the network's own output, also where that has rounded."""
    logits, own = logits_and_output(network, x, kind, column)
    if rule.threshold is None and kind in _AS_THEY_ARE and own.dtype != torch.float64:
        return logits
    own = own.detach().to(logits.device)
    if rule.threshold is not None:
        own = _as_probabilities(own, kind)
    elif own.shape[1] == 1:
        own = torch.cat([torch.full_like(own, 0 if kind in _AS_THEY_ARE else 0.5), own], 1)
    logits = rule.applied(logits.masked_fill(logits.isnan(), 0))
    return _with_winners(logits, rule.classes_for(own)[:, None]).masked_fill(own.isnan(), torch.nan)


def _as_probabilities(own: Tensor, kind: str) -> Tensor:
    own = own if own.dtype == torch.float64 else own.float()
    if own.shape[1] == 1:
        own = own.sigmoid() if kind in _AS_THEY_ARE else own
        return torch.cat([1 - own, own], 1)
    if kind in _AS_THEY_ARE:
        return own.softmax(1)
    return own.exp().where((own < 0).any(1, keepdim=True), own)  # logarithms, taken after a softmax


def _with_winners(logits: Tensor, winners: Tensor) -> Tensor:
    """Raise each image's winner [N, 1] just above the rest, where it is not there yet. No gradient changes."""
    values = logits.detach()
    best, leaders = values.max(1, keepdim=True)
    behind = best - values.gather(1, winners)
    largest = values.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True).clamp_min(1)
    lead = behind.clamp(_MIN_LEAD * largest, _MAX_LEAD * largest)
    return logits.scatter_add(1, winners, (behind + lead).masked_fill(leaders == winners, 0))


def logits_and_output(network: Network, x: Tensor, kind: str, column: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the logits of a network whose output is of this kind, and that output.

    One value means two classes, and so does the one `column` that is taken of several sigmoid outputs.
    """
    last = _FinalActivation()
    with last if kind in _SQUASHED else nullcontext():
        output = network(x)
    own = _own_table(output, len(x))
    is_undone = last.before.numel() == own.numel()
    values = _plain(last.before if is_undone else own).reshape(len(x), -1)
    if values.device != x.device:
        values = values.to(x.device)
    if column is not None:
        values, own = values[:, column : column + 1], own[:, column : column + 1]
    if not is_undone and kind not in _AS_THEY_ARE:
        if values.shape[1] == 1:
            values = torch.cat([1 - values, values], 1)
        return values.clamp_min(TINY).log(), own
    if values.shape[1] == 1:
        return torch.cat([torch.zeros_like(values), values], 1), own
    return values, own


@torch.no_grad()
def kind_of(network: Network, x: Tensor) -> str:
    """Return logits, log-probabilities, softmax or sigmoid (which can be undone), or probabilities (which cannot)."""
    squash, values = _squash_and_output(network, x)
    if squash and _squash_and_output(network, torch.cat([1 - x, (x + x.flip(0)) / 2]))[0] == squash:
        return squash
    if values.shape[1] == 1:
        # A lone logit may happen to lie in [0, 1], but not also on inputs far outside the pixel range.
        far = [_table(network(x * scale), len(x)) for scale in _FAR_SCALES]
        values = torch.cat([values, *far])
        return "probabilities" if values.min() >= 0 and values.max() <= 1 else "logits"
    if values.min() >= 0 and (values.sum(1) - 1).abs().max() < _SUM_TOLERANCE:
        return "probabilities"
    return "log-probabilities" if values.logsumexp(1).abs().max() < _LOG_SUM_TOLERANCE else "logits"


def _squash_and_output(network: Network, x: Tensor) -> tuple[str, Tensor]:
    """Return the name of the last squash if the output is that of each image's scores, rounded or floored at most."""
    with _FinalActivation() as last:
        output = network(x)
    values = _table(output, len(x))
    is_single = values.shape[1] == 1
    if last.before.numel() != values.numel() or (is_single and last.name == "softmax"):
        return "", values
    before = last.before.float().reshape(values.shape)
    expected = before.softmax(1) if last.name == "softmax" else before.sigmoid()
    found = values.exp() if values.min() < 0 and not is_single else values  # logarithms, taken after the squash
    is_near = found.min() >= 0 and (found - expected).abs().max() <= _NEAR_THE_SQUASH
    keeps_order = (found.gather(1, before.argsort(1)).diff() >= -_ORDER_TOLERANCE).all()
    return last.name if is_near and keeps_order else "", values


def score_tables(output: Any, count: int) -> dict[int, Tensor]:
    """Return those of a model's several unnamed outputs that could be class scores [count, K], by their place."""
    if not isinstance(output, tuple | list) or hasattr(output, "logits"):
        return {}
    tables = {}
    for place, part in enumerate(output):
        with suppress(UserError):
            tables[place] = _table(part, count)
    return tables


def _plain(values: Tensor) -> Tensor:
    """Return 32-bit floats that may be changed in place, whatever mode the model computed in."""
    return values.float().clone() if values.is_inference() else values.float()


def _table(output: Any, count: int) -> Tensor:
    return _plain(_own_table(output, count))


def _own_table(output: Any, count: int) -> Tensor:
    """Return a model's output for `count` images as [count, K] in its own precision, or say why it holds no scores."""
    _refuse_other_tasks(output)
    scores = _unwrapped(output)
    if isinstance(scores, np.ndarray) and scores.dtype.kind in "fiu":
        scores = torch.tensor(scores)
    if not isinstance(scores, Tensor):
        raise UserError(f"The model returns {type(scores).__name__}, not a tensor of class scores.")
    if scores.is_quantized:
        scores = scores.dequantize()
    if not scores.is_floating_point():
        raise UserError("The model returns whole numbers. Have it return a score for each class, not the class.")
    if scores.ndim == 4 and min(scores.shape[2:]) > 1:
        raise _other_task("a segmenter", f"a map of {scores.shape[2]}x{scores.shape[3]} scores for each image")
    if scores.ndim == 3 and _long_sides(scores) == 2:
        raise _other_task("a detector or a segmenter", f"{list(scores.shape[1:])} numbers for each image")
    row_for_each = count <= 1 or scores.shape[:1] == (count,)
    if _long_sides(scores) > 1 or not row_for_each or not scores.numel():
        raise UserError(f"For {count} images the model returns {list(scores.shape)}, not a row of scores for each.")
    return scores.reshape(count, -1)


def _refuse_other_tasks(output: Any) -> None:
    first = output[0] if isinstance(output, tuple | list) and output else output
    names = set(map(str, first)) if isinstance(first, Mapping) else {name for name in _BOXES if hasattr(first, name)}
    if names.intersection(_BOXES):
        raise _other_task("an object detector", "boxes")
    if names.intersection(_MASKS):
        raise _other_task("a segmenter", "masks")


def _other_task(what: str, returned: str) -> UserError:
    return UserError(
        f"The model looks like {what}: it returns {returned}. faultlens tests image classifiers, which return a row of "
        "scores for each image."
    )


def _long_sides(values: Tensor) -> int:
    return len([side for side in values.shape[1:] if side > 1])


def _unwrapped(output: Any) -> Any:
    """Return the part of an object, a dict or a tuple that should be the scores."""
    if hasattr(output, "logits"):
        return output.logits
    if isinstance(output, Mapping):
        for key in _SCORE_KEYS:
            if key in output:
                return output[key]
        if len(output) != 1:
            raise UserError(f"The model returns a dict with {', '.join(map(str, output))}. Name its scores 'logits'.")
        return next(iter(output.values()))
    if isinstance(output, tuple | list) and output:
        return output[0]
    return output
