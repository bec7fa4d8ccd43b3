"""How a model's neurons behave on its training images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.inspection.activations import Recorder

TRACES = 5000
_HELD_OUT = 500
_RELATIVE_SLACK = 1e-5
_MIN_SLACK = 1e-7


@dataclass(frozen=True)
class Profile:
    low: Tensor  # [neurons]: the least value on any training image
    high: Tensor
    traces: Tensor  # [M, D]: the last hidden layer on a sample of them
    classes: Tensor  # [M]: as the model predicts
    held_out: Tensor  # the same of some others, to learn what scores are usual
    held_out_classes: Tensor

    @property
    def slack(self) -> Tensor:
        """How far float rounding alone may carry a training image past its own range."""
        return _RELATIVE_SLACK * torch.maximum(self.low.abs(), self.high.abs()) + _MIN_SLACK


def profile_of(recorder: Recorder, reference: Samples, ctx: Context, count: int = TRACES) -> Profile:
    order = torch.randperm(len(reference), generator=Context().rng("profile"))
    low = torch.full((recorder.neurons,), torch.inf, device=ctx.device)
    high = -low
    hidden = []
    classes = []
    for number, batch in enumerate(reference.batches(ctx.batch_size, ctx.device, order)):
        ctx.check()
        with torch.no_grad():
            trace = recorder(batch.x)
        low = torch.fmin(low, trace.values.amin(0))
        high = torch.fmax(high, trace.values.amax(0))
        if number * ctx.batch_size < count + _HELD_OUT:
            hidden.append(trace.layers[trace.hidden].clone())
            classes.append(trace.predictions)
        ctx.progress(number * ctx.batch_size, len(reference))
    traces = torch.cat(hidden)[: count + _HELD_OUT]
    predicted = torch.cat(classes)[: count + _HELD_OUT]
    return Profile(low, high, traces[:count], predicted[:count], traces[count:], predicted[count:])


def supplied_profile(recorder: Recorder, needed_by: str, ctx: Context, count: int = TRACES) -> Profile:
    """Return the profile on the run's reference images, cached by model, images and layers."""
    reference = None if ctx.resources is None else ctx.resources.reference
    if ctx.resources is None or reference is None:
        raise UserError(
            f"{needed_by} needs the model's training images, and this data has none. Give them as --reference."
        )
    key = repr(("profile", count, [layer.name for layer in recorder.layers]))
    stored = ctx.resources.cached(
        key, recorder.original, lambda: vars(profile_of(recorder, reference, ctx.within(None), count))
    )
    return Profile(**{name: values.to(ctx.device) for name, values in stored.items()})
