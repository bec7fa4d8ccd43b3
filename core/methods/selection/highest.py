"""Strategies that take the cases with the highest of one score."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.engine.kinds.kinds import Selector
from faultlens.core.engine.kinds.registry import register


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
