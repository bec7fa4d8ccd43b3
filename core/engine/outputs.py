"""Whatever a model returns, as logits [N, K]."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from faultlens.core.base.errors import UserError

Network = Callable[[Tensor], Any]

_SQUASHES = {
    **dict.fromkeys((torch.softmax, F.softmax, Tensor.softmax, torch.special.softmax), "softmax"),
    **dict.fromkeys((torch.sigmoid, F.sigmoid, Tensor.sigmoid, torch.special.expit), "sigmoid"),
}
_TINY = 1e-37
_SUM_TOLERANCE = 5e-3  # wide enough for probabilities in 16 bits
_LOG_SUM_TOLERANCE = 1e-3
_FAR_SCALES = (1000, -1000)
_SCORE_KEYS = ("logits", "out", "output", "scores")


class _LastSquash(TorchFunctionMode):
    """Notes what went into the last softmax or sigmoid. Its result rounds to 0 and 1, where no gradient is left."""

    name = ""
    before = torch.empty(0)
    after = torch.empty(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _SQUASHES and args:
            self.name = _SQUASHES[func]
            self.before = args[0]
            self.after = result
        return result


def logits_of(network: Network, x: Tensor, kind: str) -> Tensor:
    """Return the logits of a network whose output is of this kind. One value stands for two classes."""
    if kind in ("softmax", "sigmoid"):
        with _LastSquash() as last:
            network(x)
        values = _plain(last.before).reshape(len(x), -1)
    else:
        values = _table(network(x), len(x))
    if values.device != x.device:
        values = values.to(x.device)
    if kind == "probabilities":
        if values.shape[1] == 1:
            values = torch.cat([1 - values, values], 1)
        return values.clamp_min(_TINY).log()
    if values.shape[1] == 1:
        return torch.cat([torch.zeros_like(values), values], 1)
    return values


@torch.no_grad()
def kind_of(network: Network, x: Tensor) -> str:
    """Return logits, log-probabilities, softmax or sigmoid (which can be undone), or probabilities (which cannot)."""
    with _LastSquash() as last:
        output = network(x)
    values = _table(output, len(x))
    if last.after.numel() == values.numel() and torch.equal(last.after.float().flatten(), values.flatten()):
        return str(last.name)
    if values.shape[1] == 1:
        # A lone logit may happen to lie in [0, 1], but not also on inputs far outside the pixel range.
        far = [_table(network(x * scale), len(x)) for scale in _FAR_SCALES]
        values = torch.cat([values, *far])
        return "probabilities" if values.min() >= 0 and values.max() <= 1 else "logits"
    if values.min() >= 0 and (values.sum(1) - 1).abs().max() < _SUM_TOLERANCE:
        return "probabilities"
    return "log-probabilities" if values.logsumexp(1).abs().max() < _LOG_SUM_TOLERANCE else "logits"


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
    """Return a model's output for `count` images as floats [count, K], or say why it holds no class scores."""
    scores = _unwrapped(output)
    if isinstance(scores, np.ndarray) and scores.dtype.kind in "fiu":
        scores = torch.tensor(scores)
    if not isinstance(scores, Tensor):
        raise UserError(f"The model returns {type(scores).__name__}, not a tensor of class scores.")
    if scores.is_quantized:
        scores = scores.dequantize()
    if not scores.is_floating_point():
        raise UserError("The model returns whole numbers. Have it return a score for each class, not the class.")
    long_sides = [side for side in scores.shape[1:] if side > 1]
    row_for_each = count <= 1 or scores.shape[:1] == (count,)
    if len(long_sides) > 1 or not row_for_each or not scores.numel():
        raise UserError(f"For {count} images the model returns {list(scores.shape)}, not a row of scores for each.")
    return _plain(scores).reshape(count, -1)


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
