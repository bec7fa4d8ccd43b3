"""What a pass through a model costs, for estimates and for sizing samples."""

import time
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.predictor import Predictor
from faultlens.core.engine.runtime.context import Context

SMALL = 2e7  # the most operations of a LeNet
MEDIUM = 5e8  # and of a ResNet for 32x32 images
_MAX_TIMINGS = 3
_TIMING_SECONDS = 1
_FEW_IMAGES = 16
_MOSTLY_WORK = 0.01  # seconds for a pass, of which Python's share is then small
_COPIES_OF_AN_IMAGE = 16  # that an attack works with
_COPIES_OF_THE_MODEL = 3


def operations(model: Classifier, x: Tensor) -> int:
    """Return the floating-point operations of one image's forward pass. Unlike a time, it is the same anywhere."""
    counter = _Counter()  # type: ignore[no-untyped-call]
    with counter:
        model.in_torch().logits(x[:1])
    return counter.operations


class _Counter(TorchDispatchMode):
    """Counts by torch's own formulas. Its FlopCounterMode would first spend seconds on importing the compiler."""

    supports_higher_order_operators = True
    operations = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(getattr(func, "overloadpacket", None)):
            self.operations += int(formula(*args, **(kwargs or {}), out_val=result))
        return result


def copies_for_free(model: Predictor, x: Tensor, ctx: Context) -> int:
    """Return how many batches like `x` to join in one call, where a call costs more than the rows that it has room for.

    That is so on an accelerator, and wherever the user asks for a larger batch than the usual one.
    """
    has_room = ctx.backend.is_accelerator or ctx.batch_size > ctx.backend.batch_size(x.shape[1:])
    return max(1, ctx.batch_size // len(x)) if has_room and model.capabilities.takes_batches else 1


def seconds_per_pass(model: Classifier, x: Tensor) -> float:
    """Time a forward and backward pass of the batch `x`, per image. On a slow model a part of it stands for all."""
    if len(x) > _FEW_IMAGES:
        each = seconds_per_pass(model, x[:_FEW_IMAGES])
        if each * _FEW_IMAGES > _MOSTLY_WORK:
            return each
    times = list[float]()
    y = torch.zeros(len(x), dtype=torch.long, device=x.device)
    while len(times) < _MAX_TIMINGS and sum(times) < _TIMING_SECONDS:
        start = time.perf_counter()
        _, gradient = input_gradient(model, x, y, Context())
        float(gradient.sum())  # reading the result waits for the device
        times.append(time.perf_counter() - start)
    return min(times) / len(x)


def bytes_per_image(model: Classifier, x: Tensor) -> int:
    """Return about the memory that one image takes during a gradient step."""
    held = {}

    def note(tensor: Tensor) -> Tensor:
        held[id(tensor)] = tensor
        return tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(x[[0, 0]].requires_grad_())  # some layers take no batch of one
    activations = sum(tensor.nbytes for tensor in held.values() if tensor.requires_grad) // 2
    return 2 * activations + _COPIES_OF_AN_IMAGE * x[0].nbytes  # each activation has a gradient


def weight_bytes(model: Classifier) -> int:
    return sum(weight.nbytes for weight in model.parameters())


def batch_that_fits(model: Classifier, x: Tensor, free: int, most: int) -> int:
    """Return `most`, halved until a batch takes no more than half of what the model's working copies leave free."""
    room = (free - _COPIES_OF_THE_MODEL * weight_bytes(model)) // 2
    each = bytes_per_image(model, x)
    while most > 1 and most * each > room:
        most //= 2
    return most
