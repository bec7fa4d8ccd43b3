"""Generate, select, harden and the tour, through the library."""

import numpy as np
import pytest
import torch
from helpers import small_problem, warned
from safetensors.torch import load_file

import faultlens
from faultlens.core.base.rates import share
from faultlens.core.inputs.models import zoo


def test_every_stored_case_fails_in_a_separately_built_model_and_is_within_budget():
    run = faultlens.generate(limit=100, eps="8/255")
    cases = run.cases()
    network = zoo.build("lenet5", (1, 28, 28), 10)
    network.load_state_dict(zoo.weights("lenet5@fashion-mnist"))
    images, seeds = (read(range(len(cases))) for read in (cases.images, cases.seeds))
    assert 20 < len(cases) == run.summary["cases"] == run.summary["broken"]["count"] - run.summary["lost_to_rounding"]
    assert network(torch.tensor(images) / 255).argmax(1).tolist() == cases.table["prediction"].tolist()
    assert network(torch.tensor(seeds) / 255).argmax(1).tolist() == cases.table["label"].tolist()
    assert (cases.table["label"] != cases.table["prediction"]).all()
    assert np.abs(images.astype(int) - seeds).max() == 8


def test_the_batch_size_changes_neither_the_cases_nor_the_picks():
    network, x, y = small_problem()
    runs = [faultlens.generate(network, (x, y), method="fgsm+pgd", eps=0.1, batch_size=size) for size in (7, 64)]
    picks = [set(faultlens.select(run, method="random", count=9).cases().table["case"]) for run in runs]
    assert len(picks[0]) == 9 and picks[0] == picks[1]


def test_select_stores_both_ends_and_marks_the_random_control(toured):
    parts = toured.parts()
    pool = parts["pool"].cases().table
    picks = parts["picks"].cases().table
    ranked = pool.sort_values("fol")["fol"].tolist()
    half = len(picks) // 2
    assert sorted(picks["fol"]) == ranked[:half] + ranked[half - len(picks) :]
    assert parts["picks"].table("pool")["picked_by_random"].sum() == len(picks)


def test_the_tour_reports_three_accuracies_and_a_random_control(toured):
    summary = toured.summary
    assert set(summary["before"]) == set(summary["after"]) == {"clean", "replayed", "fresh"}
    assert summary["before"]["replayed"]["count"] == 0 < summary["after"]["replayed"]["count"]
    assert "random" in set(toured.parts()["comparison"].table("results")["group"])
    zoo.build("lenet5", (1, 28, 28), 10).load_state_dict(load_file(summary["weights"]))


@pytest.mark.slow
def test_the_default_hardening_reaches_its_promise():
    summary = faultlens.harden().summary
    assert share(summary["before"]["fresh"]) < 0.05
    assert share(summary["after"]["fresh"]) >= 0.55
    assert share(summary["after"]["clean"]) >= 0.77


@pytest.mark.slow
def test_cases_from_test_images_leave_their_seeds_out_of_every_figure():
    cases = faultlens.generate(limit=50)
    run = faultlens.harden(cases=cases, method="retrain", options={"epochs": 1}, seconds=0.3)
    assert run.summary["after"]["fresh"]["total"] == 2000 - cases.summary["cases"]
    assert warned(run, "left out of every")


@pytest.mark.parametrize(
    ("flags", "options", "reason", "rounds"),
    [
        ({"target": 0}, {}, "target", 0),
        ({"target": 1}, {"max_clean_drop": 1}, "rounds", 2),
        ({"target": 1}, {"rate": 5, "max_clean_drop": 0}, "clean_drop", 1),
    ],
)
def test_robots_loop_says_why_it_stopped(flags, options, reason, rounds):
    network, x, y = small_problem(count=300)
    run = faultlens.harden(network, (x, y), method="robot", eps=0.2, options={"rounds": 2, **options}, **flags)
    assert (run.summary["stopped"]["reason"], run.summary["rounds"]) == (reason, rounds)
    assert run.summary["gate"]["passed"] == (reason == "target")


@pytest.mark.parametrize("options", [{"attack": "fgsm-rs"}, {"attack": "pgd"}])
def test_training_is_repeatable_and_leaves_the_callers_random_state_alone(options):
    network, x, y = small_problem(count=60)
    state = torch.get_rng_state()
    first, second = (faultlens.harden(network, (x, y), options={"epochs": 2, **options}) for _ in range(2))
    torch.testing.assert_close(
        load_file(first.summary["weights"]), load_file(second.summary["weights"]), atol=0, rtol=0
    )
    assert torch.equal(state, torch.get_rng_state())


def test_a_model_that_falls_to_chance_is_said_to():
    network, x, y = small_problem(count=200)
    assert warned(faultlens.harden(network, (x, y), options={"rate": 10, "epochs": 3}), "near chance")
