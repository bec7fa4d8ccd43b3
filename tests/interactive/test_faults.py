import numpy as np
import pandas as pd

from faultlens.core.interactive.faults import grouped


def test_five_thousand_failures_make_about_twenty_groups_largest_first():
    rng = np.random.default_rng(0)
    pairs = np.concatenate([np.zeros(800, int), rng.zipf(1.3, 4200) % 90 + 1])
    features = rng.normal(size=(5000, 8)).astype(np.float32)
    features[:400] += 30  # the first pair is really two faults
    found = grouped(pd.DataFrame({"label": pairs // 10, "prediction": pairs % 10}), features)["group"]
    sizes = found.value_counts().sort_index()
    assert 15 <= len(sizes) <= 24 and sizes[:-5].is_monotonic_decreasing and sizes[-5:].is_monotonic_decreasing
    assert (pd.Series(pairs).groupby(found).nunique() > 1).tolist() == [False] * (len(sizes) - 5) + [True] * 5
    assert found[:400].nunique() == found[400:800].nunique() == 1 and found[0] != found[400]
