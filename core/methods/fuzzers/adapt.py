"""ADAPT."""

from collections import deque

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine import Context, register
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.methods.fuzzers.neuron_loop import NeuronFuzzer, NeuronHistory, NeuronStrategy, weight_ranks

_KINDS = ("normalisation", "pooling", "convolution", "dense", "activation", "merge", "output")
_DEPTHS = 4  # quarters of the network
_DECILES = 10
_WEIGHT_CLASSES = 6  # the five heaviest deciles, and the rest
# The facts about a neuron that never change; then whether it was in a finding, was never active, and its decile.
_FIXED_FEATURES = _DEPTHS + _WEIGHT_CLASSES + len(_KINDS)
_FEATURE_GROUPS = (_FIXED_FEATURES, 1, 1, _DECILES)

_POPULATION = 100
_REMEMBERED = 300
_PARENTS = 50
_LIMIT = 5.0  # on each weight of a member
_TIE_BREAK = 1e-3


@register
class Adapt(NeuronFuzzer):
    """Learns, by evolution, which kinds of neuron are worth exciting.

    All seeds share one population of strategies, where the paper evolves one for each seed.
    """

    name = "adapt"
    title = "ADAPT"
    paper = "Lee et al., Effective White-Box Testing of Deep Neural Networks"

    def strategy(self, recorder: Recorder, ctx: Context) -> NeuronStrategy:
        return _EvolvingStrategy(recorder, ctx)


class _EvolvingStrategy(NeuronStrategy):
    """Scores a neuron by w·φ, where φ is 29 facts about it and w is a member of the population."""

    def __init__(self, recorder: Recorder, ctx: Context) -> None:
        self._rng = ctx.rng("evolution")
        self._device = ctx.device
        self._fixed = _fixed_features(recorder, ctx.device)
        self._untried = deque(self._random_population())
        self._tried: deque[tuple[Tensor, Tensor]] = deque(maxlen=_REMEMBERED)  # each with the neurons that it covered
        self._in_use: list[Tensor] = []

    def scores(self, history: NeuronHistory, noise: Tensor) -> Tensor:
        members = torch.stack(self._in_use).to(self._device)
        of_fixed, of_finding, of_unused, of_decile = members.split(list(_FEATURE_GROUPS), 1)
        counts = history.counts
        ranks = counts.argsort(dim=1, descending=True, stable=True).argsort(1)
        decile = ranks * _DECILES // counts.shape[1]
        changing = of_finding * history.in_finding + of_unused * (counts == 0) + of_decile.gather(1, decile)
        return torch.addmm(changing + _TIE_BREAK * noise, of_fixed, self._fixed.T)

    def begin_batch(self, seeds: int) -> None:
        self._in_use = []
        for _ in range(seeds):
            self._in_use.append(self._next())

    def end_episodes(self, history: NeuronHistory, rows: list[int]) -> None:
        for row, covered in zip(rows, history.in_episode[rows].cpu(), strict=True):
            self._tried.append((self._in_use[row], covered))
        for row in rows:
            self._in_use[row] = self._next()

    def _random_population(self) -> Tensor:
        return _LIMIT * (2 * torch.rand(_POPULATION, sum(_FEATURE_GROUPS), generator=self._rng) - 1)

    def _next(self) -> Tensor:
        if not self._untried:
            self._untried.extend(self._children())
        member: Tensor = self._untried.popleft()
        return member

    def _children(self) -> Tensor:
        if len(self._tried) < _PARENTS:
            return self._random_population()
        members = torch.stack([member for member, _ in self._tried])
        covered = torch.stack([neurons for _, neurons in self._tried])
        parents = members[fittest(covered, _PARENTS)]
        mothers, fathers = parents[torch.randint(len(parents), (2, _POPULATION), generator=self._rng)]
        from_mother = torch.rand(mothers.shape, generator=self._rng) < 0.5
        mixed = torch.where(from_mother, mothers, fathers)
        return (mixed + torch.randn(mixed.shape, generator=self._rng)).clamp(-_LIMIT, _LIMIT)


def _fixed_features(recorder: Recorder, device: torch.device) -> Tensor:
    """Return [neurons, features]: each neuron's depth, weight and kind of layer, one-hot."""
    layers = recorder.layers
    sizes = torch.tensor([layer.size for layer in layers])
    depth = (torch.arange(len(layers)) * _DEPTHS // len(layers)).repeat_interleave(sizes)
    weight = (weight_ranks(recorder, device).cpu() * _DECILES).long().clamp_max(_WEIGHT_CLASSES - 1)
    kind = torch.tensor([_KINDS.index(layer.kind) for layer in layers]).repeat_interleave(sizes)
    groups = [F.one_hot(depth, _DEPTHS), F.one_hot(weight, _WEIGHT_CLASSES), F.one_hot(kind, len(_KINDS))]
    return torch.cat(groups, 1).float().to(device)


def fittest(covered: Tensor, count: int) -> list[int]:
    """Return rows of `covered` [M, neurons]: greedily for what they cover together, then by what each covers."""
    chosen = list[int]()
    left = covered
    while len(chosen) < count and left.any():
        chosen.append(int(left.sum(1).argmax()))
        left = left & ~left[chosen[-1]]
    by_own = covered.sum(1).argsort(descending=True, stable=True).tolist()
    others = [row for row in by_own if row not in chosen]
    return (chosen + others)[:count]
