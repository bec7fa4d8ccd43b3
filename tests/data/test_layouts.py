"""Every image of a folder or a zip is counted or named, under its own label."""

import os
import shutil
import sys
import zipfile

import pytest
import torch
from helpers import clean_count, linear_problem, save_folder, save_image, save_listed, warned

import faultlens

NETWORK, X, Y = linear_problem(shape=(3, 8, 8))


def check(data, **flags):
    return faultlens.check(NETWORK, data, **flags)


def zip_of(folder, base=None):
    return shutil.make_archive(folder.parent / f"{folder.name}-zipped", "zip", folder, base)


def test_every_file_in_a_class_folder_is_read_or_named(tmp_path):
    root = save_folder(tmp_path / "data", X, Y)
    save_image(root / "0/a.avif", X[0])
    save_image(root / "0/b.png", X[0]).rename(root / "0/no suffix")
    save_image(root / ("0/" + "deep/" * 12 + "c.png"), X[0])
    for name in ("IMG_1.HEIC", "scan.dcm", "odd.xyz", "boxes.xml", "README"):
        (root / "1" / name).write_bytes(bytes(40))
    for data in (root, zip_of(root)):
        summary = check(data).summary
        assert summary["clean"]["total"] == 63
        assert [line.partition(":")[0] for line in summary["skipped"]] == ["1/IMG_1.HEIC", "1/odd.xyz", "1/scan.dcm"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes, and names in any encoding")
def test_links_pipes_and_latin_1_names_do_no_harm(tmp_path, cli, monkeypatch):
    latin = os.fsdecode("café".encode("latin-1"))
    root = save_folder(tmp_path / latin, X, Y, ["zebra", latin, "ant"])
    (root / "ant" / "again").symlink_to(root)
    os.mkfifo(root / "ant" / "pipe.png")
    next((root / "ant").glob("0*.png")).rename(root / "ant" / f"{latin}.png")
    monkeypatch.setenv("FAULTLENS_HOME", str(tmp_path / f"{latin} work"))
    run = faultlens.generate(NETWORK, root, classes=["zebra", "café", "ant"], method="fgsm", eps=0.2)
    assert clean_count(run) == (60, 60) and r"ant/caf\xe9.png" in set(run.cases().table["seed"])
    assert cli("export", run.id, "--to", tmp_path / f"{latin} suite").status == 0
    assert cli("report", run.id, "--to", tmp_path / f"{latin}.html").status == cli("runs").status == 0
    assert faultlens.evaluate(NETWORK, suite=tmp_path / f"{latin} suite").summary["replayed"]["count"] == 0


@pytest.mark.parametrize("table", ["labels.tsv", "Labels.txt", "metadata.csv", "val.csv"])
def test_a_label_file_is_found_under_its_usual_names(table, tmp_path):
    save_listed(tmp_path / "data", X, Y, table, "images", "file_name\tlabel", "{file}\t{label}")
    for data in (tmp_path / "data", zip_of(tmp_path / "data")):
        assert clean_count(check(data)) == (60, 60)


def test_a_file_of_predictions_is_named_and_never_taken_for_labels(tmp_path):
    save_listed(tmp_path / "data", X, Y, "predictions.csv", "images")
    run = check(tmp_path / "data")
    assert run.summary["labelled"] is False and warned(run, "No labels were read from predictions.csv")


def test_a_competitions_ids_are_found_in_the_folder_of_their_own_split(tmp_path):
    root = tmp_path / "data"
    table = save_listed(root, X, Y, "train.csv", "train_images", "image_id,label", "{stem},{label}")
    save_listed(root, 1 - X, Y, "test.csv", "test_images", "image_id", "{stem}")
    assert clean_count(check(table)) == clean_count(check(root)) == (60, 60)


def test_each_split_may_have_a_label_file_of_its_own(tmp_path):
    save_listed(tmp_path / "inside/train", X[:40], Y[:40])
    save_listed(tmp_path / "inside/valid", X[40:], Y[40:])
    save_listed(tmp_path / "beside", X[:40], Y[:40], "train.csv", "images 1")
    save_listed(tmp_path / "beside", X[40:], Y[40:], "val.csv", "images 2")
    for name in ("inside", "beside"):
        assert clean_count(check(tmp_path / name)) == (20, 20)
        assert clean_count(check(tmp_path / name, split="train")) == (40, 40)


def test_images_that_a_folders_label_file_leaves_out_are_named(tmp_path):
    table = save_listed(tmp_path / "data", X, Y)
    table.write_text("\n".join(table.read_text().splitlines()[:11]))
    assert len(check(tmp_path / "data").summary["skipped"]) == 50
    assert check(table).summary["skipped"] == []


def test_a_split_that_is_not_used_is_named(tmp_path):
    for name, rows in {"train": slice(30), "val": slice(30, 40), "test": slice(40, 60)}.items():
        save_folder(tmp_path / "data" / name, X[rows], Y[rows])
    run = check(tmp_path / "data")
    assert clean_count(run) == (20, 20) and warned(run, "not val/")


def test_training_images_never_stand_in_for_test_images_that_are_all_damaged(tmp_path):
    save_folder(tmp_path / "data/train", X, Y)
    save_image(tmp_path / "data/test/0/a.png", X[0]).write_bytes(b"")
    with pytest.raises(faultlens.UserError, match="no usable test images"):
        check(tmp_path / "data")


@pytest.mark.parametrize(("name", "classes"), [("2", None), ("cat", ["ant", "bee", "cat"])])
def test_one_class_folder_keeps_its_label_in_a_zip(name, classes, tmp_path):
    root = save_folder(tmp_path / "data", X, torch.zeros_like(Y), [name])
    for data in (root, zip_of(root, name)):
        assert clean_count(check(data, classes=classes)) == (int((Y == 2).sum()), 60)


@pytest.mark.parametrize("name", ["holiday", "2024", "images"])
def test_one_folder_that_names_no_class_has_no_labels(name, tmp_path):
    root = save_folder(tmp_path / "data", X, torch.zeros_like(Y), [name])
    assert check(root).summary["labelled"] is check(zip_of(root, name)).summary["labelled"] is False


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zips_names_are_read_without_the_flag_for_utf_8(encoding, tmp_path):
    surrogate = "caf" + "Q" * len("é".encode(encoding))
    path = tmp_path / "data-zipped.zip"
    zip_of(save_folder(tmp_path / "data", X, Y, ["zebra", surrogate, "ant"]))
    path.write_bytes(path.read_bytes().replace(surrogate.encode(), "café".encode(encoding)))
    run = check(path, classes=["zebra", "café", "ant"])
    assert clean_count(run) == (60, 60) and warned(run, "are not UTF-8") == (encoding != "utf-8")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_that_holds_a_name_twice_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        for _ in range(2):
            archive.write(save_image(tmp_path / "a.png", X[0]), "0/a.png")
    with pytest.raises(faultlens.UserError, match="twice"):
        check(tmp_path / "d.zip")


def test_a_zip_is_the_same_data_after_the_cache_is_deleted(tmp_path, home):
    path = zip_of(save_folder(tmp_path / "data", X, Y))
    before = check(path).env["data"]
    shutil.rmtree(home / "cache")
    assert check(path).env["data"] == before


def test_the_users_own_folder_comes_before_a_data_set_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_folder(tmp_path / "photos", X, Y)
    (tmp_path / "mnist-mini").mkdir()
    assert clean_count(check("photos")) == (60, 60)
    assert faultlens.check(data="mnist-mini", limit=5).request.data == "mnist-mini"


@pytest.mark.slow
@pytest.mark.parametrize("beside", ["nothing", "an empty test folder", "a test.csv without labels"])
def test_training_images_alone_are_named_and_pass_no_gate(beside, tmp_path):
    root = tmp_path / "data"
    if "csv" in beside:
        save_listed(root, X, Y, "train.csv", "images").with_name("test.csv").write_text("id\n")
    else:
        save_folder(root / "train", X, Y)
        (root / ("test/0" if "folder" in beside else "")).mkdir(parents=True, exist_ok=True)
    flags = {"eps": 0.001, "fail_under": 0.5, "preset": "quick", "options": {"curve": False, "compare": 0}}
    run = faultlens.evaluate(NETWORK, root, **flags)
    assert warned(run, "its training images are measured") and not run.summary["gate"]["passed"]
    assert faultlens.evaluate(NETWORK, root, split="train", **flags).summary["gate"]["passed"]


def test_whole_class_folders_that_a_label_file_leaves_out_are_named(tmp_path):
    root = save_folder(tmp_path / "data", X, Y)
    (root / "labels.csv").write_text("".join(f"0/{path.name},0\n" for path in (root / "0").iterdir()))
    assert len(check(root).summary["skipped"]) == int((Y > 0).sum())


def test_images_that_were_not_fetched_are_named_and_their_sidecars_are_not(tmp_path):
    root = save_folder(tmp_path / "data", X, Y)
    for name in ("a.png.dvc", ".b.png.icloud", next((root / "0").iterdir()).with_suffix(".npy").name):
        (root / "0" / name).touch()
    assert [line.partition(":")[0] for line in check(root).summary["skipped"]] == ["0/a.png", "0/b.png"]


def test_a_folder_of_other_files_shifts_no_class(tmp_path):
    root = save_folder(tmp_path / "data", X, Y, ["bus", "car", "train"])
    (root / "train" / "night").mkdir()
    (root / "annotations").mkdir()
    (root / "annotations" / "boxes.xml").touch()
    assert clean_count(run := check(root)) == (60, 60) and warned(run, "annotations holds files but no image")
    (root / "van.zip").touch()
    assert clean_count(run := check(root, classes=["bus", "car", "train"])) == (60, 60) and warned(run, "van.zip")
