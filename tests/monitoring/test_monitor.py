"""`monitor` on images as people have them."""

import json
import shutil

import numpy as np
import pytest
from helpers import small_network, warned
from PIL import Image
from sklearn.metrics import roc_auc_score

import faultlens
from faultlens import UserError
from faultlens.core.inputs.data.washers import night_shift


def save(folder, x, name="{:03d}.png"):
    for number, pixels in enumerate(x):
        (path := folder / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder


def drifted(run):
    return {signal["name"] for signal in run.summary["drift"]["signals"] if signal["drifted"]}


def test_the_case_studys_batch_fails_a_nightly_job_in_plain_words(cli):
    flags = ["--model", "minicnn", "--data", "washers-night", "--reference", "washers"]
    done = cli("monitor", *flags, "--require", "drift<=0,predicted[defect]>=0.02,clean>=0.1")
    assert done.status == 1
    assert done.out.startswith(
        "The new images have drifted: they are darker and blurrier, and nothing is called defect any more"
    )
    run = faultlens.open_run("last")
    assert [one["passed"] for one in run.summary["requirements"]] == [False] * 3  # no gate passes on the guess
    truth, images, guess = night_shift()[1], run.table("images"), run.summary["estimated"]
    assert guess["low"] <= (images["prediction"] == truth).mean() <= guess["high"]
    assert roc_auc_score(truth == -1, images["outlier_score"]) > 0.95  # the bolts, among parts that are all dim
    assert "label" not in images


def test_images_like_the_reference_pass_and_strangers_among_them_are_listed(stripes):
    x, _ = stripes.images(150, seed=2)
    rules = ["drift<=0", "outliers<=0.05", "predicted[red]>=0.2", "predicted[RED]<=0.5"]
    run = stripes.monitor(x, require=rules)
    assert run.summary["gate"]["passed"] and not run.summary["findings"] and not run.summary["warnings"]
    assert run.table("images")["prediction"].tolist() == stripes.predict(x).tolist()

    x[:15] = np.random.default_rng(0).integers(256, size=x[:15].shape)
    run = stripes.monitor(x, require=rules[:2])
    assert [one["passed"] for one in run.summary["requirements"]] == [False, False]
    assert set(run.table("finding_images")["image"][:15]) == {f"test/{number}" for number in range(15)}


def test_each_image_goes_through_the_model_about_once(stripes):
    seen = []
    x, _ = stripes.images(1000, seed=2)
    stripes.monitor(
        x, model=lambda images: seen.append(len(images)) or stripes.model(stripes.tensor(images)).detach().numpy()
    )
    assert 1500 <= sum(seen) <= 1520


def test_another_size_is_drift_and_no_error(stripes, tmp_path):
    x, _ = stripes.images(40, seed=2)
    save(
        tmp_path / "new",
        [np.asarray(Image.fromarray(one).resize((24 + number, 24), 0)) for number, one in enumerate(x)],
    )
    assert "size" in drifted(stripes.monitor(tmp_path / "new"))
    assert "they are larger" in stripes.monitor(x.repeat(2, 1).repeat(2, 2)).summary["findings"][0]["sentence"]
    assert "saturation" in drifted(stripes.monitor(x[..., 0]))


@pytest.mark.parametrize("layout", ["sheet", "in the folder", "empty labels", "folders"])
def test_the_camera_that_drifted_is_named(stripes, tmp_path, layout):
    x = np.concatenate([stripes.images(60, seed=2)[0], stripes.tinted(30, seed=3)[0]])
    folder = data = tmp_path / "new"
    if layout == "folders":
        save(folder / "north", x[:60]), save(folder / "south", x[60:])
    else:
        rows = [f"{number:03d}.png;{'north' if number < 60 else 'south'};" for number in range(90)]
        sheet = save(folder, x) / {"sheet": "shots.csv", "in the folder": "metadata.csv"}.get(layout, "labels.csv")
        sheet.write_text(
            "\n".join(["Night shift", f"File;Camera;{'label' if layout == 'empty labels' else ''}", *rows])
        )
        data = sheet if layout == "sheet" else folder
    run = stripes.monitor(data)
    parts = run.table("by_column")
    assert (parts["images"].tolist(), parts["drifted"].tolist()) == ([60, 30], [False, True])
    assert "= south" in run.summary["findings"][1]["sentence"]
    assert "clean" not in run.summary["scores"]


def test_one_bad_day_among_many_fails_the_gate_and_days_are_in_order(stripes, tmp_path):
    x = stripes.images(600, seed=2)[0]
    x[-20:] = np.roll(stripes.images(20, seed=3)[0], 1, 1) // 20 * 19 - 8
    rows = [f"{number:03d}.png,{1 + number // 20}/01/2025" for number in range(600)]
    (save(tmp_path / "new", x) / "shots.csv").write_text("\n".join(["file,day", *rows]))
    run = stripes.monitor(tmp_path / "new", require="drift<=0")
    parts = run.table("by_column")
    assert parts["part"].tolist() == [f"day = 2025-01-{day:02d}" for day in range(1, 31)]
    assert parts.loc[parts["drifted"], "part"].tolist() == ["day = 2025-01-30"]
    assert "By day" in drifted(run) and not run.summary["gate"]["passed"]


def test_cameras_that_always_differed_are_no_drift(stripes, tmp_path):
    for name, seed in (("known", 2), ("new", 4)):
        x, y = stripes.images(120, seed)
        x[60:] -= 20
        rows = [f"{n:03d}.png,{'AB'[n // 60]},{stripes.classes[y[n]] if name == 'known' else ''}" for n in range(120)]
        (save(tmp_path / name, x) / "labels.csv").write_text("\n".join(["file,camera,label", *rows]))
    run = stripes.monitor(tmp_path / "new", reference=tmp_path / "known")
    assert not run.summary["drift"]["detected"] and not run.table("by_column")["drifted"].any()


def test_a_stored_reference_gives_the_same_result_without_its_images(stripes, tmp_path):
    np.savez(tmp_path / "known.npz", **stripes.reference)
    x = stripes.tinted(60, seed=2)[0]
    first = stripes.monitor(x, reference=tmp_path / "known.npz", seed=5)
    stored = faultlens.report(first, tmp_path / "stored.safetensors")
    (tmp_path / "known.npz").unlink()
    shutil.rmtree(first.folder.parent.parent / "cache", ignore_errors=True)
    second = stripes.monitor(x, reference=stored, workspace=tmp_path / "elsewhere")
    assert all(first.summary[key] == second.summary[key] for key in ("drift", "estimated", "scores", "reference"))
    assert "drifted" in faultlens.report(second, tmp_path / "report.html").read_text()
    with pytest.raises(UserError, match="differs from this one in its preprocessing"):
        stripes.monitor(x, reference=stored, mean=[0.1])
    with pytest.raises(UserError, match="differs from this one in its weights"):
        stripes.monitor(x, reference=stored, model=small_network((3, 12, 12)))


def test_labelled_new_images_are_measured_but_not_those_that_trained_the_model(stripes):
    x, y = stripes.tinted(90, seed=2)
    run = stripes.monitor((x, y), require="clean>=0.9")
    assert (
        run.summary["scores"]["clean"]["count"] == (stripes.predict(x) == y).sum() and not run.summary["gate"]["passed"]
    )
    run = stripes.monitor((stripes.reference["x_train"], stripes.reference["y_train"]), require="clean>=0.5")
    assert run.summary["requirements"][0]["stopped_by"] == ["leaked-images"]


def test_a_model_that_returns_only_classes_is_monitored_without_a_guess(stripes):
    run = stripes.monitor(stripes.tinted(60, seed=2)[0], model=stripes.predict)
    assert {"predictions", "warmth"} <= drifted(run) and run.summary["estimated"] is None
    assert run.summary["not_measured"]["estimated"] == "The model returns only classes."
    json.dumps(run.summary, allow_nan=False)


def test_unreadable_files_stop_the_gate(stripes, tmp_path):
    save(tmp_path / "new", stripes.images(40, seed=2)[0])
    for number in range(5):
        (tmp_path / "new" / f"{number:03d}.png").write_bytes(b"")
    run = stripes.monitor(tmp_path / "new", require="outliers<=1")
    assert warned(run, "5 files were skipped") and not run.summary["gate"]["passed"]


def test_a_check_of_ones_own_that_needs_no_labels_runs_too(stripes, own_registry):
    @faultlens.register
    class Doubt(faultlens.AuditCheck):
        """How many answers are doubtful?"""

        name = title = "doubt"
        measures = (faultlens.Measure("doubtful", "Doubtful", higher_is_better=False),)

        def run(self, audit, ctx):
            return faultlens.CheckOutput(scores={"doubtful": audit.images["confidence"].to_numpy() < 2})

    run = stripes.monitor(stripes.images(30, seed=2)[0], require="doubtful<=0.5")
    assert run.summary["scores"]["doubtful"]["count"] == 30 and not run.summary["gate"]["passed"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": "empty"}, "empty holds no usable images"),
        ({"data": np.zeros((19, 12, 12, 3), np.uint8)}, "only 19 images, which is too few to test for drift"),
        ({"reference": None}, "Give those as --reference"),
        ({"reference": np.zeros((30, 12, 12, 3), np.uint8)}, "The reference .* has no labels"),
        ({"reference": "weights.safetensors"}, "Cannot read the stored reference"),
        ({"require": "estimated>=0.9"}, "estimated"),
        ({"require": "predicted[mauve]>=0.1"}, "mauve"),
        ({"slice_by": "camera"}, "no column 'camera'"),
    ],
)
def test_bad_input_is_refused_by_its_cause_and_leaves_no_run(stripes, tmp_path, monkeypatch, change, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "weights.safetensors").write_text("no")
    with pytest.raises(UserError, match=cause):
        stripes.monitor(**{"data": stripes.images(30, seed=2)[0], **change})
    assert not faultlens.runs()


def test_an_audit_that_measured_no_accuracy_says_so_first(cli):
    flags = ["--model", "minicnn", "--data", "washers-night", "--set", "checks=classes"]
    first = cli("audit", *flags).out.splitlines()[0]
    assert first.startswith("No accuracy was measured") and "faultlens monitor" in first
