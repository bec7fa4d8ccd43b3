"""DLFuzz."""

import torch
from torch import Tensor

from faultlens.core.engine import Context, register
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.methods.fuzzers.neuron_loop import NeuronFuzzer, NeuronHistory, NeuronStrategy, weight_ranks

_HEAVIEST_SHARE = 0.1
_RULES = 3
_HEAVIEST_RULE = 2  # after the most covered and the least


@register
class DLFuzz(NeuronFuzzer):
    """Lowers the true class while it excites neurons: in turn the most covered, the least, and the most weighted."""

    name = "dlfuzz"
    title = "DLFuzz"
    paper = "Guo et al., DLFuzz"

    def strategy(self, recorder: Recorder, ctx: Context) -> NeuronStrategy:
        return _RulesInTurn(weight_ranks(recorder, ctx.device) < _HEAVIEST_SHARE)


class _RulesInTurn(NeuronStrategy):
    def __init__(self, heaviest: Tensor) -> None:
        self._heaviest = heaviest

    def scores(self, history: NeuronHistory, noise: Tensor) -> Tensor:
        rule = history.episode[:, None] % _RULES
        sign = 1 - 2 * rule  # 1 for the most covered, and -1 for the least
        return noise + torch.where(rule == _HEAVIEST_RULE, self._heaviest.long(), history.counts * sign)
