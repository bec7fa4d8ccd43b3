"""What a run of `explore` stores, and the part of its map that a lasso names."""

import re
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Rate

PLACES = "map"  # the table of `x` and `y` from 0 to 1, and `labelled`, with a row for each row of `images`
LANDMARKS = "landmarks"
FOL = "fol"
THUMBNAILS = "thumbnails"
# A lasso's key has six digits for each corner, so that a link to Review, or a reload, brings it back.
_LASSO = re.compile(r"lasso_((?:\d{6}){3,200})", re.ASCII)
_STEPS = 900  # of a corner from one edge of the map to the other; assets/feature_map.js has these two as well
_OUTSIDE = 50


class ExploreResult(TypedDict):
    clean: Rate
    classes: tuple[str, ...]
    cases: int


def within(key: str, places: pd.DataFrame) -> NDArray[np.bool_] | None:
    """Say which places lie inside a lasso; None if the key is no lasso's."""
    from skimage.measure import points_in_poly

    if (match := _LASSO.fullmatch(key)) is None:
        return None
    corners = np.array(list(map(int, re.findall("...", match[1])))).reshape(-1, 2)
    return np.asarray(points_in_poly(places[["x", "y"]].to_numpy(np.float64), (corners - _OUTSIDE) / _STEPS))
