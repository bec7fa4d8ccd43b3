"""Each rule of the gate on its own: where it begins to hold, and the exit status that follows."""

import os
import shutil
import sys

import pytest
import torch
from helpers import Around, exactly_robust, linear_network, linear_problem, save_folder, warned

import faultlens
from faultlens.core.store.run import Run

pytestmark = pytest.mark.usefixtures("short_searches")

NETWORK, X, Y = linear_problem(classes=2, count=40)
BARE = {"curve": False, "compare": 0}
CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
WORDS = ("evaluate", "--preset", "quick", "--set", "curve=false", "--set", "compare=0", "--limit", 4)

# Class 1 if the mean pixel is above a half. The images are flat greys, 1 to 10 levels to either side of that.
BRIGHT = linear_network([[0.0] * 64, [1.0] * 64], [32.0, 0.0])
GREYS = torch.tensor([*range(118, 138)]).view(-1, 1, 1, 1).repeat(1, 1, 8, 8) / 255
SIDES = (GREYS[:, 0, 0, 0] > 0.5).long()


def evaluate(model=NETWORK, data=(X, Y), eps=0.001, options=None, **flags):
    return faultlens.evaluate(model, data, eps=eps, preset="quick", options=BARE | (options or {}), **flags)


def harden(model=NETWORK, data=(X, Y), options=None, **flags):
    return faultlens.harden(model, data, **{"eps": 0.001, **flags}, options={"epochs": 1, **(options or {})})


def verdict(run):
    return run.summary["gate"]["passed"], " ".join(run.summary["gate"]["doubts"])


def rounded(x):
    return (x * 255).round() / 255


