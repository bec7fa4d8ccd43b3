import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import Around, exactly_robust, linear_network, linear_problem, small_problem, warned, wrap

import faultlens
from faultlens.core.engine.balls import L0Ball, L2Ball, LinfBall, Unbounded
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.attacks.apgd import APGD, checkpoints, targeted_loss
from faultlens.core.methods.attacks.cw import CarliniWagner
from faultlens.core.methods.attacks.ddn import DDN
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.jsma import JSMA
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.attacks.secant import Secant
from faultlens.core.methods.attacks.square import Square

FEW = {
    "fgsm": {},
    "pgd": {"steps": 10},
    "jsma": {"gamma": 0.3},
    "cw": {"steps": 20, "searches": 3},
    "ddn": {"steps": 20},
    "apgd": {"steps": 10, "loss": "dlr"},
    "square": {"queries": 150},
    "secant": {"steps": 1, "cells": 40},
}


def attacked(attack, network, x, y, threat):
    return attack.perturb(wrap(network, x.shape[1:], network(x).shape[1]), x, y, threat, Context())


@pytest.mark.parametrize(
    ("attack", "classes"),
    [(FGSM(), 2), (APGD(), 2), (Square(queries=1500), 2), (APGD(loss="margin", steps=2), 10), (Secant(), 10)],
)
def test_a_budget_attack_finds_a_linear_models_optimum(attack, classes):
    network, x, y = linear_problem(classes)
    survived = network(attacked(attack, network, x, y, LinfBall(0.015))).argmax(1) == y
    assert torch.equal(survived, exactly_robust(network, x, y, 0.015)) and 5 < survived.sum() < 55


@pytest.mark.parametrize("attack", [CarliniWagner(searches=8), DDN()])
def test_a_minimal_attack_finds_the_distance_to_a_linear_boundary(attack):
    network, x, y = linear_problem(classes=2, count=20)
    x = ((x * 0.5 + 0.25) * 255).round() / 255  # away from the edges of the pixel range
    z = network(x).detach()
    exact = (z[:, 0] - z[:, 1]).abs() / (network[1].weight[0] - network[1].weight[1]).norm().item()
    found = attacked(attack, network, x, y, Unbounded())
    assert (network(found).argmax(1) != y).all()
    assert 1 <= ((found - x).flatten(1).norm(dim=1) / exact).median() < 1.05


@pytest.mark.parametrize("attack", [Square(queries=800), APGD(), Secant()])
def test_l2_attacks_break_what_lies_well_within_reach_and_nothing_beyond(attack):
    network, x, y = linear_problem(classes=2)
    z = network(x).detach()
    exact = (z[:, 0] - z[:, 1]).abs() / (network[1].weight[0] - network[1].weight[1]).norm().item()
    broken = network(attacked(attack, network, x, y, L2Ball(0.3))).argmax(1) != y
    assert broken[exact < 0.2].all() and not broken[exact > 0.3].any() and (exact < 0.2).sum() > 10


def test_jsma_raises_the_two_most_useful_values_and_stops_at_its_budget():
    network = linear_network([[0] * 6, [1, 5, 2, 4, 9, 0]], [100.0, 0])
    x = torch.tensor([0, 0, 0, 0, 1.0, 0]).view(1, 1, 2, 3)
    found = attacked(JSMA(gamma=0.5), network, x, torch.tensor([0]), L0Ball(0.5))
    assert found.flatten().tolist() == [0, 1, 0, 1, 1, 0]


def test_apgds_checkpoints_and_dlr_loss_are_the_papers():
    assert checkpoints(100) == [22, 41, 57, 70, 80, 87, 93, 99]
    logits = torch.tensor([[5.0, 3, 2, 0]])
    y = torch.tensor([0])
    rival = torch.tensor([1])
    assert targeted_loss(logits, y, rival, True).item() == pytest.approx(-2 / 4)


@pytest.mark.parametrize(("classes", "shape"), [(2, (1, 6, 10)), (3, (3, 10, 4)), (8, (1, 8, 8)), (1000, (3, 6, 6))])
@pytest.mark.parametrize("method", FEW)
def test_every_attack_runs_on_any_classes_and_shape_and_stays_in_its_bound(method, classes, shape):
    network, x, y = linear_problem(classes, shape, count=12)
    run = faultlens.generate(network, (x, y), method=method, options=FEW[method])
    table = run.cases().table
    norm, eps = run.summary["threat"].values()
    assert run.summary["broken"]["count"] > 0
    assert norm == {"jsma": "l0", "cw": "none", "ddn": "none"}.get(method, "linf")
    assert eps is None or table[norm].max() <= eps + 1e-6


