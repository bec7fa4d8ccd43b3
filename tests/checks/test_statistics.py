"""The statistics of an audit, against answers that are known some other way."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from faultlens.core.checks.calibration import calibrate
from faultlens.core.checks.groupings import Grouping
from faultlens.core.checks.sampling import in_order_of_lots
from faultlens.core.checks.slice_tests import find_slices, weighted_holm, worse_than_the_rest
from faultlens.core.engine.runtime.context import Context
from faultlens.core.results.audit import SliceKind
from faultlens.core.results.significance import holm


def grouping(name, codes, kind=SliceKind.COLUMN):
    codes = np.asarray(codes, dtype=np.int64)
    return Grouping(kind, name, codes, [f"{name} {code}" for code in range(codes.max() + 1)])


@given(st.lists(st.integers(0, 60), min_size=4, max_size=4).filter(lambda cells: cells[0] + cells[1]))
def test_a_slice_has_the_p_value_of_fishers_exact_test(cells):
    wrong_in, right_in, wrong_out, right_out = cells
    right = np.repeat([False, True, False, True], cells)
    expected = fisher_exact([[wrong_in, right_in], [wrong_out, right_out]], alternative="greater").pvalue
    assert worse_than_the_rest(wrong_in, wrong_in + right_in, right) == pytest.approx(expected)


def test_holm_on_a_worked_example():
    # In order: 4 × 0.005, 3 × 0.01, 2 × 0.03, and 0.04, which may not fall below the one before it.
    assert holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_weighted_holm_on_a_worked_example():
    # By p over weight: 0.02 × 1 / 0.5, then 0.012 × 0.5 / 0.25, which may not fall below it, then 0.3.
    adjusted = weighted_holm(np.array([0.012, 0.3, 0.02]), np.array([0.25, 0.25, 0.5]))
    assert adjusted == pytest.approx([0.04, 0.3, 0.04])
    p_values = np.array([0.01, 0.04, 0.03, 0.005])
    assert weighted_holm(p_values, np.ones(4)) == pytest.approx(holm(p_values))


def test_a_weak_camera_is_not_drowned_out_by_the_other_slices():
    rows = np.arange(400)
    right = (rows >= 14) & ((rows < 32) | (rows % 5 > 0))
    camera = grouping("camera", np.where(rows < 32, 3, rows % 3))
    others = [grouping(f"q{size}", rows % size, SliceKind.QUALITY) for size in (7, 9, 11, 13)]
    (weak,) = find_slices([camera, *others], right).weak
    alone = fisher_exact([[14, 18], [73, 295]], alternative="greater").pvalue
    assert (weak["name"], weak["p_value"]) == ("camera 3", pytest.approx(alone * 2 * 4))


@pytest.mark.slow
def test_with_errors_placed_at_random_at_most_5_percent_of_audits_name_a_weak_slice():
    rng = np.random.default_rng(0)
    groupings = [grouping(f"g{size}", rng.integers(size, size=1000)) for size in (2, 4, 12)]
    groupings += [grouping(f"q{size}", rng.integers(size, size=1000), SliceKind.QUALITY) for size in (5, 10, 20)]
    found = [find_slices(groupings, rng.random(1000) > 0.15) for _ in range(200)]
    assert sum(bool(slices.weak) for slices in found) <= 10
    assert sum(slices.table["p_value"].min() < 0.05 for slices in found) > 100  # as it would be without the correction


def test_a_slice_that_only_shares_anothers_mistakes_is_explained_by_it():
    rng = np.random.default_rng(0)
    camera = rng.integers(4, size=2000)
    site = rng.integers(4, size=2000)
    sharp = np.where(rng.random(2000) < 0.1, rng.integers(2, size=2000), camera == 3)
    right = rng.random(2000) > 0.05 + 0.3 * (camera == 3) + 0.25 * (site == 1)
    groupings = [grouping("sharp", sharp, SliceKind.QUALITY), grouping("camera", camera), grouping("site", site)]
    weak = {one["name"]: one["explained_by"] for one in find_slices(groupings, right).weak}
    assert weak == {"camera 3": None, "site 1": None, "sharp 1": "camera 3"}


def test_the_worst_slice_is_no_cluster_and_is_small_only_if_it_is_weak():
    right = np.arange(400) >= 20
    cluster = grouping("cluster", ~right, SliceKind.CLUSTER)
    halves = grouping("half", np.arange(400) % 2)
    unlucky = grouping("unlucky", np.isin(np.arange(400), [0, 100, 101, 102, 103]))
    doomed = grouping("doomed", np.arange(400) < 5)
    assert find_slices([cluster, halves, unlucky], right).worst["clean"]["total"] == 200
    assert find_slices([cluster, halves, doomed], right).worst["name"] == "doomed 1"


def test_the_calibration_error_is_over_15_bins_of_equal_count():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.3, 1, 1500)
    right = rng.random(1500) < confidence**3
    bins, found = calibrate(pd.DataFrame({"confidence": confidence, "clean": right}), seed=0)
    gaps = [abs(right[rows].mean() - confidence[rows].mean()) for rows in np.split(np.argsort(confidence), 15)]
    assert bins["total"].tolist() == [100] * 15
    assert found["error"] == pytest.approx(np.mean(gaps))
    assert found["error"] > found["by_chance"]


def test_a_calibrated_model_is_not_blamed_for_the_order_or_the_fewness_of_its_images():
    sorted_by_class = pd.DataFrame({"confidence": 0.7, "clean": np.arange(100) < 70})
    assert calibrate(sorted_by_class, seed=0)[1]["error"] == pytest.approx(0)
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.3, 1, 100)
    tables = [pd.DataFrame({"confidence": confidence, "clean": rng.random(100) < confidence}) for _ in range(60)]
    found = [calibrate(table, seed=0)[1] for table in tables]
    assert np.mean([one["error"] for one in found]) > 0.1
    assert sum(one["error"] > one["by_chance"] for one in found) <= 6


@given(st.permutations([f"{number:016x}" for number in range(40)]), st.integers(0, 45))
def test_a_sample_follows_from_the_seed_and_the_images_content(digests, count):
    def chosen(digests, count, seed=0):
        return {digests[place] for place in in_order_of_lots(digests, None, Context(seed=seed))[:count].tolist()}

    assert len(chosen(digests, count)) == min(count, 40)
    assert chosen(digests, count) == chosen(sorted(digests), count) <= chosen(digests, count + 1)
    assert chosen(digests, 20) != chosen(digests, 20, seed=1)
