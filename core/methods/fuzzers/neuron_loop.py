"""The gradient loop of DeepXplore, DLFuzz and ADAPT, which differ only in how they choose neurons."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from faultlens.core.base import option
from faultlens.core.engine import Batch, Classifier, Context, LpBall
from faultlens.core.engine.balls import RelativeL2Ball
from faultlens.core.engine.inspection.activations import Recorder, Trace
from faultlens.core.engine.transfers import random_on
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.fuzzers.fuzzer import (
    RELATIVE_BOUND,
    UNGUIDED_KEEP_SHARE,
    Campaign,
    Fuzzer,
    Mutants,
    QueueEntry,
    steps_label,
)

_NEURON_SHARE = 0.5  # of the objective; the rest is the wrong classes' probability


@dataclass
class NeuronHistory:
    """What each seed's mutants have done so far. An episode lasts until the seed's queue is empty."""

    counts: Tensor  # [N, neurons]: how often each neuron was active
    in_finding: Tensor  # [N, neurons]: it was active in a suspected failure
    in_episode: Tensor  # [N, neurons]: it was active in the present episode
    episode: Tensor  # [N]

    @classmethod
    def of_seeds(cls, active: Tensor) -> "NeuronHistory":
        return cls(
            counts=active.long(),
            in_finding=torch.zeros_like(active),
            in_episode=torch.zeros_like(active),
            episode=torch.zeros(len(active), dtype=torch.long, device=active.device),
        )

    def add(self, active: Tensor, suspect: Tensor) -> None:
        self.counts += active
        self.in_finding |= active & suspect[:, None]
        self.in_episode |= active

    def end_episodes(self, rows: list[int]) -> None:
        self.episode[rows] += 1
        self.in_episode[rows] = False


class NeuronStrategy:
    """Chooses which neurons to excite. One serves a whole campaign."""

    def scores(self, history: NeuronHistory, noise: Tensor) -> Tensor:
        """Return [N, neurons]: the highest are chosen. `noise` is uniform in [0, 1), of that shape."""
        raise NotImplementedError

    def begin_batch(self, seeds: int) -> None:
        """Note that this many new seeds start their first episode."""

    def end_episodes(self, history: NeuronHistory, rows: list[int]) -> None:
        """Note that these seeds end an episode and start another."""


class _NeuronCampaign(Campaign):
    def __init__(self, fuzzer: "NeuronFuzzer", model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> None:
        super().__init__(model, NC(), x, threat, ctx)
        self.strategy = fuzzer.strategy(self.meter.recorder, ctx)


def weight_ranks(recorder: Recorder, device: torch.device) -> Tensor:
    """Return each neuron's place by mean incoming weight, from 0 (the largest) to 1."""
    weights = [*recorder.weights, None, None]  # the logits and the softmax have none
    parts = [
        torch.full((layer.size,), -torch.inf, device=device) if weight is None else weight
        for layer, weight in zip(recorder.layers, weights, strict=False)
    ]
    hidden = sum(layer.size for layer in recorder.layers if layer.kind != "output")
    ranks = torch.cat(parts).argsort(descending=True, stable=True).argsort()
    return ranks / max(1, hidden)


def choosable(recorder: Recorder, device: torch.device) -> Tensor:
    """Say which neurons may be excited: all but the outputs."""
    return torch.cat([torch.full((layer.size,), layer.kind != "output", device=device) for layer in recorder.layers])


