"""`audit` from its input to its files, on faults that were planted."""

import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Around, exactly_robust, linear_problem, save_folder, save_listed, save_model_file, warned
from planted import CLASSES, NOISY, WRONG_LABELS, planted

import faultlens
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.reports.views.lookup import findings_of, view_of
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace

CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
FEW = {"corrupted_images": 12, "attacked_images": 12, "corruptions": "rotation,occlusion"}
WRONG_FILES = {f"{number:03d}.png" for number in WRONG_LABELS}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    network, truth = planted(folder)
    workspace = tmp_path_factory.mktemp("audited")
    run = faultlens.audit(network, folder, classes=CLASSES, eps=0.2, options=FEW, workspace=workspace)
    return SimpleNamespace(folder=folder, network=network, truth=truth, run=run)


@pytest.fixture
def run(shop, home):
    """A copy, for a test that gives verdicts."""
    shutil.copytree(shop.run.folder, home / "runs" / shop.run.id)
    return Workspace(home).find(shop.run.id)


@pytest.mark.slow
def test_it_names_each_planted_fault_and_nothing_else_from_those_columns(shop):
    summary = shop.run.summary
    (weak,) = [one for one in summary["weak_slices"] if one["kind"] == "column"]
    images = shop.run.table("images")
    of_camera = images.loc[images["Camera"] == NOISY, "clean"]
    assert weak["name"] == summary["worst"]["worst_slice"] == f"Camera = {NOISY}"
    assert (weak["clean"]["count"], weak["clean"]["total"]) == (of_camera.sum(), 45)
    assert summary["scores"]["worst_slice"] == weak["clean"]
    assert set(shop.run.table("slices")["source"]) >= {"Site", "Taken", "class", "brightness", "sharpness", "features"}
    assert set(shop.run.table("suspects")["image"].head(6)) == WRONG_FILES
    assert summary["suspects"] == 6
    findings = [finding.text for finding in findings_of(shop.run)]
    assert len(findings) <= 5
    assert NOISY in findings[0]
    assert "label of 6 images" in findings[1]


def test_the_images_table_has_the_models_answers_and_the_label_files_columns(shop):
    checked = faultlens.check(shop.network, shop.folder, classes=CLASSES).table("images")
    images = shop.run.table("images")
    pd.testing.assert_frame_equal(checked, images.drop(columns="robust"))
    written = pd.read_csv(shop.folder / "labels.csv", dtype=str)
    assert images["Site"].tolist() == written["Site"].tolist()
    assert images["confidence (label file)"].tolist() == written["confidence"].tolist()
    assert images["robust"].notna().sum() == 12 == shop.run.summary["sampled"]["robust"]


@pytest.mark.slow
def test_its_scores_are_those_of_the_model_and_of_the_other_commands():
    network, x, y = linear_problem(count=40)
    y[:5] = (y[:5] + 1) % 3
    changes = {"corruptions": "fog,shot-noise"}
    run = faultlens.audit(network, (x, y), eps=0.01, options=changes)
    scores = run.summary["scores"]
    images = run.table("images")
    probabilities = network(x).softmax(1).detach()
    assert images["confidence"].to_numpy() == pytest.approx(probabilities.amax(1).numpy(), rel=1e-4)
    assert images["label_probability"].to_numpy() == pytest.approx(probabilities[range(40), y].numpy(), rel=1e-3)
    assert images["robust"].tolist() == exactly_robust(network, x, y, 0.01).tolist()
    assert (scores["clean"]["count"], scores["robust"]["count"]) == (35, images["robust"].sum())
    worst = images.groupby("label")["clean"].mean().min()
    assert scores["worst_class"]["count"] / scores["worst_class"]["total"] == worst
    corrupted = faultlens.corrupt(network, (x, y), options=changes)
    assert scores["corrupted"] == corrupted.summary["corrupted"]
    pd.testing.assert_frame_equal(run.table("variants"), corrupted.table("variants"))
    assert run.summary["sampled"] == {}
    assert set(run.summary["not_measured"]) > {"replayed", "jpeg"}


def test_its_parts_share_one_clean_pass():
    network, x, y = linear_problem(count=2000)
    times = Counter()

    def note(batch):
        times.update(image.detach().numpy().tobytes() for image in batch)
        return batch

    faultlens.audit(Around(network, before=note), (x, y), options=CLEAN_ONLY)
    passes = [times[image.numpy().tobytes()] for image in x]
    assert np.median(passes) == 1  # the estimate of the time tries one batch again


def test_two_models_of_different_input_sizes_get_the_same_images(tmp_path):
    network, x, y = linear_problem(count=30)
    save_folder(tmp_path / "data", x, y)
    smaller = linear_problem(shape=(1, 4, 4), seed=1)[0]
    options = {"corrupted_images": 5, "attacked_images": 7, "corruptions": "fog"}
    first = faultlens.audit(network, tmp_path / "data", eps=0.5, options=options)
    second = faultlens.audit(smaller, tmp_path / "data", resize="4x4", eps=0.5, options=options)
    tables = first.table("images"), second.table("images")
    assert tables[0]["digest"].tolist() == tables[1]["digest"].tolist()
    assert tables[0]["digest"].nunique() == 30
    assert tables[0]["robust"].isna().tolist() == tables[1]["robust"].isna().tolist()
    assert first.table("variants")["image"].tolist() == second.table("variants")["image"].tolist()


