import time

import pytest
import torch
from helpers import Around, exactly_robust, linear_problem, samples_of, wrap

from faultlens.core.engine.balls import LinfBall
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.generators import Attack
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.attacks.pgd import PGD


def attack_that(perturb):
    class Custom(Attack):
        name = "custom"

        def perturb(self, model, x, y, threat, ctx):
            return perturb(model, x, y, ctx)

    return Custom()


def judge(attack, eps, ctx=None, labels=None, keep=None, classes=2):
    network, x, y = linear_problem(classes)
    samples = samples_of(x, y if labels is None else labels(y))
    return driver.generate(wrap(network, x.shape[1:], classes), attack, samples, LinfBall(eps), ctx or Context(), keep)


@pytest.mark.parametrize("scale", [1, 5000])
def test_pgd_finds_the_exact_robust_accuracy_of_a_linear_model(scale):
    network, x, y = linear_problem(classes=2)
    model = wrap(Around(network, after=lambda z: z * scale), x.shape[1:], 2)
    outcome = driver.generate(model, PGD(early_stop=True), samples_of(x, y), LinfBall(0.03), Context())
    assert torch.equal(outcome.survivors, exactly_robust(network, x, y, 0.03))
    assert 10 < outcome.survived["count"] < 50


def test_a_generator_that_leaves_the_budget_gains_nothing():
    assert judge(attack_that(lambda model, x, y, ctx: 1 - x), 0.0).success["count"] == 0


def test_nan_candidates_are_untested_and_not_robust():
    ctx = Context()
    outcome = judge(attack_that(lambda model, x, y, ctx: x * torch.nan), 0.1, ctx)
    assert (outcome.untested, outcome.survived["count"]) == (60, 0)
    assert "NaN" in ctx.journal.warnings[0]


def test_images_that_were_wrong_already_count_against_accuracy_but_not_as_broken():
    outcome = judge(PGD(), 1.0, labels=lambda y: torch.cat([1 - y[:2], y[2:]]))
    assert (outcome.success["count"], outcome.success["total"], outcome.survived["total"]) == (58, 58, 60)


def test_seeds_that_time_cut_off_are_untested_and_not_robust():
    outcome = judge(attack_that(lambda model, x, y, ctx: time.sleep(0.3) or x), 0.1, Context(batch_size=10).within(0.7))
    assert outcome.untested >= 30
    assert outcome.untested + outcome.survived["count"] == 60


def test_a_budget_under_one_grey_level_breaks_images_although_none_can_be_stored():
    stored = []
    outcome = judge(PGD(), 0.99 / 255, keep=driver.FailureSink(stored.append), classes=10)
    assert outcome.success["count"] == outcome.lost_to_rounding > 0
    assert stored == []


def test_one_nan_pixel_leaves_a_candidate_untested():
    spoil = attack_that(lambda model, x, y, ctx: x.flatten(1).index_fill(1, torch.tensor(5), torch.nan).view_as(x))
    assert judge(spoil, 0.1).untested == 60


def test_nothing_is_rounded_unless_it_is_to_be_stored():
    outcome = judge(PGD(steps=5), 0.99 / 255, classes=10)
    assert outcome.success["count"] > 0 and outcome.lost_to_rounding == 0
