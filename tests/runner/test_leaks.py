"""Test images that are training images stop a rule only if it fails without them."""

import numpy as np
import pytest
import torch
from helpers import exactly_robust, linear_problem, save_folder, save_image, warned
from PIL import Image

import faultlens
from faultlens.core.evaluation import leaks

NETWORK, X, Y = linear_problem(classes=2, count=60)
LEAKED = 40  # the first test images are the training images
CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
BARE = {"curve": False, "compare": 0, "clever": 0}
FOG = {"corruptions": "fog"}


def arrays(path, wrong=0, leaked=LEAKED):
    """Save a data set in which the model gets the last `wrong` test images wrong."""
    labels = torch.where(torch.arange(60) >= 60 - wrong, 1 - Y, Y).numpy()
    pixels = (X * 255).round().byte().numpy()
    np.savez(path / "data.npz", x_train=pixels[:leaked], y_train=labels[:leaked], x_test=pixels, y_test=labels)
    return path / "data.npz"


def counted(value):
    return value["count"], value["total"]


@pytest.mark.parametrize(("limit", "passed"), [(0.75, True), (0.76, False)])
def test_a_rule_must_hold_without_the_leaked_images_too(limit, passed, tmp_path):
    run = faultlens.audit(NETWORK, arrays(tmp_path, wrong=5), require=f"clean>={limit}", options=CLEAN_ONLY)
    (rule,) = run.summary["requirements"]
    assert counted(rule["value"]) == (55, 60) and counted(rule["without_leaks"]) == (15, 20)
    assert rule["met"] and rule["passed"] == passed and rule["stopped_by"] == ([] if passed else ["leaked-images"])
    assert warned(run, "40 of the 60 test images are also in the training set") and warned(run, "15 of 20 are right")


@pytest.mark.slow
def test_every_score_without_the_leaks_is_that_of_an_audit_of_the_other_images(tmp_path):
    for split, rows in (("train", slice(LEAKED)), ("test", slice(None))):
        save_folder(tmp_path / "data" / split, X[rows], torch.where(torch.arange(60) >= 55, 1 - Y, Y)[rows])
    whole = faultlens.audit(NETWORK, tmp_path / "data", eps=0.02, options=FOG).summary
    for copy in (tmp_path / "data" / "train").rglob("*.png"):
        (tmp_path / "data" / "test" / copy.parent.name / copy.name).unlink()
    others = faultlens.audit(NETWORK, tmp_path / "data", eps=0.02, options=FOG).summary
    for scores in (whole["without_leaks"], others["scores"]):
        del scores["worst_slice"]  # the ranges of brightness follow from all images
    assert others["scores"].pop("leaked")["count"] == others["scores"].pop("shortcut")["value"] == 0
    assert "without_leaks" not in others and whole["without_leaks"] == others["scores"]
    assert whole["scores"]["clean"] != others["scores"]["clean"]