def test_a_measure_that_cannot_be_had_is_not_measured_with_the_reason():
    network, x, y = linear_problem(count=20)
    options = {"corruptions": "fog"}
    unlabelled = faultlens.audit(network, x, eps=0.5, options=options).summary
    assert (
        unlabelled["not_measured"]["clean"] == unlabelled["not_measured"]["worst_slice"] == "The images have no labels."
    )
    assert "changed predictions" in unlabelled["doubts"]["robust"][0]
    run = faultlens.audit(Around(network, before=torch.Tensor.detach), (x, y), options=options)
    assert "no usable gradients" in run.summary["not_measured"]["robust"]
    assert run.table("images")["robust"].isna().all()
    assert dict(view_of(run).facts())["Robust accuracy"].startswith("not measured")


def test_what_time_cuts_short_is_doubted_or_not_measured():
    network, x, y = linear_problem(count=60)
    run = faultlens.audit(network, (x, y), seconds=1e-6, options={"corruptions": "fog"})
    summary = run.summary
    assert summary["scores"]["clean"]["total"] == 60
    assert summary["sampled"]["fog"] == len(run.table("variants")) < 60
    assert "Time ran out" in summary["doubts"]["corrupted"][0]
    assert "Time ran out" in summary["not_measured"]["robust"]
    assert run.table("images")["robust"].isna().all()
    assert warned(run, "Time ran out")


def test_a_rule_on_a_sampled_measure_says_so():
    network, x, y = linear_problem(count=30)
    options = {"corrupted_images": 0, "attacked_images": 5}
    run = faultlens.audit(network, (x, y), eps=0, require=["clean>=0.5", "robust>=0.5"], options=options)
    assert run.summary["gate"]["passed"]
    (warning,) = run.summary["warnings"]
    assert "robust>=0.5 was judged on a sample of 5 of the 30 images" in warning


@pytest.mark.slow
def test_an_interrupted_audit_resumes_to_the_same_result(tmp_path, cli):
    network, x, y = linear_problem(count=30)
    y[:4] = (y[:4] + 1) % 3
    flags = {"data": save_folder(tmp_path / "data", x, y), "options": FEW, "eps": 0.5}
    flags |= save_model_file(tmp_path, network)

    def stop(done, stage):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        faultlens.audit(**flags, on_progress=stop)
    (stopped,) = faultlens.runs()
    assert stopped.has_cases
    resumed = cli("runs", "resume", stopped.id, "--trust-code", "--json").json
    unbroken = faultlens.audit(**flags)
    assert resumed["scores"] == unbroken.summary["scores"]
    assert stopped.cases().table["case"].tolist() == unbroken.cases().table["case"].tolist()


def test_a_wrongly_wired_model_has_every_score_doubted():
    network, x, y = linear_problem(count=60)
    run = faultlens.audit(network, (x, (y + 1) % 3), options=CLEAN_ONLY)
    assert "does not seem to match" in findings_of(run)[0].text
    assert all("With such a mismatch" in doubts[0] for doubts in run.summary["doubts"].values())


def test_images_that_give_nan_are_wrong_and_are_no_suspects():
    network, x, y = linear_problem(count=30)
    x[-3:] = 0
    broken = Around(network, before=lambda x: x + 0 / x.sum((1, 2, 3), keepdim=True))
    run = faultlens.audit(broken, (x, y), options=CLEAN_ONLY)
    assert (run.summary["scores"]["clean"]["count"], len(run.table("suspects"))) == (27, 0)
    assert warned(run, "NaN for 3 images")


def test_slice_by_chooses_columns_and_an_unknown_one_is_refused_before_any_work(shop, home):
    with pytest.raises(faultlens.UserError, match=r"'camra'.*Choose from: Camera, Site, Taken"):
        faultlens.audit(shop.network, shop.folder, classes=CLASSES, slice_by="camra")
    with pytest.raises(faultlens.UserError, match="no column 'site'"):
        faultlens.audit(slice_by=["site"])
    assert not faultlens.runs()
    run = faultlens.audit(shop.network, shop.folder, classes=CLASSES, slice_by=["site"], options=CLEAN_ONLY)
    slices = run.table("slices")
    assert slices.query("kind == 'column' and within < 0")["name"].tolist() == ["Site = Oslo", "Site = Pune"]


def test_the_command_takes_columns_whose_names_hold_a_comma(tmp_path, cli):
    x = torch.rand(12, 1, 28, 28)
    save_listed(tmp_path, x, [0, 1] * 6, header='file,label,"a, b",c', row="{file},{label},x,y")
    sizes = [word for name in CLEAN_ONLY for word in ("--set", f"{name}=0")]
    done = cli("audit", "--data", tmp_path, "--model", "lenet1@mnist", "--slice-by", "a, b", "--slice-by", "c", *sizes)
    assert "The column a, b gives no slices" in done.out
    assert "--slice-by 'a, b' --slice-by c" in repeat_command(faultlens.runs()[0].request, faultlens.methods())


