"""Ranks images that have no label. Where a score needs one, the model's own prediction stands in."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from faultlens.core.engine import Classifier, Context, Samples, Threat
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.evaluation.picking import pick, surprise_of_images
from faultlens.core.methods.metrics.case_scores import loss_scores

OF_THE_LOSS = ("zol", "fol", "fol_exact")
OF_SURPRISE = ("lsa", "dsa")
_MIN_SHARE_OF_A_KIND = 0.2  # of the picks, that one kind of image may always have
_TIMES_ITS_SHARE = 2


def scores_at_prediction(
    model: Classifier, predicted: Samples, wanted: Collection[str], threat: Threat, ctx: Context
) -> pd.DataFrame:
    """Return the `wanted` scores, and those that come with them. The labels of `predicted` are the predictions."""
    table = pd.DataFrame(index=range(len(predicted)))
    if set(wanted) & set(OF_THE_LOSS):
        tuned = tuned_copy(model, predicted.first(ctx.device))
        found = torch.empty(len(predicted), len(OF_THE_LOSS))
        for batch in predicted.batches(ctx.batch_size, ctx.device):
            ctx.check()
            scores = loss_scores(tuned, batch.x, batch.x, batch.y, threat, ctx)
            found[batch.places] = torch.stack([scores[name] for name in OF_THE_LOSS], 1).cpu()
            ctx.progress(int(batch.places[-1]), len(found))
        table[list(OF_THE_LOSS)] = found.numpy()
    if set(wanted) & set(OF_SURPRISE):
        table = table.join(surprise_of_images(model, predicted, ctx))
    return table


def spread_picks(selector: Selector, pool: pd.DataFrame, count: int, ctx: Context) -> NDArray[np.int64]:
    """Return the rows that `selector` picks, where no `kind` may have more than twice its share of them."""
    shares = pool["kind"].value_counts(normalize=True)
    allowed = {
        kind: math.ceil(count * max(_MIN_SHARE_OF_A_KIND, _TIMES_ITS_SHARE * share)) for kind, share in shares.items()
    }
    left = pool.reset_index(drop=True)
    settled: list[int] = []
    while True:
        picks = left.iloc[pick(selector, left, count - len(settled), ctx)]
        crowded = [kind for kind, taken in picks["kind"].value_counts().items() if taken > allowed[kind]]
        if not crowded:
            return np.sort(np.array([*settled, *picks.index], dtype=np.int64))
        for kind in crowded:
            own = picks[picks["kind"] == kind]
            settled += own.index[pick(selector, own, allowed[kind], ctx)].tolist()
        left = left[~left["kind"].isin(crowded)]
