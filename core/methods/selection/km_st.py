"""RobOT's k-sections strategy."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.base.method import option
from faultlens.core.engine.kinds.kinds import Selector
from faultlens.core.engine.kinds.registry import register


@register
class Sections(Selector):
    """Equally many cases, at random, from each of several equal stretches of the FOL range.

    The paper gives no number of sections. What a thin section cannot supply is drawn from all other cases.
    """

    name = "km-st"
    title = "KM-ST"
    paper = "Wang et al., RobOT, algorithm 2"
    score = "fol"
    sections: int = option(4, low=1, high=10_000, help="Stretches of equal width that the FOL range is cut into.")

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        if count == 0:
            return np.empty(0, dtype=np.int64)
        inner_edges = np.linspace(scores.min(), scores.max(), self.sections + 1)[1:-1]
        order = rng.permutation(len(scores))
        section = np.digitize(scores[order], inner_edges)
        chosen = np.zeros(len(scores), dtype=bool)
        for number in range(self.sections):
            members = order[section == number]
            chosen[members[: count // self.sections]] = True
        others = rng.permutation(np.flatnonzero(~chosen))
        missing = count - chosen.sum()
        chosen[others[:missing]] = True
        return np.flatnonzero(chosen)
