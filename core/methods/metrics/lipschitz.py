"""An upper bound on how fast the logits can change, in L∞, from the weights alone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from faultlens.core.engine import Classifier
from faultlens.core.engine.inspection.operations import operation_name
from faultlens.core.engine.outputs import logits_of

_NEVER_STRETCH = frozenset(
    "relu relu6 tanh hardtanh sigmoid clamp max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d mean amax "
    "pad flatten view reshape permute transpose squeeze unsqueeze contiguous clone flip "
    "getitem float dropout dropout2d neg".split()
)
_UNTRACEABLE = frozenset({"setitem", "numpy", "item", "tolist", "bool"})
_UNKNOWN = math.nan
_BATCH_NORM_EPS = 1e-5  # torch's default


def lipschitz_log10(model: Classifier, x: Tensor) -> float | None:
    """Return log10 of the bound, or None if the model has an operation whose factor is not known."""
    if not model.capabilities.float_input:
        return None
    x = x[:1].clone()
    with torch.no_grad(), _Bounds(x) as bounds:
        logits = logits_of(model.raw, x, model.info.output, model.info.output_column)
    found: float | None = bounds.of(logits)
    if found is None or not math.isfinite(found) or bounds.spoilt:
        return None
    return found / math.log(10)


class _Bounds(TorchFunctionMode):
    """Follows the input through the operations that really run, and keeps the log of a bound for each result."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self._logs: dict[int, tuple[Tensor, float]] = {id(x): (x, 0.0)}  # the tensor too, so that its id stays its own
        self.spoilt = False

    def of(self, value: Any) -> float | None:
        return self._logs[id(value)][1] if id(value) in self._logs else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = operation_name(func)
        given = [item for value in (*args, *kwargs.values()) for item in _items(value)]
        logs = [log for log in map(self.of, given) if log is not None]
        result = func(*args, **kwargs)
        if not logs or name in ("zeros_like", "ones_like"):
            return result
        # Values that leave torch, or are written into a part of another tensor, can no longer be followed.
        into_view = result is args[0] and getattr(result, "_base", None) is not None and name not in _NEVER_STRETCH
        if name in _UNTRACEABLE or into_view:
            self.spoilt = True
        for tensor in _items(result):
            if isinstance(tensor, Tensor):
                self._logs[id(tensor)] = (tensor, self._bound(name, args, kwargs, logs))
        return result

    def _bound(self, name: str, args: Any, kwargs: Any, logs: list[float]) -> float:
        if any(map(math.isnan, logs)):
            return _UNKNOWN
        if name in ("cat", "concat", "stack"):
            return max(logs)
        if name in ("add", "iadd", "radd", "sub", "isub", "rsub") and not kwargs:
            return float(torch.tensor(logs, dtype=torch.float64).logsumexp(0))
        if len(logs) > 1 or (self.of(args[0]) is None and name not in ("mul", "rmul")):
            return _UNKNOWN
        factor = _factor(name, [value for value in args if self.of(value) is None], kwargs)
        log_factor = math.log(factor) if factor else -math.inf
        return logs[0] + log_factor


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _factor(name: str, others: list[Any], kwargs: dict[str, Any]) -> float:
    """Return by how much an operation can stretch its input. `others` are its other positional arguments."""
    if name.startswith("dropout") and kwargs.get("training", True):
        return _UNKNOWN
    if name in _NEVER_STRETCH or (name == "interpolate" and kwargs.get("mode") in ("nearest", "bilinear", "area")):
        return 1.0
    if name in ("conv2d", "linear") and others:
        return float(others[0].abs().flatten(1).sum(1).max())
    if name == "batch_norm" and len(others) == 2 and others[1] is not None and not kwargs.get("training"):
        scale = 1.0 if kwargs.get("weight") is None else kwargs["weight"].abs()
        return float((scale / (others[1] + kwargs.get("eps", _BATCH_NORM_EPS)).sqrt()).max())
    if name in ("mul", "imul", "rmul") and others:
        return float(torch.as_tensor(others[0]).abs().max())
    if name in ("div", "truediv", "itruediv") and others and not kwargs:
        return float((1 / torch.as_tensor(others[0])).abs().max())
    return _UNKNOWN
