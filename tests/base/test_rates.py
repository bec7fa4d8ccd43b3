import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from faultlens.core.base.numbers import eps_text, parse_number
from faultlens.core.base.phrases import percent
from faultlens.core.base.rates import clustered_rate, rate, share


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_scipys_wilson_interval(total, fraction):
    count = round(fraction * total)
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert (rate(count, total)["low"], rate(count, total)["high"]) == pytest.approx(tuple(expected), abs=1e-9)


def test_an_empty_total_is_not_defined_and_never_zero():
    assert rate(0, 0) == {"count": 0, "total": 0, "low": None, "high": None}
    assert share(rate(0, 0)) is None
    assert percent(rate(0, 0)) == "not defined"


def test_a_rate_reads_as_all_or_nothing_only_when_it_is():
    assert [percent(rate(count, 100_000)) for count in (0, 1, 99_999, 100_000)] == ["0%", "0.1%", "99.9%", "100%"]


@given(st.floats(0, 10) | st.integers(0, 255).map(lambda level: level / 255))
def test_a_written_budget_reads_back_exactly(eps):
    assert parse_number(eps_text(eps), "eps") == eps


def test_clusters_that_are_all_or_nothing_count_as_one_trial_each():
    clustered = clustered_rate([70] * 30 + [0] * 20, each=70)
    assert (clustered["count"], clustered["total"]) == (2100, 3500)
    assert (clustered["low"], clustered["high"]) == pytest.approx((rate(30, 50)["low"], rate(30, 50)["high"]))


@pytest.mark.parametrize(("images", "a", "b"), [(5, 3, 1), (30, 0.6, 0.2), (30, 20, 20), (300, 2, 1)])
def test_the_interval_over_clusters_covers_the_true_rate(images, a, b):
    rng = np.random.default_rng(0)
    found = [clustered_rate(rng.binomial(70, rng.beta(a, b, images)).tolist(), 70) for _ in range(600)]
    assert np.mean([one["low"] <= a / (a + b) <= one["high"] for one in found]) >= 0.93
