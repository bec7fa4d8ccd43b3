"""A gate on `fresh` rests on the whole search."""

import pytest
from helpers import exactly_robust, linear_problem

import faultlens


@pytest.mark.usefixtures("short_searches")
def test_a_target_on_fresh_gets_the_exact_figure_where_pgd_leaves_more():
    network, x, y = linear_problem(classes=10, count=400)
    data = {"x_train": x[:20], "y_train": y[:20], "x_test": x[20:], "y_test": y[20:]}
    exact = int(exactly_robust(network, x[20:], y[20:], 0.015).sum())

    def before(**flags):
        run = faultlens.harden(network, data, eps=0.015, options={"epochs": 1}, **flags)
        return run.summary["before"]["fresh"]["count"]

    assert before() > before(target=0.01) == exact
