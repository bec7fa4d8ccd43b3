"""Several criteria on one model, from one pass over the images."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.base.schema import is_built_in
from faultlens.core.coverage.criterion import NONE, Criterion, Tracker
from faultlens.core.coverage.profile import TRACES, Profile, supplied_profile
from faultlens.core.engine.activations import Recorder, Trace
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.context import Context
from faultlens.core.engine.samples import Batch, Samples

Hits = dict[str, Tensor]


class Meter:
    def __init__(
        self,
        model: Classifier,
        criteria: Sequence[Criterion],
        x: Tensor,
        ctx: Context,
        *,
        layers: Sequence[str] | None = None,
        traces: int = TRACES,
        profile: Profile | None = None,
    ) -> None:
        """`x` is any images of the model's size."""
        self.criteria = {criterion.name: criterion for criterion in criteria}
        self.recorder = Recorder(model, x, layers, extremes=any(criterion.needs_extremes for criterion in criteria))
        if profile is None and (needing := [criterion.title for criterion in criteria if criterion.needs_profile]):
            profile = supplied_profile(self.recorder, needing[0], ctx, traces)
        self.markers = {criterion.name: criterion.marker(profile) for criterion in criteria}
        self._from_outside = [criterion for criterion in criteria if not is_built_in(type(criterion))]

    def trackers(self) -> dict[str, Tracker]:
        return {name: criterion.tracker() for name, criterion in self.criteria.items()}

    @torch.no_grad()
    def read(self, x: Tensor) -> tuple[Trace, Hits]:
        trace = self.recorder(x)
        hits = {name: marker(trace) for name, marker in self.markers.items()}
        for criterion in self._from_outside:
            _require_cells(criterion, hits[criterion.name], trace)
        return trace, hits

    def stream(
        self, samples: Samples, ctx: Context, order: Tensor | None = None
    ) -> Iterator[tuple[Batch, Trace, Hits]]:
        for number, batch in enumerate(samples.batches(ctx.batch_size, ctx.device, order), start=1):
            ctx.check()
            yield batch, *self.read(batch.x)
            ctx.progress(number * ctx.batch_size, len(samples))

    def cover(self, samples: Samples, ctx: Context, trackers: dict[str, Tracker] | None = None) -> dict[str, float]:
        """Return each criterion's value on `samples`, added to what `trackers` have seen."""
        trackers = trackers or self.trackers()
        for _, _, hits in self.stream(samples, ctx):
            for name, tracker in trackers.items():
                tracker.add(hits[name])
        return {name: tracker.value() for name, tracker in trackers.items()}


def _require_cells(criterion: Criterion, hits: object, trace: Trace) -> None:
    shape = list(trace.values.shape if criterion.per_neuron else trace.values.shape[:1])
    if isinstance(hits, Tensor) and hits.ndim == 2 and list(hits.shape[: len(shape)]) == shape:
        numbered = not hits.is_floating_point() and hits.dtype != torch.bool
        if hits.dtype == torch.bool or (numbered and bool(((hits >= NONE) & (hits < criterion.cells)).all())):
            return
    found = f"{hits.dtype} {list(hits.shape)}" if isinstance(hits, Tensor) else type(hits).__name__
    raise UserError(
        f"`hits` of {criterion.name} must return a tensor {list(trace.values.shape)} of True and False, or of cells "
        f"from {NONE} to {criterion.cells - 1}. It returned {found}."
    )