class RoundsOnceTrained(Around):
    """Like a network that is trained for quantisation."""

    def __init__(self, network):
        super().__init__(network)
        self.register_buffer("trained", torch.tensor(0.0))

    def forward(self, x):
        if self.training:
            self.trained.fill_(1)
        return self.network(rounded(x) if self.trained and not self.training else x)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A suite of all 20 greys, each pushed 20 levels to the other side."""
    folder = tmp_path_factory.mktemp("exported")
    run = faultlens.generate(BRIGHT, (GREYS, SIDES), method="fgsm", eps=20 / 255, workspace=folder / "workspace")
    faultlens.export(run, folder / "suite")
    return folder / "suite"


def bright_above(level):
    return linear_network([[0.0] * 64, [1.0] * 64], [64 * level / 255, 0.0])


def test_the_gate_is_on_robust_accuracy_and_passes_at_exactly_the_target():
    robust = int(exactly_robust(NETWORK, X, Y, 0.03).sum())
    assert 5 < robust < 35
    for target, passed in ((robust / 40, True), ((robust + 0.01) / 40, False)):
        gate = evaluate(eps=0.03, fail_under=target).summary["gate"]
        assert gate == {"measure": "robust", "target": target, "passed": passed, "doubts": []}


def test_an_accuracy_of_zero_meets_only_a_target_of_zero():
    assert verdict(evaluate(eps=1, fail_under=0.01)) == (False, "")
    assert verdict(evaluate(BRIGHT, (GREYS[:2], 1 - SIDES[:2]), fail_under=0)) == (True, "")


def test_without_a_target_there_is_no_gate(exported):
    for run in (evaluate(data=X), faultlens.evaluate(BRIGHT, suite=exported), harden()):
        assert "gate" not in run.summary


@pytest.mark.slow
def test_a_model_without_gradients_passes_neither_gate():
    data = (GREYS, SIDES)
    hardened = harden(RoundsOnceTrained(BRIGHT), data, target=0)
    for run in (evaluate(Around(BRIGHT, rounded), data, eps=0, fail_under=0), hardened):
        assert not verdict(run)[0] and run.summary["requirements"][0]["stopped_by"] == ["no-gradients"]
    assert warned(hardened, "no usable gradients")


def test_a_search_that_ended_on_no_image_meets_not_even_a_target_of_zero():
    run = evaluate(data=(X[:1], Y[:1]), seconds=1e-6, fail_under=0)
    assert not verdict(run)[0] and "No image was searched to the end." in verdict(run)[1]


def test_hardening_is_gated_on_the_accuracy_that_was_asked_for():
    """Nothing is broken in so small a budget, so there is no case to replay."""
    data = (GREYS, SIDES)
    fresh, replayed = (harden(BRIGHT, data, {"target_on": on}, eps=1e-6, target=0) for on in ("fresh", "replayed"))
    assert verdict(fresh) == (True, "") and not verdict(replayed)[0]
    assert replayed.summary["requirements"][0]["not_measured"] == "There was no image to measure it on."
    assert [run.summary["gate"]["measure"] for run in (fresh, replayed)] == ["fresh", "replayed"]


@pytest.mark.slow
def test_training_images_pass_a_gate_only_when_they_were_meant(tmp_path):
    save_folder(tmp_path / "data/train", X, Y)
    passed, doubts = verdict(evaluate(data=tmp_path / "data", fail_under=0))
    assert not passed and "training images only" in doubts
    assert verdict(evaluate(data=tmp_path / "data", split="train", fail_under=0)) == (True, "")
    assert verdict(harden(data=tmp_path / "data", target=0)) == (True, "")


def test_hardening_counts_the_unreadable_among_the_test_images_alone(tmp_path):
    for split, rows in (("train", slice(30)), ("test", slice(30, 40))):
        next(save_folder(tmp_path / "data" / split, X[rows], Y[rows]).rglob("*.png")).write_bytes(b"")
    passed, doubts = verdict(harden(data=tmp_path / "data", split="train", target=0))
    assert not passed and "1 of the 10 images were skipped, and a gate allows 2%." in doubts


def test_a_gate_looks_for_wrong_wiring_even_in_a_model_that_is_mostly_right(tmp_path):
    """The model misses only the 12 dim images of these 200, and with another normalisation it misses none."""
    levels = torch.tensor([0] * 100 + [60] * 12 + [200] * 88)
    data = (levels.view(-1, 1, 1, 1).repeat(1, 1, 8, 8) / 255, (levels > 0).long())
    passed, doubts = verdict(evaluate(bright_above(150), data, fail_under=0.5))
    assert not passed and "With such a mismatch" in doubts
    run = faultlens.generate(bright_above(30), data, method="fgsm", eps=1)
    faultlens.export(run, tmp_path / "suite")
    passed, doubts = verdict(faultlens.evaluate(bright_above(150), suite=tmp_path / "suite", fail_under=0))
    assert not passed and "With such a mismatch" in doubts


def test_a_replay_counts_the_fixed_cases_and_names_the_rest(exported):
    """The dark greys became 138 to 147, so a threshold of 140.5 fixes three of them, and none of the bright."""
    run = faultlens.evaluate(bright_above(140.5), suite=exported)
    table = run.table("replay")
    assert (run.summary["replayed"]["count"], run.summary["replayed"]["total"]) == (3, 20)
    assert table["fixed"].sum() == 3 and (table["label"][table["fixed"]] == 0).all()
    assert run.summary["still_failing"] == table["file"][~table["fixed"]].tolist()
    assert table["prediction_name"].tolist() == table["prediction"].astype(str).tolist()
    assert table["label_name"].tolist() == table["label"].astype(str).tolist()


@pytest.mark.parametrize(("threshold", "doubted"), [(135.5, False), (136.5, True)])
def test_a_replay_is_doubted_if_under_three_fifths_of_the_unchanged_images_are_right(threshold, doubted, exported):
    """These thresholds get 12 and 11 of the 20 greys right."""
    run = faultlens.evaluate(bright_above(threshold), suite=exported, fail_under=0)
    assert verdict(run)[0] != doubted and warned(run, "unchanged images, where") == doubted


def test_a_model_that_answers_nan_fixes_no_case_and_passes_no_gate(exported):
    def nan_on_some_greys(x):
        return x.masked_fill(((x - 0.5).abs() < 0.04) | (x > 0.57), torch.nan)  # every seed, and levels 146 and 147

    run = faultlens.evaluate(Around(BRIGHT, nan_on_some_greys), suite=exported, fail_under=0)
    assert (run.table("replay")["prediction_name"] == "NaN").sum() == 2 and run.summary["replayed"]["count"] == 0
    assert not verdict(run)[0] and warned(run, "only 0 of 20")


def test_a_model_for_colour_is_checked_on_the_unchanged_images_of_a_grey_suite(exported):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 1, bias=False), BRIGHT)
    torch.nn.init.constant_(network[0].weight, 1 / 3)
    assert verdict(faultlens.evaluate(network, suite=exported, fail_under=0)) == (True, "")


@pytest.mark.parametrize("lost", [slice(None), slice(1)])
def test_a_suite_that_lacks_any_of_its_unchanged_images_passes_no_gate(lost, exported, tmp_path):
    suite = shutil.copytree(exported, tmp_path / "suite")
    for seed in sorted(suite.glob("seeds/*"))[lost]:
        seed.unlink()
    run = faultlens.evaluate(BRIGHT, suite=suite, fail_under=0)
    assert not verdict(run)[0] and "preprocessing could not be checked" in verdict(run)[1]
    assert faultlens.evaluate(BRIGHT, suite=suite, fail_under=0, accept="suite-seeds").summary["gate"]["passed"]
    audit = faultlens.audit(BRIGHT, (GREYS, SIDES), suite=suite, require="replayed>=0, clean>=1", options=CLEAN_ONLY)
    assert [one["passed"] for one in audit.summary["requirements"]] == [False, True]


def test_a_suite_of_clean_mistakes_passes_a_gate_only_beside_images_that_show_the_wiring(tmp_path):
    """A model that has everything the wrong way round fixes every one of them."""
    faultlens.export(faultlens.audit(bright_above(130.5), (GREYS, SIDES), options=CLEAN_ONLY), tmp_path / "suite")
    inverted = Around(bright_above(130.5), after=torch.neg)
    alone = faultlens.evaluate(inverted, suite=tmp_path / "suite", fail_under=1).summary
    assert alone["replayed"]["count"] == 3 and alone["requirements"][0]["stopped_by"] == ["suite-seeds"]
    for model, passed in ((inverted, False), (BRIGHT, True)):
        run = faultlens.audit(
            model, (GREYS, SIDES), suite=tmp_path / "suite", require="replayed>=1", options=CLEAN_ONLY
        )
        assert run.summary["scores"]["replayed"]["count"] == 3 and verdict(run)[0] == passed


def test_one_case_left_out_of_a_replay_fails_the_gate_also_if_the_suite_has_no_count(exported, tmp_path):
    suite = shutil.copytree(exported, tmp_path / "suite", ignore=shutil.ignore_patterns("suite.json"))
    run = faultlens.evaluate(BRIGHT, suite=suite, limit=19, fail_under=0)
    assert verdict(run) == (False, "Only 19 of the suite's 20 cases were replayed.") and warned(run, "Only 19")


def test_only_the_command_that_computed_a_failed_gate_exits_with_one(cli):
    failed = cli(*WORDS, "--fail-under", 1, "--json")
    assert failed.status == 1 and not failed.json["gate"]["passed"]
    assert cli("runs", "show", failed.json["run"]).status == 0
    assert cli("runs", "resume", failed.json["run"]).status == 1


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [(KeyboardInterrupt, 130, "Interrupted"), (ZeroDivisionError, 3, "a fault in faultlens"), (SystemExit, 2, "ended")],
)
def test_work_that_breaks_off_is_never_taken_for_a_verdict(error, status, cause, cli, monkeypatch):
    def break_off(run):
        raise error

    monkeypatch.setattr(Run, "cancel_requested", property(break_off))  # which the work keeps asking
    done = cli(*WORDS, "--fail-under", 0, "--json")
    assert done.status == status and cause in done.json["error"] and ("Traceback" in done.err) == (status == 3)


def test_a_cancelled_run_exits_with_130_and_showing_it_with_zero(cli, monkeypatch):
    monkeypatch.setattr(Run, "cancel_requested", True)
    done = cli(*WORDS, "--fail-under", 0, "--json")
    assert (done.status, done.json["status"]) == (130, "cancelled")
    assert cli("runs", "show", done.json["run"]).status == 0


def test_a_failed_gate_exits_with_one_although_nobody_reads_the_output(cli, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert cli(*WORDS, "--fail-under", 1).status == 1
