"""The kind of method that picks cases from a pool."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from faultlens.core.base.method import Method


class Selector(Method):
    """Picks cases from a pool by one score. Subclass it, set `score`, implement `select`, and `register` the class.

    Attributes:
        score: The column of the case table that it ranks by, such as `fol`, `zol` or `deepgini`; or `lsa` or `dsa`,
            which are then computed for it.
    """

    kind = "selector"
    score: ClassVar[str]

    def select(self, scores: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Pick cases. Break ties by position, so that the same pool always gives the same picks.

        Args:
            scores: The score of each case [N], in the order of their ids. One that is not defined is -inf.
            count: How many to pick, from 0 to N.
            rng: The only source of randomness to use.

        Returns:
            `count` distinct positions in `scores`, in any order.
        """
        raise NotImplementedError
