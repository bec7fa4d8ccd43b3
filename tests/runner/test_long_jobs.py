"""Long jobs: bounded memory, an estimate first, and interruptions that lose no work."""

import numpy as np
import pytest
import torch
from helpers import Around, small_problem, warned, wrap
from killing import outcome
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import faultlens
from faultlens.core.engine.runtime import checkpoints
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.attacks.jsma import JSMA
from faultlens.core.methods.metrics.surprise import DistanceSurprise, LikelihoodSurprise
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner import execute
from faultlens.core.studies.runner.loader import CallerInputs

NETWORK, X, Y = small_problem(count=200)


class Largest(TorchDispatchMode):
    """Notes the bytes of the largest tensor made."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.size = max([self.size, *(one.nbytes for one in tree_leaves(result) if torch.is_tensor(one))])
        return result


def test_jsma_at_imagenet_size_holds_nothing_much_larger_than_its_images():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.ReLU(), nn.AvgPool2d(7), nn.Flatten(), nn.Linear(64, 1000))
    model = wrap(network, (3, 224, 224), 1000)
    x = torch.rand(2, 3, 224, 224)
    attack = JSMA(gamma=0.0002)
    with Largest() as largest:
        found = attack.perturb(model, x, model.logits(x).argmax(1), attack.own_threat, Context())
    assert (found != x).any() and largest.size <= 2 * x.nbytes


@pytest.mark.parametrize("surprise", [DistanceSurprise, LikelihoodSurprise])
def test_surprise_against_a_large_reference_never_holds_all_distances(surprise):
    rng = torch.Generator().manual_seed(0)
    known = torch.randn(60_000, 8, generator=rng)
    new = torch.randn(2000, 8, generator=rng)
    with Largest() as largest:
        scores = surprise(known, torch.arange(60_000) % 2)(new, torch.arange(2000) % 2)
    assert scores.isfinite().all() and largest.size <= 32 << 20  # all of them would be 480 MB


@pytest.mark.slow
def test_a_slow_run_says_its_time_and_memory_before_any_progress_and_quick_is_less(monkeypatch):
    monkeypatch.setattr(execute, "SLOW_SECONDS", 0)
    estimates = []
    real = execute.estimate
    monkeypatch.setattr(execute, "estimate", lambda *given: estimates.append(real(*given)) or estimates[-1])
    for preset in ("quick", "adaptive"):
        said = []
        faultlens.evaluate(
            NETWORK, (X[:4], Y[:4]), eps=0.001, preset=preset, options={"compare": 0, "clever": 0},
            on_progress=lambda *step, said=said: said.append(step),
        )  # fmt: skip
        assert said[0][0] == 0 and said[0][1].startswith("Estimate: about") and "GB of memory" in said[0][1]
        assert said[-1][0] > 0.5
    assert 0 < estimates[0]["seconds"] < estimates[1]["seconds"]


def interrupted(study, at, **flags):
    """Return the passes of an unbroken run and of resuming one that was stopped at `at`, and check their results."""
    passes = []

    def counted(x):
        passes.append(len(x))
        return x

    def stop(done, stage):
        if done > at:
            raise KeyboardInterrupt

    model = Around(NETWORK, counted)
    data = (X, Y)
    flags = {"eps": 0.1, "batch_size": 16} | flags
    expected = outcome(getattr(faultlens, study)(model, data, **flags))
    whole = sum(passes)
    with pytest.raises(KeyboardInterrupt):
        getattr(faultlens, study)(model, data, on_progress=stop, **flags)
    run = faultlens.runs()[0]
    assert run.status == "cancelled" and "clean" not in run.summary
    passes.clear()
    assert outcome(execute.resume(run, Workspace(), CallerInputs(model=model, data=data))) == expected
    return sum(passes) / whole


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "at", "flags"),
    [
        ("generate", 0.8, {}),
        ("generate", 0.8, {"method": "fgsm+pgd", "options": {"steps": 40}}),
        ("evaluate", 0.35, {"preset": "quick", "options": {"compare": 0, "curve": False}}),
        (
            "evaluate",
            0.65,
            {"limit": 12, "eps": 0.03, "batch_size": 128, "options": {"compare": 0, "curve": False, "clever": 0}},
        ),
        ("harden", 0.8, {"options": {"epochs": 8, "batch": 32}}),
        ("harden", 0.8, {"options": {"epochs": 20, "batch": 32, "attack": "fgsm-rs"}}),
        ("harden", 0.8, {"method": "certified", "eps": 0.02, "options": {"epochs": 30}}),
        ("harden", 0.8, {"method": "robot", "target": 1, "options": {"rounds": 2, "epochs": 30, "max_clean_drop": 1}}),
    ],
)
def test_resuming_does_not_repeat_finished_work(study, at, flags, monkeypatch):
    monkeypatch.setattr(checkpoints, "SHORTEST_GAP", 0)
    monkeypatch.setattr(checkpoints, "LONGEST_GAP", 0)
    assert interrupted(study, at, **flags) < 0.65


def test_a_resumed_fuzzer_finds_the_same_cases_and_stores_none_twice():
    assert interrupted("generate", 0.5, method="deephunter", options={"iterations": 1, "mutants": 4}) > 0


def test_a_partial_figure_says_so():
    run = faultlens.evaluate(NETWORK, (X, Y), eps=0.001, seconds=0.05, preset="exhaustive")
    assert (run.summary["untested"] > 0 or run.summary["cut_short"]) and warned(run, "This result is partial")


@pytest.mark.parametrize("changed", ["model", "data"])
def test_a_run_does_not_go_on_with_other_inputs(changed):
    def stop(done, stage):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        faultlens.generate(NETWORK, (X, Y), batch_size=16, on_progress=stop)
    run = faultlens.runs()[0]
    other = {"model": small_problem(seed=1)[0], "data": (X.flip(3), Y)}
    before = run.cases().images(range(len(run.cases())))
    with pytest.raises(faultlens.UserError, match=f"The {changed} has changed"):
        execute.resume(run, Workspace(), CallerInputs(**{"model": NETWORK, "data": (X, Y), changed: other[changed]}))
    assert np.array_equal(before, run.cases().images(range(len(run.cases()))))
