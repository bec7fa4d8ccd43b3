from dashboards import open_page, words
from helpers import linear_problem

import faultlens


def test_a_run_of_certify_opens_on_the_runs_page():
    network, x, y = linear_problem(count=4)
    run = faultlens.certify(network, (x, y), eps=0)
    assert "4 of 4 images are proved to stay right" in words(open_page("runs", run=run.id))
