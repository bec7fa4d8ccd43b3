"""Do two models decide alike? This needs no labels, so it can hold an export against its checkpoint."""

import numpy as np
import pandas as pd

from faultlens.core.base.rates import grouped_rate
from faultlens.core.results import pairing
from faultlens.core.results.comparison import FLIPPED, Agreement
from faultlens.core.results.per_image import PerImageResults

_ROWS_AT_ONCE = 4096


def agreement(first: PerImageResults, second: PerImageResults) -> tuple[Agreement, pd.DataFrame] | None:
    """Return it with the table of the images that flip; None unless both runs stored their predictions."""
    earlier, later = first.conditions.images, second.conditions.images
    if not (earlier and later and first.predictions and second.predictions):
        return None
    places = pairing.places(earlier, later)
    assert places is not None  # or the runs could not be compared at all
    before, after = np.array(first.predictions)[places], np.array(second.predictions)
    gap = None
    if first.probabilities is not None and second.probabilities is not None:
        gap = _largest_gap(first.probabilities.iloc[places], second.probabilities)
    columns = {"measure": FLIPPED, "image": later.ids, "digest": later.digests, "label": before}
    flips = pd.DataFrame(columns).assign(before=1, after=0, of=1, prediction_before=before, prediction_after=after)
    same = grouped_rate((before == after).tolist(), 1, second.groups)
    return Agreement(same=same, largest_gap=gap), flips[before != after]


def _largest_gap(first: pd.DataFrame, second: pd.DataFrame) -> float | None:
    """Each table has an image's ten likeliest classes. One that a model leaves out is taken to tie with its tenth."""
    gaps = []
    for start in range(0, len(first), _ROWS_AT_ONCE):
        sides = [table.iloc[start : start + _ROWS_AT_ONCE] for table in (first, second)]
        classes = [side.filter(like="class_").to_numpy() for side in sides]
        values = [side.filter(like="p_").to_numpy(dtype=np.float64) for side in sides]
        for own, other in ((0, 1), (1, 0)):
            is_same = classes[own][:, :, None] == classes[other][:, None, :]
            theirs = np.where(is_same.any(2), (is_same * values[other][:, None, :]).sum(2), values[other][:, -1:])
            gaps.append(np.nan_to_num(values[own] - theirs).max())
    return float(max(0, *gaps)) if gaps else None
