"""On CUDA, with only the embedded data and the engine's packages."""

import os

import pytest
import torch
from helpers import clean_count, save_folder, small_problem

import faultlens
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.generators import Generator
from faultlens.core.engine.runtime.context import Context

DEVICE = os.environ.get("FAULTLENS_DEVICE", "cuda")  # `benchmarks/gpu.py --rehearse` gives cpu
IS_ABSENT = DEVICE != "cpu" and not torch.cuda.is_available()
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(IS_ABSENT, reason="there is no CUDA device")]
FEW = {"steps": 10, "queries": 100, "iterations": 2, "searches": 2, "cells": 50, "features": "lenet4", "mutants": 4}


@pytest.mark.parametrize("kind", [kind for kind in registry.classes() if issubclass(kind, Generator)])
def test_cases_found_on_cuda_fail_on_the_cpu(kind):
    options = {name: value for name, value in FEW.items() if name in kind.__dataclass_fields__}
    run = faultlens.generate(method=kind.name, limit=100, device=DEVICE, options=options)
    cases = run.cases()
    found = cases.images(range(len(cases))), cases.table["label"]
    assert (run.env["device"] == "CPU") == (DEVICE == "cpu") and len(cases) > 0
    assert faultlens.check("lenet5@fashion-mnist", found, device="cpu").summary["clean"]["count"] == 0


def test_evaluation_and_coverage_agree_with_the_cpu():
    options = {"compare": 2, "clever": 1, "curve": False}
    cpu, cuda = (
        faultlens.evaluate("lenet5-pgd", limit=50, preset="quick", device=d, options=options) for d in ("cpu", DEVICE)
    )
    assert cuda.summary["robust"]["count"] == pytest.approx(cpu.summary["robust"]["count"], abs=1)
    cpu, cuda = (faultlens.coverage(data="mnist-mini", limit=200, device=device) for device in ("cpu", DEVICE))
    assert cuda.summary["coverage"] == pytest.approx(cpu.summary["coverage"], rel=0.03, abs=0.005)


@pytest.mark.parametrize("method", ["adversarial", "retrain", "robot"])
def test_hardening_on_cuda_helps(method):
    options = {"epochs": 1} | ({"rounds": 1} if method == "robot" else {})
    summary = faultlens.harden(method=method, limit=200, device=DEVICE, options=options).summary
    assert summary["after"]["replayed"]["count"] > summary["before"]["replayed"]["count"]


def test_the_default_search_breaks_as_many_images_as_one_in_32_bits():
    x = torch.nn.functional.interpolate(torch.rand(24, 3, 4, 4), 32, mode="bilinear")
    flags = {"eps": 1 / 255, "device": DEVICE}
    exact, default = (
        faultlens.generate("resnet20@cifar10", x, options={"early_stop": True, "mixed": on}, **flags).summary["broken"]
        for on in (False, None)
    )
    assert default["count"] >= exact["count"] > 0


def test_a_seed_gives_the_same_noise_for_an_image_on_both_and_repeats_on_the_device():
    shape = (32, 3, 32, 32)
    here, there = (Context(device=torch.device(name)) for name in ("cpu", DEVICE))
    ids = [str(number) for number in range(32)]
    assert torch.equal(*(ctx.for_images(ids).noise(torch.rand, shape).cpu() for ctx in (here, there)))
    torch.testing.assert_close(*(ctx.for_images(ids).noise(torch.randn, shape).cpu() for ctx in (here, there)))
    assert torch.equal(there.noise(torch.randn, shape), there.noise(torch.randn, shape))


def test_files_that_are_read_ahead_give_the_same_answers(tmp_path):
    network, x, y = small_problem()
    folder = save_folder(tmp_path / "images", x, y)
    assert clean_count(faultlens.check(network, folder, batch_size=8, device=DEVICE)) == (len(x), len(x))
