"""DeepXplore."""

from collections.abc import Iterator

import torch
from torch import Tensor

from faultlens.core.base import UserError, option
from faultlens.core.base.method import ModelName
from faultlens.core.engine import Batch, Classifier, Context, LpBall, register
from faultlens.core.engine.balls import Unbounded
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.transfers import random_on
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.fuzzers.fuzzer import Campaign, Mutants
from faultlens.core.methods.fuzzers.neuron_loop import (
    NeuronFuzzer,
    NeuronHistory,
    NeuronStrategy,
    choosable,
    gradient_of,
)

_STEP_LENGTH = 10 / 255
_MAX_STEPS = 20
_NEURON_WEIGHT = 0.1
_PATCHES = {"occlusion": 10, "blackout": 6}  # sides, in pixels


class _DifferentialCampaign(Campaign):
    """It has a recorder and a mask of covered neurons for the model under test, and then for each of the others."""

    def __init__(self, model: Classifier, others: list[Classifier], x: Tensor, threat: LpBall, ctx: Context) -> None:
        super().__init__(model, NC(), x, threat, ctx)
        self.recorders = [self.meter.recorder, *(Recorder(other, x) for other in others)]
        self.covered = [torch.zeros(one.neurons, dtype=torch.bool, device=x.device) for one in self.recorders]

    def draw_neurons(self, count: int, rng: torch.Generator, device: torch.device) -> list[Tensor]:
        """Return a neuron [count, 1] of each model: a hidden one if there is any, and if possible not yet covered."""
        chosen = []
        for recorder, covered in zip(self.recorders, self.covered, strict=True):
            noise = random_on(device, torch.rand, (count, len(covered)), rng)
            scores = noise + ~covered + 2 * choosable(recorder, device)
            chosen.append(scores.argmax(1, keepdim=True))
        return chosen


@register
class DeepXplore(NeuronFuzzer):
    """Lowers the true class while it excites neurons not yet covered. Given other models, it seeks disagreement.

    In that differential mode a finding is an image that the others still get right and this model does not.
    """

    name = "deepxplore"
    title = "DeepXplore"
    paper = "Pei et al., DeepXplore"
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

    def strategy(self, recorder: Recorder, ctx: Context) -> NeuronStrategy:
        return _UncoveredFirst()

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        if not self.others:
            return super().start(model, x, threat, ctx)
        assert ctx.resources is not None
        others = [ctx.resources.other_model(name) for name in self.others]
        if any(len(other.info.classes) != len(model.info.classes) for other in others):
            raise UserError("DeepXplore's other models must have the same classes as the one under test.")
        return _DifferentialCampaign(model, others, x, threat, ctx)

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        if not isinstance(campaign, _DifferentialCampaign):
            yield from super().fuzz(campaign, seeds, ctx)
            return
        rng = ctx.rng("differential")
        left = torch.arange(len(seeds.x), device=ctx.device)
        while len(left):
            found = self._until_they_differ(campaign, seeds, left, rng, ctx)
            settled = torch.cat([mutants.rows[mutants.suspect] for mutants in found])
            left = left[~torch.isin(left, settled)]
            yield found

    def _until_they_differ(
        self, campaign: _DifferentialCampaign, seeds: Batch, rows: Tensor, rng: torch.Generator, ctx: Context
    ) -> list[Mutants]:
        """Climb from these rows of the seeds, and leave each once another model is right where this one is wrong."""
        x = seeds.x[rows]
        chosen = campaign.draw_neurons(len(rows), rng, ctx.device)
        corner = random_on(ctx.device, torch.rand, (len(rows), 2), rng)
        neuron_weight = _NEURON_WEIGHT if self.guided else 0.0
        found = []
        for step in range(_MAX_STEPS + 1):
            ctx.check()
            y = seeds.y[rows]
            x = x.detach().requires_grad_()
            traces = [recorder(x) for recorder in campaign.recorders]
            own, *others = traces
            others_logits = torch.stack([trace.logits for trace in others]).sum(0)
            value = (others_logits - own.logits).gather(1, y[:, None])
            for trace, neuron, covered in zip(traces, chosen, campaign.covered, strict=True):
                value = value + neuron_weight * trace.values.gather(1, neuron)
                covered |= NC().hits(trace.detach()).any(0)
            campaign.tracker.add(NC().hits(own.detach()))

            another_is_right = torch.stack([trace.predictions == y for trace in others]).any(0)
            differ = (own.predictions != y) & another_is_right
            chains = [(f"{step} {self.constraint} steps",)] * len(rows)
            found.append(Mutants(rows, x.detach(), differ, chains.__getitem__, another_is_right))

            if self.constraint == "blackout":
                corner = random_on(ctx.device, torch.rand, (len(rows), 2), rng)
            direction = self._constrained(gradient_of(value, x), corner)
            x = campaign.confine(x.detach() + _STEP_LENGTH * direction, seeds.x[rows])
            going = (~differ).nonzero()[:, 0]
            if len(going) == 0:
                break
            rows = rows[going]
            x = x[going]
            corner = corner[going]
            chosen = [neuron[going] for neuron in chosen]
        return found

    def _constrained(self, gradient: Tensor, corner: Tensor) -> Tensor:
        """Return the step that the constraint allows along `gradient`."""
        root_mean_square = gradient.flatten(1).square().mean(1).sqrt()
        gradient = gradient / per_image(root_mean_square + 1e-12)
        if self.constraint == "light":
            return per_image(gradient.flatten(1).mean(1).sign()).expand_as(gradient)
        inside = _patch(gradient, _PATCHES[self.constraint], corner)
        if self.constraint == "occlusion":
            return gradient * inside
        darker_helps = (gradient * inside).flatten(1).sum(1) < 0
        return -(inside & per_image(darker_helps)).float()


def _patch(images: Tensor, side: int, corner: Tensor) -> Tensor:
    """Return the mask [N, 1, H, W] of a square in each image. `corner` [N, 2] places it, from 0 to 1 on each axis."""
    down = _stretch(images.shape[2], side, corner[:, 0])
    across = _stretch(images.shape[3], side, corner[:, 1])
    return down[:, None, :, None] & across[:, None, None, :]


def _stretch(size: int, side: int, position: Tensor) -> Tensor:
    side = min(size, side)
    first = (position[:, None] * (size - side + 1)).long()
    offset = torch.arange(size, device=position.device) - first
    return (offset >= 0) & (offset < side)


class _UncoveredFirst(NeuronStrategy):
    def scores(self, history: NeuronHistory, noise: Tensor) -> Tensor:
        return noise + (history.counts == 0)
