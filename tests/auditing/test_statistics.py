"""The statistics of an audit, against answers that are known some other way."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from faultlens.core.auditing.calibration import calibrate
from faultlens.core.auditing.groupings import Grouping, by_columns
from faultlens.core.auditing.sampling import sample_places
from faultlens.core.auditing.slices import find_slices, worse_than_the_rest
from faultlens.core.base.errors import UserError
from faultlens.core.engine.runtime.context import Context
from faultlens.core.reports.views.audit_records import SliceKind
from faultlens.core.shipping.significance import holm


def grouping(name, codes, kind=SliceKind.COLUMN):
    codes = np.asarray(codes, dtype=np.int64)
    return Grouping(kind, name, codes, [f"{name} {code}" for code in range(codes.max() + 1)])


def sliced(cells, named=None):
    (found,) = by_columns(pd.DataFrame({"c": cells}), np.zeros(len(cells), dtype=np.int64), named)
    return found, dict(zip(found.names, np.bincount(found.codes).tolist(), strict=True))


@given(st.lists(st.integers(0, 60), min_size=4, max_size=4).filter(lambda cells: cells[0] + cells[1]))
def test_a_slice_has_the_p_value_of_fishers_exact_test(cells):
    wrong_in, right_in, wrong_out, right_out = cells
    right = np.repeat([False, True, False, True], cells)
    expected = fisher_exact([[wrong_in, right_in], [wrong_out, right_out]], alternative="greater").pvalue
    assert worse_than_the_rest(wrong_in, wrong_in + right_in, right) == pytest.approx(expected)


def test_holm_on_a_worked_example():
    # In order: 4 × 0.005, 3 × 0.01, 2 × 0.03, and 0.04, which may not fall below the one before it.
    assert holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_with_errors_placed_at_random_at_most_5_percent_of_audits_name_a_weak_slice():
    rng = np.random.default_rng(0)
    groupings = [grouping(f"g{size}", rng.integers(size, size=1000)) for size in (2, 4, 5, 10, 12, 20)]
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


def test_many_numbers_or_dates_are_put_in_ranges():
    numbers = [str(number) for number in range(-500, 2500)]
    found, sizes = sliced([*numbers, "", "#DIV/0!"])
    assert sizes == {
        "c -500 to 99": 600, "c 100 to 699": 600, "c 700 to 1299": 600, "c 1300 to 1899": 600, "c 1900 to 2499": 600,
        "c not given or not readable": 2,
    }  # fmt: skip
    assert "3,002 values" in found.note
    dates = [str(np.datetime64("2025-01-01") + day) for day in range(99, -1, -1)]
    assert next(iter(sliced(dates)[1].items())) == ("c 2025-01-01 to 2025-01-20", 20)
    assert next(iter(sliced([f"{number},5" for number in range(100)])[1])) == "c 0,5 to 19,5"


def test_a_few_numbers_are_names_and_rare_texts_share_a_slice():
    assert len(sliced([str(number % 30) for number in range(600)])[1]) == 30
    found, sizes = sliced(["a"] * 9 + [""] * 5 + ["b", "c", "c"])
    assert sizes == {"c not given": 5, "c = a": 9, "c: rarer values": 3}
    assert "2 rarest of the 4 values" in found.note
    found, sizes = sliced(["Köln"] * 5 + ["KÖLN", "Ko\u0308ln"] + ["Oslo"] * 5)
    assert sizes == {"c = Köln": 7, "c = Oslo": 5}
    assert "count as one" in found.note
    assert len(sliced([f"v{number % 3000}" for number in range(15_000)])[1]) == 201


def test_a_column_of_thousands_of_names_is_refused_if_asked_for_and_else_named_as_unused():
    serials = [f"S{number}" for number in range(3000)]
    assert "gives no slices" in sliced(serials)[0].note
    with pytest.raises(UserError, match="none of its 3,000 values"):
        sliced(serials, named=["c"])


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
        return {digests[place] for place in sample_places(digests, count, Context(seed=seed)).tolist()}

    assert len(chosen(digests, count)) == min(count, 40)
    assert chosen(digests, count) == chosen(sorted(digests), count) <= chosen(digests, count + 1)
    assert chosen(digests, 20) != chosen(digests, 20, seed=1)


def test_the_split_and_one_stray_value_need_no_remark():
    columns = pd.DataFrame({"Set": ["Test"] * 12, "Notes": [""] * 11 + ["blurry"]})
    (found,) = by_columns(columns, np.arange(12) % 2, None)
    assert (found.source, found.note) == ("Notes", "")
