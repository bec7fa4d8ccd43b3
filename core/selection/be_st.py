"""RobOT's both-ends strategy."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.engine.methods.kinds import Selector
from faultlens.core.engine.methods.registry import register


@register
class BothEnds(Selector):
    """Half from the lowest FOL and half from the highest: the most and the least converged cases."""

    name, title, paper, score = "be-st", "BE-ST", "Wang et al., RobOT, section III-D", "fol"

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        rising = np.argsort(scores, kind="stable")
        lowest, rest = rising[: count // 2], rising[count // 2 :]
        highest = rest[np.argsort(-scores[rest], kind="stable")][: count - count // 2]
        return np.concatenate([lowest, highest])
