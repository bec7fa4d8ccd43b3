"""The gradient loop of DeepXplore, DLFuzz and ADAPT, which differ only in how they choose neurons."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base.method import option
from faultlens.core.coverage.nc import NC
from faultlens.core.engine.balls import (
    LpBall,
    RelativeL2Ball,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection.activations import Recorder, Trace
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch
from faultlens.core.fuzzers.fuzzer import Campaign, Fuzzer, Item, Mutants


@dataclass
class Progress:
    """Each seed's own record. Tensors are [N, neurons], but for `episode` [N]."""

    counts: Tensor  # how often each neuron was active
    in_finding: Tensor
    in_episode: Tensor
    episode: Tensor


class Strategy:
    def scores(self, progress: Progress, noise: Tensor) -> Tensor:
        """Return [N, neurons]: the highest are chosen. `noise` is uniform in [0, 1), of that shape."""
        raise NotImplementedError

    def begin(self, progress: Progress, ended: list[int] | None) -> None:
        """Note that these seeds ended an episode and start another; None is a new batch of seeds."""


class NeuronCampaign(Campaign):
    strategy: Strategy


def weight_ranks(recorder: Recorder, device: torch.device) -> Tensor:
    """Return each neuron's place by mean incoming weight, from 0 (the largest) to 1."""
    weights = [*recorder.weights, None, None]
    parts = [
        torch.full((layer.size,), -torch.inf, device=device) if weight is None else weight
        for layer, weight in zip(recorder.layers, weights, strict=False)
    ]
    hidden = sum(layer.size for layer in recorder.layers if layer.kind != "output")
    return torch.cat(parts).argsort(descending=True, stable=True).argsort() / max(1, hidden)


def choosable(recorder: Recorder, device: torch.device) -> Tensor:
    return torch.cat([torch.full((layer.size,), layer.kind != "output", device=device) for layer in recorder.layers])


def gradient_of(value: Tensor, x: Tensor) -> Tensor:
    found = torch.autograd.grad(value.sum(), x, allow_unused=True)[0] if value.requires_grad else None
    return torch.zeros_like(x) if found is None else found.nan_to_num(0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class NeuronFuzzer(Fuzzer):
    """Unlike the reference code, it clips pixels and holds findings to the distance bound."""

    usual_iterations: ClassVar[int] = 15
    neurons: int = option(10, low=1, help="Neurons to excite at once.")
    steps: int = option(3, low=1, help="Gradient steps from each queue entry.")
    rate: float = option(0.1, low=0, title="Step size", help="The step, as a multiple of the gradient.")

    @property
    def own_threat(self) -> LpBall:
        return RelativeL2Ball(0.5)

    def passes(self, shape: tuple[int, ...]) -> float:
        return 2 * (self.steps + 1) * (self.iterations or self.usual_iterations)

    def strategy(self, recorder: Recorder, ctx: Context) -> Strategy:
        raise NotImplementedError

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        campaign = NeuronCampaign(model, NC(), x, threat, ctx)
        campaign.strategy = self.strategy(campaign.meter.recorder, ctx)
        return campaign

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        assert isinstance(campaign, NeuronCampaign)
        recorder, rng, rows = campaign.meter.recorder, ctx.rng("neurons"), torch.arange(len(seeds.x), device=ctx.device)
        active, allowed = campaign.observe(seeds.x, ctx)[1], choosable(recorder, ctx.device)
        progress = Progress(active.long(), torch.zeros_like(active), torch.zeros_like(active), torch.zeros_like(rows))
        queues = [deque([Item(x)]) for x in seeds.x]
        campaign.strategy.begin(progress, None)
        while True:
            parents, found = [queue.popleft() for queue in queues], []
            noise = torch.rand(active.shape, generator=rng).to(ctx.device)
            scores = campaign.strategy.scores(progress, noise).masked_fill(~allowed, -torch.inf)
            chosen = torch.zeros_like(active).scatter(1, scores.topk(min(self.neurons, len(allowed))).indices, True)
            chosen &= allowed & self.guided
            x = torch.stack([parent.image for parent in parents])
            gradient = self._ascent(recorder, x, chosen, seeds.y)[1]
            for step in range(1, self.steps + 1):
                x = campaign.confine(x + self.rate * gradient, seeds.x)
                trace, gradient = self._ascent(recorder, x, chosen, seeds.y, last=step == self.steps)
                active, inside = NC().hits(trace), campaign.threat.contains(x, seeds.x)
                suspect = inside & (trace.predictions != seeds.y)
                raised = (active & (progress.counts == 0)).any(1)
                kept = inside & (raised if self.guided else torch.rand(len(x), generator=rng).to(ctx.device) < 0.5)
                progress.counts += active
                progress.in_finding |= active & suspect[:, None]
                progress.in_episode |= active
                campaign.tracker.add(active)
                chains = [(*parent.chain, f"{step} neuron step{'s' * (step > 1)}") for parent in parents]
                for row in kept.nonzero()[:, 0].tolist():
                    queues[row].append(Item(x[row], chains[row]))
                found.append(Mutants(rows, x, suspect, chains.__getitem__))
            ended = [row for row, queue in enumerate(queues) if not queue]
            for row in ended:
                queues[row].append(Item(seeds.x[row]))
            campaign.strategy.begin(progress, ended)
            progress.episode[ended] += 1
            progress.in_episode[ended] = False
            yield found

    def _ascent(
        self, recorder: Recorder, x: Tensor, chosen: Tensor, y: Tensor, last: bool = False
    ) -> tuple[Trace, Tensor]:
        with torch.set_grad_enabled(not last):
            x = x.detach().requires_grad_()
            trace = recorder(x)
            others = trace.logits.softmax(1).scatter(1, y[:, None], 0.0).sum(1)  # 1 - p(y), without its rounding
            return trace.detach(), gradient_of(0.5 * (trace.values * chosen).sum(1) + 0.5 * others, x)
