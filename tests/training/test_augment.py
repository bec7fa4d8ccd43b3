"""`harden --method augment`."""

import math

import pytest
import torch
from helpers import linear_network, small_problem
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import faultlens
from faultlens.core.base.rates import share
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.before_and_after import paired_gain
from faultlens.core.methods.corruptions.light import Darkness
from faultlens.core.methods.corruptions.sets import BUILT_IN, ONE_OF_EACH_FAMILY
from faultlens.core.methods.training.augment import Augment
from faultlens.core.methods.training.learner import distillation_loss
from faultlens.core.reports.views.lookup import view_of

NETWORK, X, Y = small_problem(count=40)


def left_or_right():
    """Return images whose brighter half is their class, and a model that only looks at how bright the left one is."""
    y = torch.arange(240) % 2
    halves = torch.stack([0.8 - 0.6 * y, 0.2 + 0.6 * y], 1) + 0.1 * torch.rand(240, 2)
    x = (halves.repeat_interleave(4, 1)[:, None, None].expand(-1, 1, 8, 8) * 255).round() / 255
    x[:, 0, 0, 7] = torch.arange(240) / 255  # so that no test image is a training image too
    left = (torch.arange(8) < 4).expand(1, 8, 8) / 32
    return linear_network(torch.stack([left, 0 * left]), [-0.7, 0.0]), x, y


def said(run):
    return [finding.text for finding in view_of(run).findings()]


def test_it_gains_under_changes_that_it_never_saw_and_corrupt_finds_the_same(cli, tmp_path):
    network, x, y = left_or_right()
    data = {"x_train": x[40:], "y_train": y[40:], "x_test": x[:40], "y_test": y[:40]}
    options = {"corruptions": "contrast,darkness", "rate": 0.05}
    run = faultlens.harden(network, data, method="augment", options=options, target=0.8)
    result = run.summary
    unseen = [one["name"] for one in result["corruptions"] if not one["seen"]]
    assert len(unseen) == 12 and not {"contrast", "darkness"} & set(unseen)
    assert result["gain"]["unseen"]["low"] > 0 and not result["failed"]
    assert result["gain"]["unseen"]["mean"] == pytest.approx(
        share(result["after"]["unseen"]) - share(result["before"]["unseen"])
    )
    assert (result["gate"]["measure"], result["gate"]["passed"]) == ("unseen", True)
    assert result["after"]["fresh"]["total"] == result["after"]["replayed"]["total"] == 0
    assert run.is_whole() and not run.has_cases

    assert faultlens.corrupt(network, data).summary["corrupted"] == result["before"]["corrupted"]
    apart = faultlens.corrupt(network, data, options={"corruptions": unseen})
    assert apart.summary["corrupted"] == result["before"]["unseen"]
    for text in (cli("runs", "show", run.id).out, faultlens.report(run, tmp_path / "report.html").read_text()):
        assert "Under 12 corruptions that it never saw" in text and "Fresh attack" not in text


def test_training_on_all_leaves_none_unseen_and_says_so():
    options = {"corruptions": [one.name for one in BUILT_IN], "epochs": 1, "corrupted_images": 3}
    run = faultlens.harden(NETWORK, (X, Y), method="augment", target=0, options=options)
    assert any("No change is left unseen" in text for text in said(run))
    assert run.summary["after"]["unseen"]["total"] == 0 and run.summary["after"]["corrupted"]["total"] == 3 * 70
    assert run.summary["gate"]["measure"] == "corrupted"
    assert [chart.title for chart in view_of(run).charts()] == ["Before and after, by change", "Training loss"]


