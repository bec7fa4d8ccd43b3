"""On CUDA, with only the embedded data and the engine's packages."""

import pytest
import torch

import faultlens
from faultlens.core.engine.methods import registry
from faultlens.core.engine.methods.kinds import Generator

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]
FEW = {"steps": 10, "queries": 100, "iterations": 2, "searches": 2, "cells": 50, "features": "lenet4", "mutants": 4}


@pytest.mark.parametrize("kind", [kind for kind in registry.classes() if issubclass(kind, Generator)])
def test_cases_found_on_cuda_fail_on_the_cpu(kind):
    options = {name: value for name, value in FEW.items() if name in kind.__dataclass_fields__}
    run = faultlens.generate(method=kind.name, limit=100, device="cuda", options=options)
    cases = run.cases()
    found = cases.images(range(len(cases))), cases.table["label"]
    assert run.env["device"] != "CPU" and len(cases) > 0
    assert faultlens.check("lenet5@fashion-mnist", found, device="cpu").summary["clean"]["count"] == 0


def test_evaluation_and_coverage_agree_with_the_cpu():
    options = {"compare": 2, "clever": 1, "curve": False}
    cpu, cuda = (
        faultlens.evaluate("lenet5-pgd", limit=50, preset="quick", device=d, options=options) for d in ("cpu", "cuda")
    )
    assert cuda.summary["robust"]["count"] == pytest.approx(cpu.summary["robust"]["count"], abs=1)
    cpu, cuda = (faultlens.coverage(data="mnist-mini", limit=200, device=device) for device in ("cpu", "cuda"))
    assert cuda.summary["coverage"] == pytest.approx(cpu.summary["coverage"], rel=0.03, abs=0.005)


@pytest.mark.parametrize("method", ["adversarial", "retrain", "robot"])
def test_hardening_on_cuda_helps(method):
    options = {"epochs": 1} | ({"rounds": 1} if method == "robot" else {})
    summary = faultlens.harden(method=method, limit=200, device="cuda", options=options).summary
    assert summary["after"]["replayed"]["count"] > summary["before"]["replayed"]["count"]
