import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Around, clean_count, save_image, small_problem, warned
from PIL import Image
from scipy.io import savemat
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets

import faultlens
from faultlens.core.base.caveats import Code
from faultlens.core.base.request import SETTINGS
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data import npz
from faultlens.core.inputs.data.array_sets import from_arrays, read_npz
from faultlens.core.inputs.data.named import read_named

NETWORK, X, Y = small_problem(shape=(3, 8, 12))


def cases(data, network=NETWORK, **flags):
    found = faultlens.generate(network, data, eps=0.05, method="fgsm", **flags).cases()
    return found.images(range(len(found)))


@pytest.mark.parametrize(
    "data",
    [
        (X.permute(0, 2, 3, 1).numpy(), Y.tolist()),
        ((X * 255).round().byte(), Y[:, None]),
        ((X * 255).round().double(), torch.eye(3)[Y]),
        (X - 3e-8, Y),
        TensorDataset(X, Y),
        DataLoader(TensorDataset(X, Y), batch_size=7),
        X,
    ],
)
def test_every_form_of_the_same_images_gives_the_same_cases(data):
    assert np.array_equal(cases(data), cases((X, Y)))


def test_normalised_arrays_are_refused_or_undone_and_never_clipped():
    std = torch.tensor([0.2, 0.25, 0.3]).view(3, 1, 1)
    network, data = Around(NETWORK, lambda x: x * std + 0.5), ((X - 0.5) / std, Y)
    with pytest.raises(faultlens.UserError, match="looks normalised"):
        cases(data, network)
    assert np.array_equal(cases(data, network, mean=0.5, std=std.flatten()), cases((X, Y)))


def test_svhn_is_read_in_its_published_format(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(32, 32, 3, 4), dtype=np.uint8)
    for split in ("train", "test"):
        savemat(tmp_path / f"{split}_32x32.mat", {"X": images, "y": np.array([[10], [1], [9], [3]])})
    monkeypatch.setattr(datasets.SVHN, "download", lambda self: None)
    monkeypatch.setattr(datasets.SVHN, "_check_integrity", lambda self: True)
    test = read_named("svhn", tmp_path, DataRequirements()).test
    assert test.labels.tolist() == [0, 1, 9, 3]
    assert np.array_equal(test.source.read(test.rows).numpy(), images.transpose(3, 2, 0, 1))


def test_mnist_is_read_from_the_cache_without_a_download(tmp_path, monkeypatch):
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(np.array([2051, 2, 28, 28], ">i4").tobytes() + bytes(1568))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(np.array([2049, 2], ">i4").tobytes() + bytes([7, 1]))
    monkeypatch.setattr(datasets.mnist, "download_and_extract_archive", None)
    assert read_named("mnist", tmp_path, DataRequirements()).train.labels.tolist() == [7, 1]


@pytest.mark.parametrize(("name", "reader"), [("cifar10", "CIFAR10"), ("fashion-mnist", "FashionMNIST")])
def test_offline_the_message_says_where_to_put_the_files(name, reader, tmp_path, monkeypatch):
    def offline(self):
        raise OSError("no network")

    monkeypatch.setattr(getattr(datasets, reader), "download", offline)
    with pytest.raises(faultlens.UserError, match=f"put .*gz.* in {tmp_path}"):
        read_named(name, tmp_path, DataRequirements())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("shape", [(9, 6, 5), (9, 6, 5, 3), (9, 3, 6, 5)])
def test_a_large_npz_stays_on_disk_and_reads_as_a_small_one_does(save, shape, monkeypatch):
    file, rows = io.BytesIO(), torch.tensor([7, 0, 7, 3])
    save(file, x=np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), y=np.arange(9) % 2)

    def read():
        return read_npz(io.BytesIO(file.getvalue()), "images", DataRequirements())

    small = read()
    monkeypatch.setattr(npz, "_IN_MEMORY", 0)
    large = read()
    assert isinstance(large.test.source.images, npz.OnDisk) and large.fingerprint == small.fingerprint
    assert large.shape == small.shape and torch.equal(large.test.source.read(rows), small.test.source.read(rows))


@pytest.mark.parametrize(
    ("images", "labels", "part"),
    [("x_{}", "y_{}", "val"), ("X_{}", "Y_{}", "valid"), ("{}_images", "{}_labels", "test"), ("{}X", "{}Y", "test")],
)
def test_an_npz_is_scored_on_its_held_out_images(images, labels, part, tmp_path):
    arrays = {"file_names": np.array([None], dtype=object)}
    for name, rows in (("train", slice(30)), (part, slice(30, 40))):
        arrays |= {images.format(name): X[rows].numpy(), labels.format(name): Y[rows, None].numpy()}
    np.savez(tmp_path / "d.npz", **arrays)
    run = faultlens.check(NETWORK, tmp_path / "d.npz")
    assert clean_count(run) == (10, 10) and run.summary["warnings"] == []


def test_arrays_that_are_not_used_and_training_images_that_are_measured_are_named():
    pairs = {f"{side}_{part}": values for part in ("val", "test") for side, values in (("x", X), ("y", Y))}
    assert warned(faultlens.check(NETWORK, pairs), "x_val is not used")
    assert warned(faultlens.check(NETWORK, {"x_train": X, "y_train": Y}), "training images are measured")


ROWS = np.arange(40)
HELD_OUT = ROWS % 4 == 3


