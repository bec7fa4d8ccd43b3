"""The tests for drift, the outlier score, the guess and APFD, against answers that are known otherwise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.neighbors import NearestNeighbors

from faultlens.core.checks.new_images.guess import Guesser
from faultlens.core.checks.new_images.reference import _log_distances
from faultlens.core.checks.new_images.two_samples import LOOKS, compare, corrected
from faultlens.core.engine import Context
from faultlens.core.evaluation.ranking import spread_picks
from faultlens.core.methods.selection.strategies import BothEnds, DeepGini, Random
from faultlens.core.store import labelling
from faultlens.core.studies.experiments.prioritisation import apfd, places_by


def table(rng, count, shares=(0.5, 0.3, 0.2), per_group=1, **shifts):
    numbers = {name: rng.normal(shifts.get(name, 0), 1, count) for name in ("outlier_score", "distance", *LOOKS)}
    found = pd.DataFrame(numbers).assign(margin=rng.exponential(4, count), group=np.arange(count))
    found["prediction"] = rng.choice(len(shares), count, p=shares)
    found["confidence"] = 1 / (1 + np.exp(-found["margin"]))
    found["label"] = found["prediction"].where(rng.random(count) < found["confidence"], -2)
    return found.assign(outlier=found["outlier_score"] > 2.33).loc[found.index.repeat(per_group)].reset_index(drop=True)


def drifted(known, new, classes="abc", guarded=()):
    return {one["name"]: one for one in corrected(compare(known, new, classes, guarded)) if one["drifted"]}


@pytest.mark.parametrize("settings", [{}, {"per_group": 4}, {"shares": (0.97, 0.02, 0.01)}], ids=str)
def test_halves_of_one_set_raise_an_alarm_at_most_one_time_in_twenty(settings):
    rng = np.random.default_rng(0)
    alarms = sum(
        bool(drifted(table(rng, 100, **settings), table(rng, 60, **settings), guarded=[1])) for _ in range(120)
    )
    assert stats.binomtest(alarms, 120, 0.05, alternative="greater").pvalue > 0.05


def test_a_shift_is_named_with_its_side_and_the_size_of_the_closed_form():
    rng = np.random.default_rng(0)
    found = drifted(table(rng, 4000), table(rng, 4000, brightness=-1, sharpness=0.2))
    assert {name: one["words"] for name, one in found.items()} == {
        "brightness": "darker",
        "sharpness": "slightly sharper or grainier",
    }
    assert found["brightness"]["effect"] == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.03)


def test_images_that_are_more_familiar_than_the_reference_are_no_drift():
    rng = np.random.default_rng(0)
    assert not drifted(table(rng, 500), table(rng, 500, outlier_score=-1))


def test_a_rare_class_that_vanishes_is_found_by_fishers_test():
    rng = np.random.default_rng(0)
    known, new = table(rng, 1000, (0.95, 0.05)), table(rng, 200, (1, 0))
    rare = int(known["prediction"].sum())
    assert (
        compare(known, new, ("ok", "defect"), [1])[0]["p_value"]
        == stats.fisher_exact([[1000 - rare, 200], [rare, 0]])[1]
    )
    assert "nothing is called defect any more" in drifted(known, new, ("ok", "defect"))["predictions"]["words"]


def test_the_distance_is_that_to_the_fifth_nearest_neighbour():
    known, asked = np.split(np.random.default_rng(0).normal(size=(700, 6)).astype(np.float32), [100])
    expected = NearestNeighbors(n_neighbors=5).fit(known).kneighbors(asked)[0][:, -1]
    assert np.exp(_log_distances({"last": asked}, {"last": known})["to last"].to_numpy()) == pytest.approx(
        expected, abs=2e-3
    )


@given(st.integers(0, 1000), st.floats(0, 20), st.integers(20, 300))
def test_a_guess_is_a_range_that_falls_as_the_images_get_stranger(seed, strangeness, count):
    rng = np.random.default_rng(seed)
    guesser = Guesser.of(table(rng, count))
    new = table(rng, count)
    near, far = guesser.guess(new), guesser.guess(new.assign(distance=new["distance"] + strangeness))
    assert 0 <= far["low"] <= far["value"] <= far["high"] <= 1
    assert far["value"] <= near["value"] + 1e-9


def test_an_image_of_no_class_is_wrong_and_an_unsure_one_widens_the_interval():
    labels = pd.DataFrame(
        {"review": ["relabelled"] * 8 + ["invalid", "unsure"], "label": [0] * 7 + [1, 0, 0], "prediction": 0}
    )
    found = labelling.accuracy_of(labels)
    low, high = (stats.binomtest(count, 10).proportion_ci(method="wilson") for count in (7, 8))
    assert found == {"count": 7, "total": 10, "low": pytest.approx(low.low), "high": pytest.approx(high.high)}


def test_apfd_follows_its_formula():
    assert apfd(np.array([False, True, False, True, False]), np.arange(1.0, 6)) == pytest.approx(0.5)
    assert apfd(np.array([True, True, False, False, False]), np.arange(1.0, 6)) == pytest.approx(1 - 3 / 10 + 1 / 10)


def test_a_ranking_strategy_orders_the_images_by_its_score():
    pool = pd.DataFrame({"case": list("abcd"), "deepgini": [0.2, 0.9, 0.1, 0.5]})
    assert places_by(DeepGini(), pool, Context()).tolist() == [3, 1, 4, 2]


@given(
    st.lists(st.integers(0, 11), min_size=1, max_size=80),
    st.floats(0, 1),
    st.sampled_from([DeepGini(), BothEnds(), Random()]),
)
def test_picks_are_as_many_as_asked_and_no_kind_crowds_out_the_others(kinds, share, selector):
    pool = pd.DataFrame({"case": list(map(str, range(len(kinds)))), "kind": kinds, "deepgini": kinds, "fol": kinds})
    count = round(share * len(pool))
    picks = spread_picks(selector, pool, count, Context())
    assert len(set(picks)) == len(picks) == count
    for kind, taken in pool["kind"].iloc[picks].value_counts().items():
        assert taken <= np.ceil(count * max(0.2, 2 * kinds.count(kind) / len(kinds)) + 1e-9)
