"""Several criteria on one model, from one pass over the images."""

from collections.abc import Iterator, Sequence
from typing import NoReturn, cast

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.schema import is_built_in
from faultlens.core.engine import Batch, Classifier, Context, Samples
from faultlens.core.engine.inspection.activations import Recorder, Trace
from faultlens.core.methods.coverage.criterion import NONE, Criterion, Tracker
from faultlens.core.methods.coverage.profile import TRACES, Profile, supplied_profile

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
        ctx.warn(
            Caveat(Code.COVERAGE_NOTE, "No layer inside this model can be seen, so its only neurons are its outputs."),
            when=all(layer.kind == "output" for layer in self.recorder.offered),
        )
        needing = [criterion.title for criterion in criteria if criterion.needs_profile]
        if profile is None and needing:
            profile = supplied_profile(self.recorder, needing[0], ctx, traces)
        lacking = cast(Profile, _NotAskedFor())
        self.markers = {one.name: one.marker(profile if one.needs_profile else lacking) for one in criteria}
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
            trace, hits = self.read(batch.x)
            yield batch, trace, hits
            ctx.progress(number * ctx.batch_size, len(samples))

    def cover(self, samples: Samples, ctx: Context, trackers: dict[str, Tracker] | None = None) -> dict[str, float]:
        """Return each criterion's value on `samples`, added to what `trackers` have seen."""
        trackers = trackers or self.trackers()
        for _, _, hits in self.stream(samples, ctx):
            for name, tracker in trackers.items():
                tracker.add(hits[name])
        return {name: tracker.value() for name, tracker in trackers.items()}


class _NotAskedFor:
    """Stands in for the profile of a criterion that has not said that it needs one."""

    def __getattr__(self, name: str) -> NoReturn:
        raise UserError(f"A criterion that reads `profile.{name}` must set `needs_profile = True`.")


def _require_cells(criterion: Criterion, hits: object, trace: Trace) -> None:
    if fault := _fault_of(criterion, hits, trace):
        raise UserError(f"`hits` of {criterion.name} must return {fault}.")


def _fault_of(criterion: Criterion, hits: object, trace: Trace) -> str | None:
    if not isinstance(hits, Tensor):
        return f"a tensor, not {type(hits).__name__}"
    row_for_each = hits.ndim == 2 and len(hits) == len(trace.values)
    if not row_for_each or (criterion.per_neuron and hits.shape != trace.values.shape):
        return f"a row for each image and a column for each neuron, {list(trace.values.shape)}, not {list(hits.shape)}"
    if hits.is_floating_point():
        return "True and False, or whole numbers, not floats"
    if hits.dtype != torch.bool and (hits.min() < NONE or hits.max() >= criterion.cells):
        found = f"{int(hits.min())} to {int(hits.max())}"
        return f"cells from {NONE} (none) to {criterion.cells - 1}, since `cells` is {criterion.cells}, not {found}"
    return None