@pytest.mark.parametrize(
    "dividers",
    [
        {"train_idx": ROWS[~HELD_OUT], "test_idx": ROWS[HELD_OUT][::-1]},
        {"idx_train": ROWS[~HELD_OUT], "classes": 3},
        {"testIndices": ROWS[HELD_OUT].astype(float)},
        {"trnid": ROWS[None, ~HELD_OUT] + 1, "tstid": ROWS[None, HELD_OUT] + 1},
        {"train_mask": ~HELD_OUT, "val_mask": HELD_OUT},
        {"is_train": (~HELD_OUT).astype(np.uint8)},
        {"train": ROWS[~HELD_OUT], "test": ROWS[HELD_OUT], "fold": ROWS % 5},
        {"split": np.where(HELD_OUT, "Test", "train")},
        {"subset": np.where(HELD_OUT, b"valid", b"train")},
    ],
    ids=lambda dividers: " ".join(dividers),
)
def test_indices_masks_and_words_divide_an_npz(dividers, tmp_path):
    np.savez(tmp_path / "d.npz", x=X.numpy(), y=Y.numpy(), **dividers)
    with (tmp_path / "d.npz").open("rb") as file:
        data = read_npz(file, "d.npz", DataRequirements())
    for samples, mask in ((data.test, HELD_OUT), (data.train, ~HELD_OUT)):
        assert torch.equal(samples.source.read(samples.rows), X[mask]) and torch.equal(samples.labels, Y[mask])
    assert data.notes == () and data.test.ids[0] == "test/3"


def test_test_rows_come_before_val_rows_and_another_split_is_other_data():
    def read(**dividers):
        return from_arrays({"x": X, "y": Y, **dividers}, "d", DataRequirements())

    data = read(val_idx=[0, 1], test_idx=[2, 3])
    assert (data.test.ids, len(data.train)) == (("test/2", "test/3"), 36)
    assert data.fingerprint != read(val_idx=[2, 3], test_idx=[0, 1]).fingerprint
    assert read(split="train").only_training


@pytest.mark.parametrize(
    "dividers",
    [
        {"split": ROWS % 3},
        {"fold": ROWS % 5},
        {"test_idx": [3, 90]},
        {"test_idx": ROWS.reshape(5, 8)},
        {"n_train": 30},
        {"patient_id": ROWS // 4, "test_ids": [0, 1]},
        {"test_idx": [0], "test_mask": HELD_OUT},
    ],
    ids=range(7),
)
def test_a_split_that_cannot_be_followed_bears_on_every_figure(dividers):
    (note,) = from_arrays({"x": X, "y": Y, **dividers}, "d", DataRequirements()).notes
    assert note.code is Code.GUESSED_SPLIT and list(dividers)[-1] in note.text


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_test": X, "y_test": Y, "test_idx": ROWS + 500},
        {"x": X, "y": Y, "folder": ["a"] * 40, "valid": HELD_OUT, "interval_id": ROWS, "dev_id": ROWS % 3},
        {"x": X, "y": Y, "split": "test", "valid_pixels": ROWS},
    ],
    ids=range(3),
)
def test_arrays_that_divide_nothing_raise_no_alarm(arrays):
    data = from_arrays(arrays, "d", DataRequirements())
    assert len(data.test) == 40 and data.notes == ()


def test_pixel_max_holds_for_an_array_that_stays_on_disk(monkeypatch):
    monkeypatch.setattr(npz, "_IN_MEMORY", 0)
    levels = (X * 15).round()
    np.savez(file := io.BytesIO(), x=levels.byte().numpy(), y=Y.numpy())
    test = read_npz(io.BytesIO(file.getvalue()), "d", DataRequirements(pixel_max=15)).test
    assert torch.equal(test.source.read(test.rows), levels / 15)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": 3},
        {"x": 3, "y": 1},
        {"x": X.numpy(), "y": 1},
        {"x": X.numpy(), "y": Y.numpy() * np.nan},
        {"version": 2},
        {},
    ],
    ids=range(6),
)
def test_an_npz_of_something_else_is_refused(arrays, tmp_path, cli):
    np.savez(tmp_path / "d.npz", **arrays)
    done = cli("check", "--model", "lenet5@mnist", "--data", tmp_path / "d.npz")
    assert done.status == 2 and "d.npz" in done.err


@pytest.mark.parametrize("name", SETTINGS["interpolation"].choices)
def test_arrays_and_files_are_resized_as_pillow_does(name, tmp_path):
    network, flags = nn.Sequential(nn.Flatten(), nn.Linear(3 * 5 * 7, 3)), {"resize": "5x7", "interpolation": name}
    path = save_image(tmp_path / "one/0/a.png", X[0])
    expected = np.asarray(Image.open(path).resize((7, 5), Image.Resampling[name.upper()])).transpose(2, 0, 1)
    for data in (tmp_path / "one", (X[:1], [0])):
        seen = faultlens.check(network, data, **flags).pictures("samples")[0]
        assert np.abs(seen.astype(int) - expected).max() <= 2


def test_deep_arrays_take_the_value_of_white():
    deep = ((X * 255).round() * 16).numpy().astype(np.uint16), Y
    with pytest.raises(faultlens.UserError, match="--pixel-max"):
        cases(deep)
    assert np.array_equal(cases(deep, pixel_max=4080), cases((X, Y)))


@pytest.mark.parametrize(("family", "safe"), [("svhn", False), ("cifar10", True), (None, True)])
def test_house_numbers_are_not_to_be_mirrored(family, safe):
    data = from_arrays({"x": X, "y": Y}, "arrays", DataRequirements())
    assert replace(data, family=family).mirror_safe is safe
