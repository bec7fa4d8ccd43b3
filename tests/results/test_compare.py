import shlex
import shutil

import numpy as np
import pytest
import torch
from helpers import exactly_robust, save_folder, warned
from two_models import audited, planted, reader

import faultlens
from faultlens.core.reports.text.changes import outcome_with_p
from faultlens.core.reports.text.command import repeat_command

X, Y = planted()
FAST = {"curve": False, "compare": 0, "clever": 0}
NOISE = {"corruptions": "gaussian-noise,contrast", "severities": "3,5"}


def counts(run, measure="clean"):
    return tuple(run.summary["measures"][measure][key] for key in ("fixed", "regressed", "total"))


@pytest.mark.slow
def test_a_second_model_with_known_regressions_on_the_same_files_renamed_and_reordered(cli, tmp_path):
    order = torch.arange(len(X)).flip(0)
    first = audited(0, save_folder(tmp_path / "then", X, Y))
    second = faultlens.check(reader(1), save_folder(tmp_path / "now", X[order], Y[order]))
    result = cli("compare", first.id[-6:], second.id, "--json")
    run = faultlens.open_run(result.json["run"])
    assert result.status == 0 and counts(run) == (4, 8, 100)
    assert result.json["measures"]["clean"]["p_value"] == pytest.approx(0.3877, abs=5e-5)
    regressed = run.table("changes").query("after < before")
    places = [99 - int(image[2:5]) for image in regressed["image"]]
    assert sorted(places) == list(range(8))
    assert np.array_equal(run.pictures("regressed_clean")[regressed["picture"]], (X[places] * 255).round())
    assert "could be chance" in cli("runs", "show", run.id).out
    again = cli(*shlex.split(repeat_command(run.request, faultlens.methods()))[1:], "--json").json
    assert again["measures"] == result.json["measures"]

    shutil.rmtree(tmp_path / "now")
    without = faultlens.compare(first, second)
    page = faultlens.report(without, tmp_path / "names.html").read_text()
    assert "There is no file or folder" in page and regressed["image"].iloc[0] in page


def test_a_clear_loss_is_called_worse_and_resizing_does_not_hide_that_the_images_are_the_same():
    x, y = planted(fixed=0, regressed=9)
    doubled = torch.nn.Sequential(torch.nn.AvgPool2d(2), reader(1))
    second = faultlens.check(doubled, (x, y), resize=16, interpolation="nearest")
    change = faultlens.compare(faultlens.check(reader(0), (x, y)), second).summary["measures"]["clean"]
    assert (change["regressed"], change["p_value"], change["beyond_chance"]) == (9, pytest.approx(2 / 2**9), True)


def test_robust_images_are_paired_and_the_budgets_must_agree():
    def evaluated(row, eps=0.1):
        return faultlens.evaluate(reader(row), (x, y), eps=eps, preset="quick", options=FAST)

    x, y = X[:30].clone(), Y[:30]
    x[20:25, 0, 1] = torch.where(y[20:25] == 1, 140 / 255, 115 / 255)[:, None]  # right, but only just
    before, after = (exactly_robust(reader(row), x, y, 0.1) for row in (0, 1))
    first = evaluated(0)
    assert counts(faultlens.compare(first, evaluated(1)), "robust") == ((after & ~before).sum(), 13, 30)
    with pytest.raises(faultlens.UserError, match=r"budgets differ: the first run has L∞ 0\.1, and the second.* 0\.05"):
        faultlens.compare(first, evaluated(1, 0.05))