@pytest.mark.parametrize("method", FEW)
def test_a_targeted_attack_skips_its_own_class_and_reports_reaching_apart(method):
    network, x, y = linear_problem(4)
    run = faultlens.generate(network, (x, y), method=method, eps=0.2, options={**FEW[method], "target": 2})
    reached = run.summary["reached"]
    broken = run.summary["broken"]
    assert 0 < reached["count"] <= broken["count"] and reached["total"] == broken["total"] == int((y != 2).sum())
    assert warned(run, "target is their true class") and run.cases().table["linf"].max() <= 0.2 + 1e-6


def test_what_cw_does_not_find_is_in_no_average():
    network, x, y = linear_problem(2)
    run = faultlens.generate(network, (x, y), method="cw", options={"searches": 1, "steps": 3, "rate": 0.02})
    assert 0 < run.summary["not_found"] == 60 - run.summary["broken"]["count"] < 60
    assert (
        run.summary["metrics"]["ald_l2"] == pytest.approx(run.cases().table["l2"].mean())
        and run.cases().table["l2"].min() > 0
    )


@pytest.mark.parametrize("method", ["pgd", "apgd", "cw", "ddn", "jsma"])
def test_a_nan_in_one_gradient_harms_no_other_image(method):
    network, x, y = small_problem(count=12)
    x = x.clamp_min(0.2)
    x[0, 0, 0, 0] = 0

    def poisoned(images):
        if images.requires_grad:
            images.register_hook(lambda gradient: gradient.masked_fill(images.detach() < 0.1, torch.nan))
        return images

    models = Around(network, poisoned), network
    runs = [faultlens.generate(model, (x, y), method=method, eps=0.04, options=FEW[method]) for model in models]
    assert warned(runs[0], "NaN") and np.isfinite(runs[0].cases().table["l2"]).all()
    assert set(runs[0].cases().table["seed"]) - {"test/0"} == set(runs[1].cases().table["seed"]) - {"test/0"}


@pytest.mark.parametrize(
    ("flags", "eps", "options"),
    [
        ({"preset": "robot"}, 0.03, {"method.steps": 10, "method.reach": 10 / 6}),
        ({"preset": "covtesting", "data": "mnist-mini"}, 0.3, {"method.steps": 20, "method.reach": 2}),
        ({"preset": "drtest-high", "data": "mnist-mini", "method": "fgsm"}, 0.4, {}),
        ({"preset": "robot", "eps": 0.2, "options": {"steps": 3}}, 0.2, {"method.steps": 3}),
    ],
)
def test_a_preset_gives_the_papers_settings_unless_overridden(flags, eps, options):
    run = faultlens.generate(limit=2, **flags)
    assert run.summary["threat"]["eps"] == eps
    assert {key: run.request.options[key] for key in options} == pytest.approx(options)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_jsma_at_imagenet_size_stays_under_two_gigabytes():
    code = """
import faultlens, torch, torchvision
faultlens.generate(torchvision.models.resnet18(), torch.rand(4, 3, 224, 224), method="jsma", options={"gamma": 6e-5})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout) < 2_000_000


@pytest.mark.slow
def test_stopping_early_misses_nothing_that_all_steps_find():
    full, early = (faultlens.generate(limit=200, eps=8 / 255, options={"early_stop": on}) for on in (False, True))
    assert 0 < full.summary["broken"]["count"] <= early.summary["broken"]["count"] < early.summary["broken"]["total"]
    assert set(full.cases().table["seed"]) <= set(early.cases().table["seed"])


def test_a_bare_failure_of_one_try_is_not_lost_to_a_later_one(monkeypatch):
    x = torch.zeros(1, 1, 2, 2)
    y = torch.zeros(1, dtype=torch.long)
    tries = iter([(0.1, True), (0.05, False)])

    def climb(*_):
        value, found = next(tries)
        return x + value, torch.tensor([found]), torch.tensor([False])

    monkeypatch.setattr(PGD, "_climb", climb)
    assert torch.equal(PGD(restarts=2).perturb(None, x, y, LinfBall(0.1), Context()), x + 0.1)
