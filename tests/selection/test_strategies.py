import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.methods.selection.strategies import BothEnds, DeepGini, Sections


def picks(selector, scores, count):
    return sorted(selector.select(np.array(scores, dtype=float), count, np.random.default_rng(0)).tolist())


@pytest.mark.parametrize("kind", [cls for cls in registry.classes() if issubclass(cls, Selector)])
@given(st.lists(st.sampled_from([0.0, 1.0, 2.5, 1e9]), min_size=1, max_size=30), st.integers(0, 40))
def test_every_strategy_picks_as_many_distinct_cases_as_asked(kind, scores, count):
    count = min(count, len(scores))
    chosen = picks(kind(), scores, count)
    assert len(set(chosen)) == len(chosen) == count
    assert set(chosen) <= set(range(len(scores)))


def test_both_ends_gives_the_odd_one_to_the_high_end():
    assert picks(BothEnds(), [5, 1, 9, 3, 7, 2], 3) == [1, 2, 4]


def test_ties_break_by_index():
    assert picks(BothEnds(), [1] * 6, 4) == picks(DeepGini(), [1] * 6, 4) == [0, 1, 2, 3]


def test_sections_are_of_equal_width_not_equal_count():
    scores = [0.0] * 96 + [30, 60, 90, 100]
    assert sorted(int(min(scores[row], 99) // 25) for row in picks(Sections(), scores, 4)) == [0, 1, 2, 3]