@pytest.mark.slow
def test_clean_mistakes_are_reviewed_exported_and_replayed(shop, run, tmp_path):
    cases = run.cases()
    mistakes = cases.table[cases.table["method"] == "clean"]
    assert mistakes["seed"].tolist() == run.table("suspects")["image"].tolist()
    assert (cases.images(mistakes.index) == cases.seeds(mistakes.index)).all()
    first = mistakes.iloc[0]
    Reviews(run).give("ann", [first["case"]], "relabelled", int(first["prediction"]))
    Reviews(run).give("ann", [mistakes["case"].iloc[-1]], "invalid")
    found = run.summary["scores"]["clean"]["count"]
    assert f"{found + 1} of 359" in dict(view_of(run).facts())["After review"]

    assert faultlens.export(run, tmp_path / "suite")["cases"] == len(cases) - 2
    listed = pd.read_csv(tmp_path / "suite" / "cases.csv")  # the kinds of case have different columns
    assert listed["seed_label"].tolist() == listed["label"].tolist()
    assert listed["severity"].notna().tolist() == listed["method"].isin(["rotation", "occlusion"]).tolist()
    alone = faultlens.evaluate(shop.network, suite=tmp_path / "suite", classes=CLASSES, fail_under=0)
    assert alone.summary["gate"]["doubts"] == []  # a mistake is not among the images that the model must have right
    again = faultlens.audit(shop.network, shop.folder, classes=CLASSES, suite=tmp_path / "suite", options=CLEAN_ONLY)
    assert again.summary["scores"]["clean"]["total"] == 360
    assert again.summary["scores"]["replayed"] == alone.summary["replayed"]
    assert alone.summary["replayed"]["count"] == 0
    pd.testing.assert_frame_equal(again.table("replay"), alone.table("replay"))
    assert "still fails" in faultlens.report(again, tmp_path / "again.html").read_text()
    network, x, y = linear_problem()
    with pytest.raises(faultlens.UserError, match="does not fit the model"):
        faultlens.audit(network, (x, y), suite=tmp_path / "suite")


def test_the_corrected_label_file_differs_only_in_the_labels_that_were_corrected(shop, run, tmp_path, cli):
    cases = run.cases().table
    for case in cases.head(6).to_dict("records"):
        Reviews(run).give("ann", [case["case"]], "relabelled", case["prediction"])
    changed = cases[cases["method"] != "clean"].iloc[0]  # says nothing of the image that it was made from
    Reviews(run).give("ann", [changed["case"]], "relabelled", int(changed["prediction"]))
    copy = shutil.copytree(shop.folder, tmp_path / "copy")
    done = cli("export", run.id, "--labels", "--to", copy / "corrected.csv", "--json")
    assert done.json["corrected"] == 6
    before, after = (pd.read_csv(copy / name, dtype=str) for name in ("labels.csv", "corrected.csv"))
    assert after["Label"].str.lstrip("'").tolist() == [CLASSES[label] for label in shop.truth]
    is_corrected = after["Label"] != before["Label"]
    assert is_corrected.sum() == 6 and not after["Label"][is_corrected].str.startswith("=").any()
    pd.testing.assert_frame_equal(before.drop(columns="Label"), after.drop(columns="Label"))
    again = faultlens.audit(shop.network, copy / "corrected.csv", classes=CLASSES, options=CLEAN_ONLY)
    assert again.table("images")["label"].tolist() == shop.truth.tolist()
    assert "never overwrites" in cli("export", run.id, "--labels", "--to", copy / "labels.csv").err


def test_the_corrected_label_file_keeps_the_rows_that_were_not_audited(tmp_path):
    network, x, y = linear_problem(count=12)
    path = save_listed(tmp_path, x, y.tolist(), header="split;label;file", row="test;{label};{file}")
    text = path.read_text().replace("test", "train", 4) + "test;1;lost.png\n"
    path.write_text(text)
    run = faultlens.audit(network, path, limit=3, options=CLEAN_ONLY)
    assert faultlens.export(run, tmp_path / "same.csv", labels=True)["corrected"] == 0
    assert (tmp_path / "same.csv").read_text() == text

    path.write_text(text.replace("lost", "égaré"), encoding="utf-8-sig")  # as Excel saves it, and needs it
    again = faultlens.audit(network, path, limit=3, options=CLEAN_ONLY)
    faultlens.export(again, tmp_path / "marked.csv", labels=True)
    assert (tmp_path / "marked.csv").read_bytes() == path.read_bytes()


def test_the_report_has_the_scorecard_and_the_findings_and_keeps_text_as_text(shop, tmp_path):
    page = faultlens.report(shop.run, tmp_path / "audit.html").read_text()
    body = page[page.index("<body") :]
    for words in ("Camera = &lt;b&gt;roof&lt;/b&gt;", "a sample of 12 images", "not measured", "Confusion matrix"):
        assert words in body
    assert NOISY not in body
    assert body.count('class="fl-finding"') == len(findings_of(shop.run))
