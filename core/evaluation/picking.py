"""Picks stored cases by their scores."""

from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.surprise import DSC, LSC, Buckets
from faultlens.core.store.cases import CaseSet


def surprise_of(model: Classifier, cases: CaseSet, ctx: Context) -> pd.DataFrame:
    """Return `lsa` and `dsa` for each row of the case table."""
    return surprise_of_images(model, as_samples(cases), ctx)


def surprise_of_images(model: Classifier, samples: Samples, ctx: Context) -> pd.DataFrame:
    found = list[Tensor]()
    meter = Meter(model, [LSC(), DSC()], samples.first(ctx.device), ctx.phase(0, 0.5))
    for _ in meter.stream(samples, ctx.phase(0.5, 1)):
        scores = [cast(Tensor, cast(Buckets, marker).latest) for marker in meter.markers.values()]
        found.append(torch.stack(scores, 1))
    return pd.DataFrame(torch.cat(found).cpu().numpy(), columns=["lsa", "dsa"])


def pick(selector: Selector, pool: pd.DataFrame, count: int, ctx: Context) -> NDArray[np.int64]:
    """Return the rows of `pool` that `selector` picks, in order."""
    # By id, so that ties and random draws do not depend on the batch size that made the pool.
    by_id = np.argsort(pool["case"].to_numpy(dtype=str), kind="stable")
    scores = pool[selector.score].fillna(-np.inf).to_numpy(dtype=np.float64)[by_id]
    rng = np.random.default_rng(ctx.derive("select", selector.name))
    picked = selector.select(scores, min(count, len(pool)), rng)
    return np.sort(by_id[picked])


def scored_for(
    selectors: Iterable[Selector], model: Callable[[], Classifier], cases: CaseSet, ctx: Context
) -> pd.DataFrame:
    """Return the case table, with the surprise scores if one of `selectors` ranks by them."""
    if all(selector.score in cases.table for selector in selectors):
        return cases.table
    return cases.table.join(surprise_of(model(), cases, ctx))


def count_for(share: float, pool_size: int) -> int:
    return max(1, round(share * pool_size))
