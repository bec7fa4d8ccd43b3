"""Hardened weights remember their preprocessing, and which test images they have seen."""

import pytest
import torch
from helpers import warned

import faultlens
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data.named import read_named
from faultlens.core.inputs.models import zoo

QUICK = {"preset": "quick", "eps": 0.01, "options": {"compare": 0, "curve": False}}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    test = read_named("mnist-mini", tmp_path_factory.mktemp("data"), DataRequirements()).test
    return test.load(torch.arange(0, 1000, 10), torch.device("cpu"))[:2]


@pytest.mark.slow
def test_downloaded_weights_bring_their_normalisation_and_name_their_training_images(digits):
    hardened = faultlens.harden("lenet1@mnist", digits, mean="0.1", std="0.9", options={"epochs": 1, "rate": 1e-5})
    flags = {"model": "lenet1", "weights": hardened.summary["weights"], "data": digits}
    run = faultlens.evaluate(**flags, **QUICK)
    assert run.env["model"]["preprocessing"]["std"] == [0.9] and warned(run, "80 of the 100 test images are also in")
    assert faultlens.check(**flags, std="0.5").summary["preprocessing"]["std"] == [0.5]
    held_out = faultlens.evaluate(hardened, digits, **QUICK | {"options": QUICK["options"] | {"held_out": True}})
    assert list(held_out.table("images")["image"]) == list(hardened.table("images")["image"])
    assert not warned(held_out, "in the training set")


@pytest.mark.slow
def test_the_seeds_of_test_cases_count_as_trained_on():
    cases = faultlens.generate("lenet1", "mnist-mini", limit=10, method="fgsm")
    hardened = faultlens.harden(cases=cases, method="retrain", limit=40, seconds=0.1)
    assert warned(faultlens.check(hardened), f"{cases.summary['cases']} of the 1,000 test images are also in")


@pytest.mark.slow
def test_a_suite_notices_a_model_without_its_normalisation(digits, tmp_path):
    network = zoo.build("lenet1", (1, 28, 28), 10)
    network.load_state_dict(zoo.weights("lenet1@mnist"))
    network.conv1.weight.data /= 255  # it now takes pixels from 0 to 255
    faultlens.export(faultlens.generate(network, digits, std="1/255", eps=0.3), suite := tmp_path / "suite")
    assert faultlens.evaluate(network, suite=suite, std="1/255").summary["warnings"] == []
    forgotten = faultlens.evaluate(network, suite=suite)
    assert warned(forgotten, "--std 1/255") and warned(forgotten, "fixes cases by chance")