def test_a_change_that_is_among_the_cases_trained_on_is_not_called_unseen():
    cases = faultlens.corrupt(NETWORK, (X, Y), split="train", options={"corruptions": "fog", "severities": 5})
    run = faultlens.harden(NETWORK, (X, Y), method="augment", cases=cases, options={"epochs": 1, "corrupted_images": 1})
    seen = {one["name"] for one in run.summary["corruptions"] if one["seen"]}
    assert seen == {"fog", *(one.name for one in ONE_OF_EACH_FAMILY)}


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("augment", {"corruptions": "fogg"}, "fog"),
        ("augment", {"corruptions": []}, "at least one"),
        ("augment", {"target_on": "fresh"}, "no fresh accuracy"),
        ("adversarial", {"target_on": "unseen"}, "no unseen accuracy"),
    ],
)
def test_options_that_do_not_fit_are_refused_before_any_work(method, options, cause):
    with pytest.raises(faultlens.UserError, match=cause):
        faultlens.harden(NETWORK, (X, Y), method=method, options=options)
    assert not faultlens.runs()


def test_a_budget_is_refused(cli):
    refused = cli("harden", "--method", "augment", "--eps", "8/255")
    assert refused.status == 2 and "neither --eps nor --norm" in refused.err


def test_every_family_has_one_trained_on_and_some_unseen():
    families = [type(one).__module__ for one in ONE_OF_EACH_FAMILY]
    unseen = Augment().corruption_plan((3, 32, 32)).unseen
    assert sorted(families) == sorted({type(one).__module__ for one in unseen})


def test_the_mix_has_its_shares_of_clean_images_and_of_those_changed_once_and_twice():
    white = torch.ones(8000, 1, 1, 1)
    mixed = Augment(corruptions=(Darkness(),), clean_share=0.25).mixed(white, Context())
    factor = (0.8 + 0.6 + 0.45 + 0.3 + 0.2) / 5
    assert float((mixed == 1).float().mean()) == pytest.approx(0.25, abs=0.02) and white.min() == 1
    assert float(mixed[mixed < 1].mean()) == pytest.approx(0.4 * factor + 0.6 * factor**2, abs=0.01)


def test_the_teacher_is_followed_only_where_it_is_right():
    undecided = torch.tensor([[0.0, 0.0, -torch.inf]])
    taught = torch.tensor([[4 * math.log(3), 0.0, -torch.inf]])  # softened: 3/4, 1/4 and 0
    divergence = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    losses = [float(distillation_loss(undecided, torch.tensor([label]), taught)) for label in (0, 1)]
    assert losses == pytest.approx([(math.log(2) + 16 * divergence) / 2, math.log(2) / 2])


@pytest.mark.parametrize("images", [2, 5, 20, 40])
def test_the_interval_of_a_gain_in_whole_images_covers_the_true_gain(images):
    """Exactly, over every outcome."""
    outcomes = [(fixed, lost) for fixed in range(images + 1) for lost in range(images + 1 - fixed)]
    counts = [(fixed, lost, images - fixed - lost) for fixed, lost in outcomes]
    each = torch.tensor([1, -1, 0], dtype=torch.float64)
    gains = [paired_gain(each.repeat_interleave(torch.tensor(count))) for count in counts]
    assert all(gain["low"] <= gain["mean"] <= gain["high"] for gain in gains)
    for fixes, loses in ((0.05, 0.0), (0.95, 0.0), (0.3, 0.1), (0.05, 0.05), (0.5, 0.5)):
        chances = stats.multinomial.pmf(counts, images, [fixes, loses, 1 - fixes - loses])
        assert chances[[gain["low"] <= fixes - loses <= gain["high"] for gain in gains]].sum() > 0.93


def test_a_few_images_or_items_that_all_gain_are_no_clear_gain():
    assert paired_gain(torch.ones(3))["low"] < 0 < paired_gain(torch.ones(30))["low"] < 1
    assert paired_gain(torch.full((3,), 0.2))["low"] < 0
    assert paired_gain(torch.ones(300), torch.arange(300) % 3) == paired_gain(torch.ones(3))


@given(
    st.lists(st.integers(-5, 5), min_size=2, max_size=30).filter(
        lambda values: len(set(values)) > 1 and any(value % 5 for value in values)
    )
)
def test_the_interval_of_a_gain_is_scipys(fifths):
    differences = torch.tensor(fifths, dtype=torch.float64) / 5
    low, high = stats.ttest_1samp(differences.numpy(), 0).confidence_interval()
    gain = paired_gain(differences)
    assert (gain["low"], gain["high"]) == pytest.approx((max(low, -1), min(high, 1)))
