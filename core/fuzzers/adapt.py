"""ADAPT."""

from collections import deque

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.fuzzers.neuron_loop import NeuronFuzzer, Progress, Strategy, weight_ranks

_KINDS = ("normalisation", "pooling", "convolution", "dense", "activation", "merge", "output")
_FEATURES, _POPULATION, _REMEMBERED, _PARENTS, _LIMIT = 29, 100, 300, 50, 5.0


@register
class Adapt(NeuronFuzzer):
    """Learns, by evolution, which kinds of neuron are worth exciting.

    All seeds share one population of strategies, where the paper evolves one for each seed.
    """

    name, title, paper = "adapt", "ADAPT", "Lee et al., Effective White-Box Testing of Deep Neural Networks"

    def strategy(self, recorder: Recorder, ctx: Context) -> Strategy:
        return Evolving(recorder, ctx)


class Evolving(Strategy):
    """Scores a neuron by w·φ, where φ is 29 facts about it and w is a member of the population."""

    def __init__(self, recorder: Recorder, ctx: Context) -> None:
        layers, self._rng, self._device = recorder.layers, ctx.rng("evolution"), ctx.device
        sizes = torch.tensor([layer.size for layer in layers])
        depth = (torch.arange(len(layers)) * 4 // len(layers)).repeat_interleave(sizes)
        kind = torch.tensor([_KINDS.index(layer.kind) for layer in layers]).repeat_interleave(sizes)
        weight = (weight_ranks(recorder, ctx.device).cpu() * 10).long().clamp_max(5)
        self._fixed = (
            torch.cat([F.one_hot(depth, 4), F.one_hot(weight, 6), F.one_hot(kind, 7)], 1).float().to(ctx.device)
        )
        self._untried = deque(_LIMIT * (2 * torch.rand(_POPULATION, _FEATURES, generator=self._rng) - 1))
        self._tried: deque[tuple[Tensor, Tensor]] = deque(maxlen=_REMEMBERED)  # each with the neurons that it covered
        self._in_use: list[Tensor] = []
        self.generations = 0

    def scores(self, progress: Progress, noise: Tensor) -> Tensor:
        w, counts = torch.stack(self._in_use).to(self._device), progress.counts
        decile = counts.argsort(dim=1, descending=True, stable=True).argsort(1) * 10 // counts.shape[1]
        changing = w[:, 17:18] * progress.in_finding + w[:, 18:19] * (counts == 0) + w[:, 19:].gather(1, decile)
        return torch.addmm(changing + 1e-3 * noise, w[:, :17], self._fixed.T)

    def begin(self, progress: Progress, ended: list[int] | None) -> None:
        if ended is None:
            self._in_use = [self._next() for _ in range(len(progress.episode))]
            return
        self._tried.extend(zip((self._in_use[row] for row in ended), progress.in_episode[ended].cpu(), strict=True))
        for row in ended:
            self._in_use[row] = self._next()

    def _next(self) -> Tensor:
        if not self._untried:
            self._untried.extend(self._children())
        vector: Tensor = self._untried.popleft()
        return vector

    def _children(self) -> Tensor:
        if len(self._tried) < _PARENTS:
            return _LIMIT * (2 * torch.rand(_POPULATION, _FEATURES, generator=self._rng) - 1)
        self.generations += 1
        vectors, covered = (torch.stack(part) for part in zip(*self._tried, strict=True))
        parents = vectors[fittest(covered, _PARENTS)]
        mothers, fathers = parents[torch.randint(len(parents), (2, _POPULATION), generator=self._rng)]
        mixed = torch.where(torch.rand(mothers.shape, generator=self._rng) < 0.5, mothers, fathers)
        return (mixed + torch.randn(mixed.shape, generator=self._rng)).clamp(-_LIMIT, _LIMIT)


def fittest(covered: Tensor, count: int) -> list[int]:
    """Return rows of `covered` [M, neurons]: greedily for what they cover together, then by what each covers."""
    chosen, left = list[int](), covered
    while len(chosen) < count and left.any():
        chosen.append(int(left.sum(1).argmax()))
        left = left & ~left[chosen[-1]]
    by_own = covered.sum(1).argsort(descending=True, stable=True).tolist()
    return (chosen + [row for row in by_own if row not in chosen])[:count]
