"""Strategies that take the cases with the highest of one score."""

import numpy as np
from numpy.typing import NDArray

from faultlens.core.engine.methods.kinds import Selector
from faultlens.core.engine.methods.registry import register


class Highest(Selector):
    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        return np.argsort(-scores, kind="stable")[:count]


@register
class DeepGini(Highest):
    """The cases on which the model is least sure of its answer."""

    name, title, paper, score = "deepgini", "DeepGini", "Feng et al., DeepGini", "deepgini"


@register
class HighestLoss(Highest):
    """The cases with the highest loss, where the model is most confidently wrong."""

    name, title, paper, score = "zol", "ZOL", "Wang et al., RobOT, equation 4", "zol"


@register
class HighestLSA(Highest):
    """The cases least likely, inside the model, under the training images of their predicted class."""

    name, title, paper, score = "lsa", "LSA", "Kim et al., Surprise Adequacy", "lsa"


@register
class HighestDSA(Highest):
    """The cases farthest, inside the model, from the training images of their predicted class."""

    name, title, paper, score = "dsa", "DSA", "Kim et al., Surprise Adequacy", "dsa"
