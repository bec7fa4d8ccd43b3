"""RobOT's both-ends strategy."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.engine.kinds.kinds import Selector
from faultlens.core.engine.kinds.registry import register


@register
class BothEnds(Selector):
    """Half from the lowest FOL and half from the highest: the most and the least converged cases."""

    name = "be-st"
    title = "BE-ST"
    paper = "Wang et al., RobOT, section III-D"
    score = "fol"

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        rising = np.argsort(scores, kind="stable")
        lowest = rising[: count // 2]
        rest = rising[count // 2 :]
        falling = rest[np.argsort(-scores[rest], kind="stable")]
        highest = falling[: count - count // 2]
        return np.concatenate([lowest, highest])