def test_a_weak_site_is_not_hidden_by_its_leaked_images(tmp_path):
    """Site b has all the training images, and 10 others of which the model gets 8 wrong."""
    rows = ["file,label,split,site"]
    for number in range(60):
        label = 1 - Y[number] if number >= 52 else Y[number]
        for split in ("train", "test")[number >= LEAKED :]:
            save_image(tmp_path / f"{split}{number}.png", X[number])
            rows.append(f"{split}{number}.png,{label},{split},{'a' if LEAKED <= number < 50 else 'b'}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    run = faultlens.audit(NETWORK, tmp_path / "labels.csv", require="worst_slice>=0.5", options=CLEAN_ONLY)
    (rule,) = run.summary["requirements"]
    assert rule["met"] and counted(rule["without_leaks"]) == (2, 10) and not rule["passed"]


@pytest.mark.parametrize(
    ("call", "measure", "options"),
    [(faultlens.evaluate, "robust", BARE), (faultlens.certify, "proved", {"curve": False})],
)
def test_a_single_target_must_hold_without_them_too(call, measure, options, tmp_path):
    robust = exactly_robust(NETWORK, X, Y, 0.01)[:50]
    others = int(robust[LEAKED:].sum())
    assert robust.sum() / 60 > (others + 1) / 20
    for target, passed in ((others / 20, True), ((others + 1) / 20, False)):
        found = call(NETWORK, arrays(tmp_path, wrong=10), eps=0.01, fail_under=target, options=options).summary
        assert counted(found["without_leaks"][measure]) == (others, 20) and found["gate"]["passed"] == passed


def test_corruptions_are_gated_without_them_too(tmp_path):
    found = faultlens.corrupt(NETWORK, arrays(tmp_path, wrong=15), fail_under=0.6, options=FOG).summary
    (rule,) = found["requirements"]
    assert rule["met"] and rule["without_leaks"]["total"] == 20 * 5 and rule["stopped_by"] == ["leaked-images"]


@pytest.mark.slow
def test_no_rule_passes_if_every_test_image_is_leaked(tmp_path):
    data = arrays(tmp_path, leaked=60)
    audit = faultlens.audit(NETWORK, data, require="clean>=0", options=CLEAN_ONLY).summary
    harden = faultlens.harden(NETWORK, data, eps=0.001, target=0, options={"epochs": 1}).summary
    assert [found["requirements"][0]["stopped_by"] for found in (audit, harden)] == [["leaked-images"]] * 2


def test_leaks_do_not_stop_a_limit_on_regressions(tmp_path):
    baseline = faultlens.check(NETWORK, arrays(tmp_path))
    run = faultlens.audit(NETWORK, arrays(tmp_path), baseline=baseline, require="regressed<=0", options=CLEAN_ONLY)
    assert run.summary["gate"]["passed"] and counted(run.summary["without_leaks"]["regressed"]) == (0, 20)


@pytest.mark.slow
def test_hardening_is_measured_without_them(tmp_path):
    run = faultlens.harden(NETWORK, arrays(tmp_path, wrong=5), eps=0.001, target=0.1, options={"epochs": 1})
    assert counted(run.summary["before"]["clean"]) == (15, 20) and run.summary["gate"]["passed"]
    assert warned(run, "40 of the 60 test images are also in the training set")


@pytest.mark.slow
def test_the_images_that_trained_a_hardened_model_are_leaked_images():
    weights = faultlens.harden(NETWORK, (X, Y), eps=0.001, options={"epochs": 1}).summary["weights"]
    flags = {"weights": weights, "eps": 0.02, "fail_under": 0.1}
    whole = faultlens.evaluate(NETWORK, (X, Y), options=BARE, **flags).summary
    held_out = faultlens.evaluate(NETWORK, (X, Y), options=BARE | {"held_out": True}, **flags).summary
    assert held_out["robust"]["total"] == 12 and whole["without_leaks"]["robust"] == held_out["robust"]


def test_images_of_the_reference_are_training_images():
    reference = (X[:LEAKED], Y[:LEAKED])
    run = faultlens.audit(NETWORK, (X, Y), reference=reference, options=CLEAN_ONLY)
    assert run.summary["without_leaks"]["clean"]["total"] == 20


@pytest.mark.parametrize(("suffix", "copies"), [(".png", 1), (".bmp", LEAKED)])
def test_copies_are_found_beyond_the_training_images_that_are_decoded(suffix, copies, tmp_path, monkeypatch):
    """One copied file is found by its bytes. Images saved in another format are found once the sample shows one."""
    monkeypatch.setattr(leaks, "MAX_VALUES_DECODED", 64)
    save_folder(tmp_path / "data/train", X[:LEAKED], Y[:LEAKED])
    start = LEAKED - copies
    for path in list(save_folder(tmp_path / "data/test", X[start:], Y[start:]).rglob("*.png")):
        image = Image.open(path).copy()
        path.unlink()
        image.save(path.with_suffix(suffix))
    assert faultlens.check(NETWORK, tmp_path / "data").summary["without_leaks"]["clean"]["total"] == 20
