import stat
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from helpers import save_folder, save_image, small_problem, warned
from PIL import Image
from torchvision import transforms

import faultlens
from faultlens.core.base import limits
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data import pictures
from faultlens.core.inputs.data.load import load_data
from faultlens.core.store.workspace import Workspace


def read(path, classes=None, **steps):
    return load_data(str(path), Workspace(), DataRequirements(preprocessing=Preprocessing(**steps), classes=classes))


def pixels(data):
    return data.test.source.read(data.test.rows)


def labels(samples):
    return {name.split("/")[-2]: label for name, label in zip(samples.ids, samples.labels.tolist(), strict=True)}


def test_numbered_folders_go_by_number_unless_a_class_list_says_otherwise(tmp_path):
    root = save_folder(tmp_path / "data", torch.rand(12, 1, 4, 4), torch.arange(12))
    assert labels(read(root).test)["10"] == 10
    assert labels(read(root, classes=tuple(sorted(map(str, range(12))))).test)["10"] == 2


def test_an_empty_or_absent_class_moves_no_other(tmp_path):
    names = ["ant", "bee", "cat", "train"]
    save_folder(tmp_path / "data/train", torch.rand(3, 1, 4, 4), torch.tensor([0, 2, 3]), names)
    save_folder(tmp_path / "data/val", torch.rand(1, 1, 4, 4), torch.tensor([2]), names)
    (tmp_path / "data/train/bee").mkdir()
    data = read(tmp_path / "data")
    assert (labels(data.train), labels(data.test), data.classes) == (
        {"ant": 0, "cat": 2, "train": 3},
        {"cat": 2},
        tuple(names),
    )
    assert labels(read(tmp_path / "data/train").test)["train"] == 3


def test_clutter_is_ignored_and_damaged_files_are_named(tmp_path):
    network, x, y = small_problem()
    root = save_folder(tmp_path / "data", x, y)
    save_image(root / ".ipynb_checkpoints/a.png", x[0])
    for name in (".DS_Store", "0/._photo.jpg", "0/Thumbs.db"):
        (root / name).write_text("clutter")
    for name in ("0/cut.jpg", "1/cut.png"):
        path = save_image(root / name, torch.rand(1, 8, 8))
        path.write_bytes(path.read_bytes()[:-25])
    run = faultlens.check(network, root)
    assert [line.partition(":")[0] for line in run.summary["skipped"]] == ["0/cut.jpg", "1/cut.png"]
    assert run.summary["clean"]["count"] == run.summary["clean"]["total"] == 40
    assert warned(faultlens.generate(network, root), "2 files were skipped")


def test_a_folder_without_images_is_told_the_layout(tmp_path):
    with pytest.raises(faultlens.UserError, match="a folder for each class"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["exif.jpg", "exif.png", "RGBA.png", "P.png", "CMYK.jpg", "16.png"])
def test_odd_files_come_upright_in_true_colours(form, tmp_path):
    true = np.zeros((16, 32, 3), np.uint8)
    true[:, :16] = (102, 102, 102) if form == "16.png" else (204, 51, 102)
    image, extra = Image.fromarray(true), {}
    if form.startswith("exif"):
        exif = Image.Exif()
        exif[274] = 6
        image, extra = image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}
    else:
        image = (
            Image.fromarray(true[..., 0].astype(np.uint16) * 257)
            if form == "16.png"
            else image.convert(form.split(".")[0])
        )
    image.save(tmp_path / form, quality=100, subsampling=0, **extra)
    assert np.abs(pixels(read(tmp_path))[0].permute(1, 2, 0).numpy().astype(int) - true).max() <= 3


def test_resizing_is_explicit_agrees_with_torchvision_and_is_done_once(tmp_path):
    paths = [save_image(tmp_path / "a" / f"{h}.png", torch.rand(3, h, w)) for h, w in ((37, 50), (61, 40))]
    with pytest.raises(faultlens.UserError, match=r"differ in size.*--resize"):
        read(tmp_path / "a")
    for resize, size in (("32", 32), ("32x32", (32, 32))):
        steps = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(27), transforms.PILToTensor()])
        found = pixels(read(tmp_path / "a", resize=resize, crop="27"))
        assert torch.equal(found, torch.stack([steps(Image.open(path)) for path in paths]))
    save_image(tmp_path / "b/0.png", found[0] / 255)
    assert torch.equal(pixels(read(tmp_path / "b", resize="32", crop="27"))[0], found[0])