def test_corruptions_count_variants_and_are_tested_over_images():
    def corrupted(row, data=(X[:30], Y[:30]), options=NOISE, **flags):
        return faultlens.corrupt(reader(row), data, options=options, **flags)

    first, second = corrupted(0), corrupted(1)
    before, after = (run.table("variants").set_index("image") for run in (first, second))
    run = faultlens.compare(first, second)
    change = run.summary["measures"]["corrupted"]
    assert counts(run, "corrupted") == ((after & ~before).sum().sum(), (before & ~after).sum().sum(), 120)
    assert change["after"] == second.summary["corrupted"] and change["p_value"] > 0.2
    assert counts(run, "contrast")[2] == 60
    for other, cause in (
        (corrupted(1, seed=1), "draws differ: the first run has --seed 0"),
        (corrupted(1, options=NOISE | {"severities": "3"}), "only the first run has gaussian-noise/5, contrast/5"),
    ):
        with pytest.raises(faultlens.UserError, match=cause):
            faultlens.compare(first, other)
    renamed = faultlens.compare(first, corrupted(1, (X[:30].flip(0), Y[:30].flip(0))))
    assert list(renamed.summary["measures"]) == ["clean"] and warned(renamed, "follow from the images' names")


@pytest.mark.slow
def test_replays_are_paired_by_their_cases(tmp_path):
    faultlens.export(faultlens.generate(reader(0), (X[20:30], Y[20:30]), method="fgsm", eps=0.4), tmp_path / "suite")
    first, second = (faultlens.evaluate(reader(row), suite=tmp_path / "suite") for row in (0, 1))
    run = faultlens.compare(second, first)
    assert counts(run, "replayed") == (0, 10, 10) and len(run.pictures("regressed_replayed")) == 10


@pytest.mark.slow
def test_runs_that_are_not_about_the_same_thing_are_refused_by_name_and_leave_no_run():
    first = faultlens.check(reader(0), (X, Y))
    touched, relabelled = X.clone(), Y.clone()
    touched[7, 0, 5, 5] = 1 - touched[7, 0, 5, 5]
    relabelled[30] = 1 - relabelled[30]
    others = {
        "images differ.* has 1 of its 100, such as test/7": faultlens.check(reader(1), (touched, Y)),
        "only the first run has 10 of its 100": faultlens.check(reader(1), (X[:90], Y[:90])),
        "labels differ, for 1 of the images, such as test/30": faultlens.check(reader(1), (X, relabelled)),
        "classes differ: as class 0.*'cat'": faultlens.check(reader(1), (X, Y), classes=["cat", "dog"]),
        "no record of which images were right": faultlens.generate(reader(1), (X, Y), method="fgsm", limit=2),
    }
    for cause, other in others.items():
        with pytest.raises(faultlens.UserError, match=cause):
            faultlens.compare(first, other)
    assert len(faultlens.runs()) == 1 + len(others)


def test_a_baseline_remembers_its_resizing_and_another_is_named(tmp_path):
    def resized(interpolation, **flags):
        return audited(0, (X.repeat_interleave(2, 2).repeat_interleave(2, 3), Y), resize=8, **interpolation, **flags)

    baseline = faultlens.report(resized({"interpolation": "bicubic"}), tmp_path / "baseline.json")
    assert warned(resized({}, baseline=baseline), "earlier had --resize 8 --interpolation bicubic")
    assert not warned(resized({"interpolation": "bicubic"}, baseline=baseline), "the same pixels")
    spelt_out = resized({"interpolation": "bilinear"}, crop="8x8")
    assert not warned(resized({}, crop=8, baseline=spelt_out), "the same pixels")


def test_last_is_the_newest_run_wherever_a_run_is_taken(cli):
    first, second = audited(0, (X, Y)), audited(1, (X, Y))
    assert cli("runs", "show", "last", "--json").json["run"] == second.id
    assert cli("compare", first.id, "last", "--json").json["second"]["run"] == second.id
    assert "Python object&gt;" not in faultlens.runs()[0]._repr_html_()  # each goes by the name of its class


def test_a_small_p_that_the_correction_overrules_is_explained():
    change = {"fixed": 1, "regressed": 8, "p_value": 0.039, "beyond_chance": False}
    assert outcome_with_p(change) == "Could be chance (p = 0.039, but one of several tests)"
    assert outcome_with_p(change | {"beyond_chance": True}) == "Worse (p = 0.039)"
