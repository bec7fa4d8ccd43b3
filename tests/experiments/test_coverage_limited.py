import pytest
import torch
from helpers import exactly_robust, linear_problem, samples_of, wrap

import faultlens
from faultlens.core.engine.balls import LinfBall
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.top import TKNC
from faultlens.core.reports.views.papers import GrowthView
from faultlens.core.studies.experiments.framework.coverage_limited import CoverageLimitedPGD, CoveredSet


def test_limiting_coverage_loses_no_failure_of_a_linear_model():
    network, x, y = linear_problem(classes=2)
    model = wrap(network, (1, 8, 8), 2)
    ctx = Context()
    covered = CoveredSet(Meter(model, [TKNC()], x, ctx), samples_of(x, y), ctx)
    threat = LinfBall(8 / 255)
    cases = CoverageLimitedPGD(covered=covered, steps=5).perturb(model, x, y, threat, ctx)
    robust = exactly_robust(network, x, y, threat.eps)
    assert robust.any() and not robust.all() and threat.contains(cases, x).all()
    assert torch.equal(network(cases).argmax(1) == y, robust)


@pytest.mark.slow
def test_it_breaks_as_many_images_as_pgd_and_adds_less_than_half_its_coverage():
    options = {"train_images": 500, "criteria": "kmnc,nbc", "steps": 25}
    run = faultlens.study("growth", "lenet5@mnist", "mnist-mini", limit=40, options=options)
    results = run.table("results")
    broken = results[results["measure"] == "Broken"].set_index("group")["count"]
    assert broken["Coverage-limited PGD"] >= broken["PGD"] > 30
    added = run.table("added").groupby(["source", "criterion"])["value"].last()
    assert (added["Coverage-limited PGD"] < added["PGD"] / 2).all()
    assert f"NBC +{added['PGD', 'nbc']:.1%}" in next(GrowthView.findings_from(run.tables())).text
