"""Patches, against slicing and the closed form for a linear model."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Around, linear_problem, small_problem, warned, wrap
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import faultlens
from faultlens.core.base.errors import UserError
from faultlens.core.engine.kinds.goal import Goal
from faultlens.core.engine.patches import AnyPatch, cut, paste
from faultlens.core.engine.runtime import checkpoints
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.attacks.patch import optimise_patch
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner import execute
from faultlens.core.studies.runner.loader import CallerInputs

NETWORK, X, Y = small_problem(count=80)
ONE_FOR_ALL = {"universal": True, "steps": 12, "side": 3}


def best_gains(network, x, y, side):
    """Return the margin [N, H', W'] that the best patch at each place gives a linear network of two classes."""
    weight = network[1].weight.detach().view(2, *x.shape[1:])
    towards = weight[1 - y] - weight[y]
    gain = (towards * ((towards > 0).float() - x)).sum(1)
    margin = (network(x).detach() * (1 - 2 * F.one_hot(y, 2))).sum(1)
    return margin[:, None, None] + F.avg_pool2d(gain, side, 1) * side**2


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.floats(-20, 20), st.floats(-20, 20))
def test_whatever_is_proposed_one_square_of_8_bit_pixels_changes(side, top, left):
    rng = torch.Generator().manual_seed(0)
    x, content = torch.rand(1, 3, 5, 9, generator=rng), torch.randn(1, 3, side, side, generator=rng)
    threat = AnyPatch(side, (3, 5, 9))
    fair = threat.enforce(torch.cat([torch.tensor([[top, left]]), content.flatten(1)], 1), x)
    row, column = fair[0, :2].long().tolist()
    expected = x.clone()
    expected[..., row : row + side, column : column + side] = (content.clamp(0, 1) * 255).round() / 255
    assert torch.equal(threat.render(fair, x), expected) and threat.contains(fair, x).all()
    assert torch.equal(paste(x, cut(expected, fair[:, :2], side), fair[:, :2]), expected)


def test_on_a_linear_model_it_breaks_exactly_what_can_be():
    network, x, y = linear_problem(classes=2)
    run = faultlens.generate(network, (x, y), method="patch", options={"places": 49, "steps": 6})
    breakable = best_gains(network, x, y, 2).amax((1, 2)) > 0
    assert 0 < run.summary["broken"]["count"] == run.summary["cases"] == breakable.sum() < len(x)
    assert run.summary["threat"]["words"] == "any square of 2×2 pixels (6.25% of the image)"
    cases = run.cases()
    for row, case in cases.table.iterrows():
        changed = cases.images([row]) != cases.seeds([row])
        changed[..., case["patch_top"] :, case["patch_left"] :][..., :2, :2] = False
        assert not changed.any() and f"row {case['patch_top']}, column {case['patch_left']}" in case["chain"]


def test_the_content_for_a_given_place_is_the_best_there():
    network, x, y = linear_problem(classes=2)
    places = torch.tensor([1, 4]).expand(len(x), 2)
    content = optimise_patch(wrap(network, x.shape[1:], 2), x, y, Goal(y), places, 3, Context())
    assert torch.equal(network(paste(x, content, places)).argmax(1) != y, best_gains(network, x, y, 3)[:, 1, 4] > 0)


@pytest.mark.parametrize("options", [{"side": 4}, ONE_FOR_ALL | {"side": 5}])
def test_it_reaches_its_target(options):
    network, x, y = linear_problem(shape=(1, 6, 6))
    for target in (0, 2):
        run = faultlens.generate(network, (x, y), method="patch", options=options | {"target": target, "steps": 30})
        assert (run.cases().table["prediction"] == target).sum() == run.summary["reached"]["count"]
        assert run.summary["reached"]["count"] > 0.6 * run.summary["reached"]["total"]
        assert warned(run, "no longer show their class")


@pytest.mark.parametrize(
    ("data", "flags", "learnt", "scored"),
    [
        ((X, Y), {}, (40, "test", 40), 40),
        ((X, Y), {"limit": 50}, (40, "test", 10), 40),
        ((X, Y), {"limit": 10}, (70, "test", 0), 10),
        ((X, Y), {"split": "train"}, (32, "train", 32), 32),
        ({"x_train": X[:50], "y_train": Y[:50], "x_test": X[45:], "y_test": Y[45:]}, {}, (45, "train", 0), 35),
    ],
)
def test_one_for_all_is_scored_only_on_images_that_it_never_saw(data, flags, learnt, scored):
    run = faultlens.generate(NETWORK, data, method="patch", options=ONE_FOR_ALL | {"steps": 1}, **flags)
    assert tuple(run.summary["learnt_on"].values()) == learnt
    assert run.summary["clean"]["total"] == run.summary["broken"]["total"] == len(run.table("images")) == scored
    assert not set(run.table("learning_images")["image"]) & set(run.table("images")["image"])


def test_one_for_all_is_kept_exported_and_on_every_case(tmp_path):
    run = faultlens.generate(NETWORK, (X, Y), method="patch", options=ONE_FOR_ALL)
    faultlens.export(run, tmp_path / "suite")
    patch = np.asarray(Image.open(tmp_path / "suite" / "patch.png"))
    assert np.array_equal(patch, Image.open(run.summary["patch"])) and len(run.cases()) > 5
    for row, case in run.cases().table.iterrows():
        assert np.array_equal(run.cases().images([row])[0, 0, case["patch_top"] :, case["patch_left"] :][:3, :3], patch)
    assert faultlens.evaluate(NETWORK, suite=tmp_path / "suite").summary["replayed"]["count"] == 0
    report = faultlens.report(run, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "learnt on 40 other test images" in report and "Save the patch" in report and "<td>eps</td>" not in report


def test_a_time_budget_cuts_the_learning_short_and_leaves_time_to_score():
    run = faultlens.generate(NETWORK, (X, Y), method="patch", options=ONE_FOR_ALL | {"steps": 10**6}, seconds=0.5)
    assert warned(run, "of the patch's 1,000,000 steps") and run.patch()
    assert run.summary["untested"] == 0 or warned(run, "partial")


def test_a_run_that_stops_while_learning_or_loses_its_patch_ends_the_same(monkeypatch):
    def stop(done, stage):
        if done > 0.4:
            assert stage.startswith("Learning")
            raise KeyboardInterrupt

    def resume(run):
        execute.resume(run, Workspace(), CallerInputs(model=NETWORK, data=(X, Y)))

    monkeypatch.setattr(checkpoints.Checkpoint, "_is_due", lambda *_: True)
    with pytest.raises(KeyboardInterrupt):
        faultlens.generate(NETWORK, (X, Y), method="patch", options=ONE_FOR_ALL, on_progress=stop)
    (run,) = faultlens.runs()
    resume(run)
    whole = faultlens.generate(NETWORK, (X, Y), method="patch", options=ONE_FOR_ALL)
    assert run.patch() == whole.patch() and run.cases().table.equals(whole.cases().table)
    (run.folder / "patch.png").write_bytes(whole.patch()[:-20])
    with pytest.raises(UserError, match="runs resume"):
        run.patch()
    resume(run)
    assert Image.open(io.BytesIO(run.patch())).size == (3, 3) and run.patch() == whole.patch()


@pytest.mark.parametrize(
    ("network", "count", "flags", "cause"),
    [
        (NETWORK, 9, {"options": {"side": 9}}, "9×9 pixels is larger than the images"),
        (NETWORK, 9, {"options": {"area": 0.001}}, "less than one pixel"),
        (NETWORK, 9, {"options": {"area": 0.1, "side": 2}}, "not both"),
        (NETWORK, 9, {"options": {"learn_on": 5}}, "Set universal too"),
        (NETWORK, 9, {"eps": "8/255"}, "neither --eps nor --norm"),
        (NETWORK, 1, {"options": ONE_FOR_ALL}, "no different image left"),
        (Around(NETWORK, torch.Tensor.detach), 9, {}, "gives no usable ones"),
    ],
)
def test_bad_input_is_refused_before_any_work(network, count, flags, cause):
    with pytest.raises(UserError, match=cause):
        faultlens.generate(network, (X[:count], Y[:count]), method="patch", **flags)
    assert not faultlens.runs()


def test_robots_loop_can_make_its_cases_this_way():
    options = {"generator": "patch", "generator.universal": True, "generator.steps": 3, "rounds": 1, "epochs": 1}
    assert faultlens.harden(NETWORK, (X, Y), method="robot", options=options).summary["trained_on_cases"]
