"""DeepXplore."""

from collections.abc import Iterator

import torch
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import ModelName, option
from faultlens.core.coverage.nc import NC
from faultlens.core.engine.balls import (
    LpBall,
    Unbounded,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch
from faultlens.core.fuzzers.fuzzer import Campaign, Mutants
from faultlens.core.fuzzers.neuron_loop import NeuronFuzzer, Progress, Strategy, choosable, gradient_of

_STEP, _STEPS, _NEURON_WEIGHT = 10 / 255, 20, 0.1
_PATCHES = {"occlusion": 10, "blackout": 6}  # sides, in pixels


class _Differential(Campaign):
    recorders: list[Recorder]  # of the model under test, then of the others
    covered: list[Tensor]


@register
class DeepXplore(NeuronFuzzer):
    """Lowers the true class while it excites neurons not yet covered. Given other models, it seeks disagreement.

    In that differential mode a finding is an image that the others still get right and this model does not.
    """

    name, title, paper = "deepxplore", "DeepXplore", "Pei et al., DeepXplore"
    others: tuple[ModelName, ...] | None = option(
        None, help="Other models, as --model takes them, for the differential mode."
    )
    constraint: str = option(
        "light",
        choices=("light", "occlusion", "blackout"),
        help="Differential mode: brightness, one patch, or dark spots.",
    )

    @property
    def own_threat(self) -> LpBall:
        return Unbounded() if self.others else super().own_threat

    def strategy(self, recorder: Recorder, ctx: Context) -> Strategy:
        return _Uncovered()

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        if not self.others:
            return super().start(model, x, threat, ctx)
        assert ctx.resources is not None
        others = [ctx.resources.other_model(name) for name in self.others]
        if any(len(other.info.classes) != len(model.info.classes) for other in others):
            raise UserError("DeepXplore's other models must have the same classes as the one under test.")
        campaign = _Differential(model, NC(), x, threat, ctx)
        campaign.recorders = [campaign.meter.recorder, *(Recorder(other, x) for other in others)]
        campaign.covered = [torch.zeros(one.neurons, dtype=torch.bool, device=x.device) for one in campaign.recorders]
        return campaign

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        if not isinstance(campaign, _Differential):
            yield from super().fuzz(campaign, seeds, ctx)
            return
        rng, left = ctx.rng("differential"), torch.arange(len(seeds.x), device=ctx.device)
        while len(left):
            found = self._until_they_differ(campaign, seeds, left, rng, ctx)
            left = left[~torch.isin(left, torch.cat([mutants.rows[mutants.suspect] for mutants in found]))]
            yield found

    def _until_they_differ(
        self, campaign: _Differential, seeds: Batch, rows: Tensor, rng: torch.Generator, ctx: Context
    ) -> list[Mutants]:
        x, found, chosen = seeds.x[rows], [], []
        for recorder, covered in zip(campaign.recorders, campaign.covered, strict=True):
            scores = torch.rand(len(rows), len(covered), generator=rng).to(ctx.device) + ~covered
            chosen.append((scores + 2 * choosable(recorder, ctx.device)).argmax(1, keepdim=True))
        corner = torch.rand(len(rows), 2, generator=rng).to(ctx.device)
        for step in range(_STEPS + 1):
            ctx.check()
            y, x = seeds.y[rows], x.detach().requires_grad_()
            own, *others = traces = [recorder(x) for recorder in campaign.recorders]
            value = torch.stack([trace.logits for trace in others]).sum(0).sub(own.logits).gather(1, y[:, None])
            for trace, neuron, covered in zip(traces, chosen, campaign.covered, strict=True):
                value = value + _NEURON_WEIGHT * self.guided * trace.values.gather(1, neuron)
                covered |= NC().hits(trace.detach()).any(0)
            campaign.tracker.add(NC().hits(own.detach()))
            differ = (own.predictions != y) & torch.stack([trace.predictions == y for trace in others]).any(0)
            found.append(Mutants(rows, x.detach(), differ, lambda _, step=step: (f"{step} {self.constraint} steps",)))  # type: ignore[misc]
            corner = torch.rand(len(rows), 2, generator=rng).to(ctx.device) if self.constraint == "blackout" else corner
            x = campaign.confine(x.detach() + _STEP * self._constrained(gradient_of(value, x), corner), seeds.x[rows])
            going = (~differ).nonzero()[:, 0]
            if len(going) == 0:
                break
            rows, x, corner, chosen = rows[going], x[going], corner[going], [neuron[going] for neuron in chosen]
        return found

    def _constrained(self, gradient: Tensor, corner: Tensor) -> Tensor:
        gradient = gradient / per_image(gradient.flatten(1).square().mean(1).sqrt() + 1e-12)
        if self.constraint == "light":
            return per_image(gradient.flatten(1).mean(1).sign()).expand_as(gradient)
        inside = torch.ones_like(gradient, dtype=torch.bool)
        for axis, size in enumerate(gradient.shape[2:]):
            side = min(size, _PATCHES[self.constraint])
            offset = torch.arange(size, device=corner.device) - (corner[:, axis, None] * (size - side + 1)).long()
            inside &= ((offset >= 0) & (offset < side)).view(len(corner), 1, *((size, 1), (1, size))[axis])
        if self.constraint == "occlusion":
            return gradient * inside
        return -(inside & per_image((gradient * inside).flatten(1).sum(1) < 0)).float()


class _Uncovered(Strategy):
    def scores(self, progress: Progress, noise: Tensor) -> Tensor:
        return noise + (progress.counts == 0)
