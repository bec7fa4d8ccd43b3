import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from faultlens.core.base.rates import clustered_rate, rate
from faultlens.core.results.requirements import images_to_settle
from faultlens.core.results.significance import mcnemar, paired_p_value


def test_four_fixed_and_eight_regressed():
    assert mcnemar(4, 8) == pytest.approx(0.3877, abs=5e-5) and mcnemar(0, 0) == 1


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_mcnemar_is_scipys_binomial_test(fixed, regressed):
    assert mcnemar(fixed, regressed) == pytest.approx(binomtest(fixed, fixed + regressed).pvalue, rel=1e-6, abs=1e-200)


@given(st.lists(st.integers(-70, 70), max_size=9))
def test_the_test_over_images_is_that_of_trying_every_swap(gains):
    swaps = [abs(np.dot(signs, gains)) for signs in itertools.product((1, -1), repeat=len(gains))]
    assert paired_p_value(np.array(gains, dtype=int)) == pytest.approx(np.mean(np.array(swaps) >= abs(sum(gains))))


def test_variants_that_move_together_raise_no_false_alarms():
    """Two equally good models, of which each is far better on some images."""
    rng = np.random.default_rng(0)
    gains = rng.binomial(70, rng.random((400, 40))) - rng.binomial(70, rng.random((400, 40)))
    over_images = np.mean([paired_p_value(row) < 0.05 for row in gains])
    over_variants = np.mean([mcnemar(row[row > 0].sum(), -row[row < 0].sum()) < 0.05 for row in gains])
    assert 0.02 < over_images < 0.07 and over_variants > 0.5


@pytest.mark.parametrize(
    ("count", "total", "limit"), [(46, 50, "0.9"), (17, 20, "0.9"), (10, 10, "0.8"), (0, 5, "0.1")]
)
def test_that_many_more_images_and_no_fewer_take_the_limit_out_of_the_interval(count, total, limit):
    def is_settled(images):
        value = rate(count / total * images, images)
        return not value["low"] <= float(limit) <= value["high"]

    more = images_to_settle(rate(count, total), Fraction(limit), total)
    assert is_settled(total + more) and not is_settled(total + more - 1)


def test_variants_count_as_their_images_when_more_are_asked_for():
    counts = [70, 70, 60, 10] * 10
    more = images_to_settle(clustered_rate(counts, 70), Fraction("0.7"), len(counts))
    times = (len(counts) + more) / len(counts)
    assert clustered_rate(counts * int(times - 1), 70)["low"] < 0.7 < clustered_rate(counts * int(times + 1), 70)["low"]
    assert images_to_settle(rate(9, 10), Fraction("0.9"), 10) is None