def test_a_flat_folder_reports_changed_predictions_and_no_accuracy(tmp_path, cli):
    network, x, _ = small_problem()
    run = faultlens.generate(network, save_folder(tmp_path / "data", x, torch.zeros(40, dtype=int)) / "0", eps=0.2)
    assert (run.summary["clean"]["total"], run.summary["broken"]["total"]) == (0, 40)
    assert "changed the prediction" in cli("runs", "show", run.id).out
    with pytest.raises(faultlens.UserError, match="no labels"):
        faultlens.harden(network, tmp_path / "data/0")


def test_test_images_in_the_training_set_are_named_before_any_gain(tmp_path):
    network, x, y = small_problem()
    save_folder(tmp_path / "data/train", x[:30], y[:30])
    save_folder(tmp_path / "data/test", x[27:], y[27:])
    for run in (faultlens.check(network, tmp_path / "data"), faultlens.harden(network, tmp_path / "data", seconds=0.1)):
        assert warned(run, "3 of the 13 test images are also in the training set")


def test_only_the_batch_asked_for_is_decoded(tmp_path, monkeypatch):
    root, decoded, decode = save_folder(tmp_path / "data", *small_problem()[1:]), [], pictures.to_pixels
    monkeypatch.setattr(pictures, "to_pixels", lambda *given: decoded.append(1) or decode(*given))
    next(read(root).test.batches(5, torch.device("cpu")))
    assert len(decoded) == 5


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def test_a_zip_reads_as_its_folder(tmp_path):
    root = save_folder(tmp_path / "data", *small_problem()[1:])
    members = [(str(path.relative_to(tmp_path)), path.read_bytes()) for path in root.rglob("*.png")]
    data = read(zipped(tmp_path / "d.zip", [*members, ("__MACOSX/data/._0", b"")]))
    assert torch.equal(pixels(data), pixels(read(root))) and data.test.ids == read(root).test.ids


def test_a_zip_cannot_write_or_read_outside_itself(tmp_path):
    link = zipfile.ZipInfo("link.png")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    for number, name in enumerate(["../evil.png", "a\\..\\..\\evil.png", str(tmp_path / "evil.png"), link]):
        with pytest.raises(faultlens.UserError, match="outside the zip"):
            read(zipped(tmp_path / f"{number}.zip", [(name, b"x")]))
    assert not list(tmp_path.rglob("evil.png"))
    private = save_image(tmp_path / "private.png", torch.rand(1, 4, 4))
    with pytest.raises(faultlens.UserError, match="no image that exists"):
        read(zipped(tmp_path / "csv.zip", [("labels.csv", f"file,label\n{private},0\n../../../../private.png,1")]))


@pytest.mark.parametrize(
    ("limit", "cause"), [("ZIP_FILES", "more than 1 files"), ("UNPACKED_BYTES", "unpacks to"), ("PIXELS", "1 pixels")]
)
def test_limits_are_enforced(limit, cause, tmp_path, monkeypatch):
    content = save_image(tmp_path / "a.png", torch.rand(1, 4, 4)).read_bytes()
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(faultlens.UserError, match=cause):
        read(zipped(tmp_path / "d.zip", [("a.png", content), ("b.png", content)]))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_the_number_of_photographs(tmp_path):
    for count in (200, 6000):
        first = save_image(tmp_path / f"{count}/0/first.jpg", torch.zeros(3, 120, 160))
        for number in range(count):
            first.with_name(f"{number}.jpg").hardlink_to(first)
    code = f"""
import faultlens, torch.nn as nn
for count in (200, 6000):
    model = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    faultlens.check(model, f"{tmp_path}/{{count}}")
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    few, many = map(int, subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split())
    assert many - few < 50_000  # kilobytes; the pixels alone would be 340,000
