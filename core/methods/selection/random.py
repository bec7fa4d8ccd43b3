"""The control that every other strategy has to beat."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.engine.kinds.kinds import Selector
from faultlens.core.engine.kinds.registry import register


@register
class Random(Selector):
    """Cases drawn at random: the control that every other strategy has to beat."""

    name = "random"
    title = "Random"
    score = "fol"

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        return rng.permutation(len(scores))[:count]