def gradient_of(value: Tensor, x: Tensor) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(x)
    (gradient,) = torch.autograd.grad(value.sum(), x, allow_unused=True)
    return torch.zeros_like(x) if gradient is None else gradient.nan_to_num(0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class NeuronFuzzer(Fuzzer):
    """Unlike the reference code, it clips pixels and holds findings to the distance bound."""

    usual_iterations: ClassVar[int] = 15
    neurons: int = option(10, low=1, help="Neurons to excite at once.")
    steps: int = option(3, low=1, help="Gradient steps from each queue entry.")
    rate: float = option(0.1, low=0, title="Step size", help="The step, as a multiple of the gradient.")

    @property
    def own_threat(self) -> LpBall:
        return RelativeL2Ball(RELATIVE_BOUND)

    def passes(self, shape: tuple[int, ...]) -> float:
        return 2 * (self.steps + 1) * (self.iterations or self.usual_iterations)

    def strategy(self, recorder: Recorder, ctx: Context) -> NeuronStrategy:
        """Return how to choose among the neurons that `recorder` reads."""
        raise NotImplementedError

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        return _NeuronCampaign(self, model, x, threat, ctx)

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        assert isinstance(campaign, _NeuronCampaign)
        recorder = campaign.meter.recorder
        rng = ctx.rng("neurons")
        rows = torch.arange(len(seeds.x), device=ctx.device)
        allowed = choosable(recorder, ctx.device)
        _, active = campaign.observe(seeds.x, ctx)
        history = NeuronHistory.of_seeds(active)
        queues = [deque([QueueEntry(x)]) for x in seeds.x]
        campaign.strategy.begin_batch(len(queues))

        while True:
            parents = []
            for queue in queues:
                parents.append(queue.popleft())
            chosen = self._choose(campaign.strategy, history, allowed, rng)
            x = torch.stack([parent.image for parent in parents])
            _, gradient = self._ascent(recorder, x, chosen, seeds.y)
            found = []
            for step in range(1, self.steps + 1):
                x = campaign.confine(x + self.rate * gradient, seeds.x)
                trace, gradient = self._ascent(recorder, x, chosen, seeds.y, last=step == self.steps)
                active = NC().hits(trace)
                inside = campaign.threat.contains(x, seeds.x)
                suspect = inside & (trace.predictions != seeds.y)
                kept = inside & self._promising(active, history, rng)
                history.add(active, suspect)
                campaign.tracker.add(active)

                label = steps_label(step, "neuron")
                chains = [(*parent.chain, label) for parent in parents]
                for row in kept.nonzero()[:, 0].tolist():
                    queues[row].append(QueueEntry(x[row], chains[row]))
                found.append(Mutants(rows, x, suspect, chains.__getitem__, inside))

            ended = [row for row, queue in enumerate(queues) if not queue]
            for row in ended:
                queues[row].append(QueueEntry(seeds.x[row]))
            campaign.strategy.end_episodes(history, ended)
            history.end_episodes(ended)
            yield found

    def _choose(
        self, strategy: NeuronStrategy, history: NeuronHistory, allowed: Tensor, rng: torch.Generator
    ) -> Tensor:
        """Say which neurons [N, neurons] to excite next. Without guidance it is none, after the same draws."""
        noise = random_on(allowed.device, torch.rand, history.counts.shape, rng)
        chosen = torch.zeros_like(history.in_episode)
        if not self.guided:
            return chosen
        scores = strategy.scores(history, noise).masked_fill(~allowed, -torch.inf)
        highest = scores.topk(min(self.neurons, len(allowed))).indices
        return chosen.scatter(1, highest, True) & allowed

    def _promising(self, active: Tensor, history: NeuronHistory, rng: torch.Generator) -> Tensor:
        """Say which mutants to build on: those that wake a neuron that is new for their seed."""
        if self.guided:
            return (active & (history.counts == 0)).any(1)
        return random_on(active.device, torch.rand, (len(active),), rng) < UNGUIDED_KEEP_SHARE

    def _ascent(
        self, recorder: Recorder, x: Tensor, chosen: Tensor, y: Tensor, last: bool = False
    ) -> tuple[Trace, Tensor]:
        """Return the trace at `x` and the objective's gradient, which after the `last` step is not worked out."""
        with torch.set_grad_enabled(not last):
            x = x.detach().requires_grad_()
            trace = recorder(x)
            others = trace.logits.softmax(1).scatter(1, y[:, None], 0.0).sum(1)  # 1 - p(y), without its rounding
            excitement = (trace.values * chosen).sum(1)
            return trace.detach(), gradient_of(_NEURON_SHARE * excitement + (1 - _NEURON_SHARE) * others, x)
