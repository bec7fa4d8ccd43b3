"""Every registered method keeps its work on the device, and never waits for it once per image. No GPU is needed."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from bounded_networks import dense_network
from cued import Reader, planted
from far_device import DEVICE, far_device
from helpers import samples_of, save_folder, small_problem, wrap
from tiny_studies import TINY

import faultlens
from faultlens.core.base.errors import UserError
from faultlens.core.engine.backends import Backend
from faultlens.core.engine.balls import LinfBall, budget_ball
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime.context import Context
from faultlens.core.inputs.data.load import load_data
from faultlens.core.inputs.data.pictures import Files
from faultlens.core.methods.attacks.apgd import APGD
from faultlens.core.methods.attacks.ddn import DDN
from faultlens.core.methods.attacks.jsma import JSMA
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.fuzzers import fuzzer
from faultlens.core.methods.proofs.prover import prove
from faultlens.core.store.workspace import Workspace

NETWORK, X, Y = small_problem(count=600)
FEW = {"steps": 3, "queries": 12, "iterations": 1, "searches": 1, "mutants": 3, "cells": 4, "epochs": 1, "rounds": 1}
FEW |= {"features": "lenet1@mnist", "similarity": 0}


def named(*kinds):
    return [kind for kind in registry.classes() if kind.kind in kinds]


def few(kind):
    return {name: value for name, value in FEW.items() if name in kind.__dataclass_fields__}


def data(count):
    return {"x_train": X[300:][:count], "y_train": Y[300:][:count], "x_test": X[:count], "y_test": Y[:count]}


def far(study, count, eps=0.1, **flags):
    """Return a run on the stand-in for a GPU, and its traffic."""
    with far_device() as traffic:
        run = getattr(faultlens, study)(NETWORK, data(count), eps=eps, batch_size=16384, **flags)
    assert run.env["device"] == "Far" and not run.summary.get("failed_parts")
    assert traffic.heavy_on_device > 0 and not traffic.heavy_on_cpu
    return run, traffic


def assert_no_wait_per_image(study, **flags):
    (_, small), (run, large) = far(study, 40, **flags), far(study, 300, **flags)
    assert large.waits.total() - small.waits.total() < (300 - 40) / 2, (small.waits, large.waits)
    return run


def test_the_stand_in_refuses_what_a_gpu_would_and_counts_its_waits():
    with far_device() as traffic:
        x = torch.ones(3, device=DEVICE)
        for mistake in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x > 0], x.numpy):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()
        assert [float(value) for value in x * torch.tensor(2.0)] == [2, 2, 2] and traffic.waits.total() == 3
        torch.ones(3, 3) @ torch.ones(3, 3)
        assert traffic.heavy_on_cpu == {"mm": 1}


@pytest.mark.parametrize("kind", named("attack", "fuzzer"))
def test_attacks_and_fuzzers(kind, monkeypatch):
    monkeypatch.setattr(fuzzer, "_MAX_ON_A_CPU", 10**6)  # for the same draws on both
    flags = {"method": kind.name, "options": few(kind), "eps": 0.1 if kind.takes_budget else None}
    run = assert_no_wait_per_image("generate", **flags)
    here = faultlens.generate(NETWORK, data(300), batch_size=16384, device="cpu", **flags)
    assert run.summary["broken"]["count"] == pytest.approx(here.summary["broken"]["count"], abs=2)


@pytest.mark.parametrize(
    ("attack", "steps"),
    [(PGD(steps=16, early_stop=True), 16), (APGD(steps=15), 16), (JSMA(gamma=0.5), 16), (DDN(steps=16), 16)],
)
def test_a_search_waits_once_in_several_steps_and_finds_the_same(attack, steps):
    here = attack.perturb(wrap(NETWORK, X.shape[1:], 3), X[:60], Y[:60], LinfBall(0.02), Context())
    with far_device() as traffic:
        model = wrap(clone(NETWORK), X.shape[1:], 3).to(DEVICE)
        x, y = X[:60].to(DEVICE), Y[:60].to(DEVICE)
        traffic.waits.clear()
        there = attack.perturb(model, x, y, LinfBall(0.02), Context(device=DEVICE))
        assert traffic.waits.total() <= steps / Backend.steps_between_waits, traffic.waits
        torch.testing.assert_close(there.cpu(), here)


def test_batches_and_random_numbers_reach_the_device_without_a_wait():
    shape = (64, 3, 32, 32)
    ids = [str(number) for number in range(64)]
    with far_device() as traffic:
        ctx = Context(device=DEVICE)
        first, again = (ctx.noise(torch.randn, shape) for _ in range(2))
        assert traffic.sent == 0  # the device drew them itself
        of_images = ctx.for_images(ids).noise(torch.randn, shape)
        batches = list(samples_of(X, Y).batches(100, DEVICE))
        assert not traffic.waits
        assert torch.equal(first, again) and float(first.std()) == pytest.approx(1, abs=0.01)
        assert torch.equal(of_images.cpu(), Context().for_images(ids).noise(torch.randn, shape))
        assert torch.equal(torch.cat([batch.x for batch in batches]).cpu(), X)


def test_files_are_decoded_while_the_model_works_on_the_batch_before(tmp_path, monkeypatch):
    samples = load_data(str(save_folder(tmp_path / "images", X[:9], Y[:9])), Workspace(), DataRequirements(), None).test
    expected = samples.load(torch.arange(9), torch.device("cpu"))
    reads = threading.Semaphore(0)
    read = Files.read
    monkeypatch.setattr(Files, "read", lambda files, rows: (read(files, rows), reads.release())[0])
    with far_device():
        batches = samples.batches(4, DEVICE)
        first = next(batches)
        assert reads.acquire(timeout=10) and reads.acquire(timeout=10) and not reads.acquire(blocking=False)
        assert torch.equal(torch.cat([batch.x for batch in (first, *batches)]).cpu(), expected.x)

        broken = samples.batches(4, DEVICE)
        (samples.source.root / samples.source.names[-1]).write_bytes(b"")
        with pytest.raises(UserError, match="Cannot decode"):
            list(broken)


@pytest.mark.parametrize("kind", named("criterion"))
def test_criteria(kind):
    run = assert_no_wait_per_image("coverage", options={"criteria": kind.name})
    here = faultlens.coverage(NETWORK, data(300), device="cpu", options={"criteria": kind.name})
    assert run.summary["coverage"] == pytest.approx(here.summary["coverage"], rel=0.03)


@pytest.mark.parametrize("kind", named("selector"))
def test_selectors(kind):
    pool = faultlens.generate(NETWORK, data(40), eps=0.1, method="fgsm", device="cpu")
    with far_device() as traffic:
        run = faultlens.select(pool, model=NETWORK, data=data(40), method=kind.name, count=3, device="auto")
    assert run.summary["selected"] == 3 and not traffic.heavy_on_cpu


@pytest.mark.slow
def test_a_shortcut_is_found_and_repaired():
    model = torch.nn.Sequential(Reader("stamp anywhere"), torch.nn.Linear(3, 3))
    model[1].weight.data, model[1].bias.data = torch.eye(3), torch.zeros(3)
    flags = {"data": planted("stamp anywhere", 60), "reference": planted("stamp anywhere", 60, seed=1)}
    with far_device():
        audit = faultlens.audit(model, **flags, options={"checks": "shortcuts"})
        run = faultlens.harden(model, **flags, method="repair", cases=audit, options={"rounds": 1, "epochs": 1})
    assert run.env["device"] == "Far" and run.summary["repair"][0]["before"]["count"] < 5


@pytest.mark.slow
def test_new_images_are_monitored_and_adapted_to():
    network = torch.nn.Sequential(torch.nn.BatchNorm2d(X.shape[1]), NETWORK).eval()
    flags = {"reference": data(100), "batch_size": 16384}
    with far_device() as traffic:
        run = faultlens.monitor(network, X[100:300] / 2, **flags)
        assert traffic.waits.total() < 200 and run.env["device"] == "Far"
        adapted = faultlens.harden(network, X[100:300] / 2, method="adapt", cases=run, **flags)
    here = faultlens.monitor(network, X[100:300] / 2, device="cpu", **flags)
    assert run.summary["scores"] == here.summary["scores"] and adapted.summary["adapt"]["refitted_layers"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in named("trainer") if not (kind.takes_audit or kind.takes_new_images)])
def test_trainers(kind):
    options = few(kind) | {"epochs": 1, "batch": 512}
    if kind.name != "standard":
        assert_no_wait_per_image("harden", method=kind.name, options=options, eps=0.1 if kind.takes_budget else None)
        return
    for model in ("lenet1", "cyclegan"):
        with far_device() as traffic:
            faultlens.train(model, data(20), options=options)
        assert traffic.heavy_on_device > 0 and not traffic.heavy_on_cpu


@pytest.mark.slow
def test_corruptions():
    run = assert_no_wait_per_image("corrupt", options={"severities": 4})
    here = faultlens.corrupt(NETWORK, data(300), device="cpu", options={"severities": 4})
    assert run.summary["by_corruption"] == here.summary["by_corruption"]


@pytest.mark.slow
def test_proofs():
    network = dense_network((4, 7, 7, 3), 0)
    x = X[:6, :, :2, :2]
    model = wrap(network, (1, 2, 2), 3)
    problem = (samples_of(x, network(x).argmax(1)), budget_ball("linf", 0.25))
    here = prove(model, *problem, Context(), "branching")
    with far_device() as traffic:
        assert torch.equal(prove(model.to(DEVICE), *problem, Context(device=DEVICE), "branching"), here)
    assert traffic.heavy_on_device > 0 and not traffic.heavy_on_cpu


@pytest.mark.slow
def test_check_and_evaluate():
    assert_no_wait_per_image("check")
    assert_no_wait_per_image("evaluate", options={"compare": 0, "clever": 2})


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TINY, "correlation", "tour"])
def test_studies(name):
    options = TINY[name][0] if name in TINY else {"seeds": 3, "clever": 1} if name == "correlation" else {}
    with far_device() as traffic:
        flags = {"seconds": 0.2} if name == "tour" else {}
        run = faultlens.study(name, NETWORK, data(30), eps=0.1, batch_size=16384, options=options, **flags)
    assert all("made no case" in cause for cause in run.summary.get("failed_parts", {}).values())
    assert traffic.heavy_on_device > 0 and not traffic.heavy_on_cpu


def test_the_batch_size_fits_the_free_memory(monkeypatch):
    each = cost.bytes_per_image(wrap(NETWORK, X.shape[1:], 3), X)
    for free, fitting in ((10**12, 512), (100 * each, 32), (0, 1)):
        monkeypatch.setattr(Backend, "free_memory", lambda backend, free=free: free)
        assert faultlens.check(NETWORK, (X, Y)).env["batch_size"] == fitting


@pytest.mark.slow
def test_the_gpu_tests_and_benchmarks_need_no_dashboard_package():
    code = """
import sys
sys.modules.update(dict.fromkeys(["streamlit", "plotly", "starlette", "platformdirs", "ray"]))
sys.path.append("benchmarks")
import faultlens, speed
assert speed.resnet(4).x.shape[1:] == (3, 32, 32) and faultlens.generate(limit=4).summary["cases"]
"""
    embedded_only = {name: value for name, value in os.environ.items() if name != "FAULTLENS_TEST_DATA"}
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=embedded_only, check=True)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_files_conversion_moves_to_the_device(tmp_path):
    pytest.importorskip("onnx2pytorch")
    torch.onnx.export(NETWORK, (X[:1],), tmp_path / "m.onnx", dynamo=False)
    here = faultlens.generate(tmp_path / "m.onnx", (X, Y), method="fgsm").summary["broken"]
    with far_device() as traffic:
        assert faultlens.generate(tmp_path / "m.onnx", (X, Y), method="fgsm").summary["broken"] == here
    assert traffic.heavy_on_device > 0


def test_audit():
    checks = [kind.name for kind in named("check") if kind.name != "copies"]  # which compares thumbnails on the CPU
    options = {"checks": checks, "corrupted_images": 2, "attacked_images": 2, "corruptions": "fog"}
    assert_no_wait_per_image("audit", options=options)
