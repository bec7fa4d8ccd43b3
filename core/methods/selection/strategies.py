"""The selection strategies: RobOT's BE-ST and KM-ST, the highest of one score, and a random control."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.base import option
from faultlens.core.engine import register
from faultlens.core.engine.kinds.selector import Selector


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


class HighestScore(Selector):
    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        return np.argsort(-scores, kind="stable")[:count]


@register
class DeepGini(HighestScore):
    """The cases on which the model is least sure of its answer."""

    name = "deepgini"
    title = "DeepGini"
    paper = "Feng et al., DeepGini"
    score = "deepgini"


@register
class HighestLoss(HighestScore):
    """The cases with the highest loss, where the model is most confidently wrong."""

    name = "zol"
    title = "ZOL"
    paper = "Wang et al., RobOT, equation 4"
    score = "zol"


@register
class HighestLSA(HighestScore):
    """The cases least likely, inside the model, under the training images of their predicted class."""

    name = "lsa"
    title = "LSA"
    paper = "Kim et al., Surprise Adequacy"
    score = "lsa"


@register
class HighestDSA(HighestScore):
    """The cases farthest, inside the model, from the training images of their predicted class."""

    name = "dsa"
    title = "DSA"
    paper = "Kim et al., Surprise Adequacy"
    score = "dsa"


@register
class Random(Selector):
    """Cases drawn at random: the control that every other strategy has to beat."""

    name = "random"
    title = "Random"
    score = "fol"

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        return rng.permutation(len(scores))[:count]
