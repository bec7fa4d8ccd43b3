import torch
from hypothesis import given
from hypothesis import strategies as st

from faultlens.core.engine.kinds.goal import worth_keeping


@given(st.integers(1, 600), st.floats(0, 1), st.integers(0, 99))
def test_no_unfinished_image_is_dropped_and_few_finished_ones_stay(size, share, seed):
    done = torch.rand(size, generator=torch.Generator().manual_seed(seed)) < share
    kept = worth_keeping(done)
    rows = list(range(size)) if kept is None else kept.tolist()
    unfinished = set((~done).nonzero()[:, 0].tolist())
    assert unfinished <= set(rows)
    assert len(set(rows)) == len(rows) <= len(unfinished) * 1.2


def test_a_shrinking_batch_takes_few_sizes():
    kept = (worth_keeping(torch.arange(512) >= left) for left in range(512))
    assert len({len(rows) for rows in kept if rows is not None}) <= 56
