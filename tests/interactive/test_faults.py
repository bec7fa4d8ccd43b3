import numpy as np
import pandas as pd

from faultlens.core.service.interactive.faults import grouped


def test_five_thousand_failures_make_about_twenty_groups_largest_first():
    rng = np.random.default_rng(0)
    pairs = np.concatenate([np.zeros(800, int), rng.zipf(1.3, 4200) % 90 + 1])
    features = rng.normal(size=(5000, 8)).astype(np.float32)
    features[:400] += 30  # the first pair is really two faults
    found = grouped(pd.DataFrame({"label": pairs // 10, "prediction": pairs % 10}), features.__getitem__)["group"]
    sizes = found.value_counts().sort_index()
    assert 15 <= len(sizes) <= 24 and sizes[:-5].is_monotonic_decreasing and sizes[-5:].is_monotonic_decreasing
    assert (pd.Series(pairs).groupby(found).nunique() > 1).tolist() == [False] * (len(sizes) - 5) + [True] * 5
    assert found[:400].nunique() == found[400:800].nunique() == 1 and found[0] != found[400]


def test_the_model_sees_only_a_sample_of_a_group_that_needs_no_clustering():
    asked = []
    pairs = np.arange(100_000) % 20
    table = pd.DataFrame({"label": pairs, "prediction": 0})
    found = grouped(table, lambda rows: asked.extend(rows) or np.ones((len(rows), 2), np.float32))
    assert found.groupby(pairs)["group"].nunique().eq(1).all() and found["group"].nunique() == 20
    assert len(asked) == 20 * 200 and sorted(asked) == np.flatnonzero(np.isfinite(found["oddness"])).tolist()


def test_in_a_large_run_the_rarer_pairs_stay_whole_and_go_with_those_that_look_alike():
    pairs = np.arange(60_000) % 60
    looks = np.eye(5, dtype=np.float32)[pairs % 5]
    asked = []
    found = grouped(pd.DataFrame({"label": pairs, "prediction": 0}), lambda rows: asked.extend(rows) or looks[rows])
    rarer = found["group"] >= 15
    assert found.groupby(pairs)["group"].nunique().eq(1).all() and len(asked) < 10_000
    assert pd.Series(pairs % 5)[rarer].groupby(found["group"]).nunique().tolist() == [1] * 5
