"""DLFuzz."""

import torch
from torch import Tensor

from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.fuzzers.neuron_loop import NeuronFuzzer, Progress, Strategy, weight_ranks


@register
class DLFuzz(NeuronFuzzer):
    """Lowers the true class while it excites neurons: in turn the most covered, the least, and the most weighted."""

    name, title, paper = "dlfuzz", "DLFuzz", "Guo et al., DLFuzz"

    def strategy(self, recorder: Recorder, ctx: Context) -> Strategy:
        return _InTurn(weight_ranks(recorder, ctx.device) < 0.1)


class _InTurn(Strategy):
    def __init__(self, heaviest: Tensor) -> None:
        self._heaviest = heaviest

    def scores(self, progress: Progress, noise: Tensor) -> Tensor:
        turn = progress.episode[:, None] % 3
        return noise + torch.where(turn == 2, self._heaviest.long(), progress.counts * (1 - 2 * turn))
