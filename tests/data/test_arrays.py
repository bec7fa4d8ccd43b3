import io

import numpy as np
import pytest
import torch
from helpers import Around, small_problem
from scipy.io import savemat
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets

import faultlens
from faultlens.core.data import npz
from faultlens.core.data.arrays import read_npz
from faultlens.core.data.named import read_named
from faultlens.core.engine.data import Wanted
from faultlens.core.engine.preprocessing import Preprocessing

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
    test = read_named("svhn", tmp_path, Wanted()).test
    assert test.labels.tolist() == [0, 1, 9, 3]
    assert np.array_equal(test.source.read(test.rows).numpy(), images.transpose(3, 2, 0, 1))


def test_mnist_is_read_from_the_cache_without_a_download(tmp_path, monkeypatch):
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(np.array([2051, 2, 28, 28], ">i4").tobytes() + bytes(1568))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(np.array([2049, 2], ">i4").tobytes() + bytes([7, 1]))
    monkeypatch.setattr(datasets.mnist, "download_and_extract_archive", None)
    assert read_named("mnist", tmp_path, Wanted()).train.labels.tolist() == [7, 1]


@pytest.mark.parametrize(("name", "reader"), [("cifar10", "CIFAR10"), ("fashion-mnist", "FashionMNIST")])
def test_offline_the_message_says_where_to_put_the_files(name, reader, tmp_path, monkeypatch):
    def offline(self):
        raise OSError("no network")

    monkeypatch.setattr(getattr(datasets, reader), "download", offline)
    with pytest.raises(faultlens.UserError, match=f"put .*gz.* in {tmp_path}"):
        read_named(name, tmp_path, Wanted())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("shape", [(9, 6, 5), (9, 6, 5, 3), (9, 3, 6, 5)])
def test_a_large_npz_stays_on_disk_and_reads_as_a_small_one_does(save, shape, monkeypatch):
    file, rows = io.BytesIO(), torch.tensor([7, 0, 7, 3])
    save(file, x=np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), y=np.arange(9) % 2)

    def read():
        return read_npz(io.BytesIO(file.getvalue()), "images", Preprocessing())

    small = read()
    monkeypatch.setattr(npz, "_IN_MEMORY", 0)
    large = read()
    assert isinstance(large.test.source.images, npz.OnDisk) and large.fingerprint == small.fingerprint
    assert large.shape == small.shape and torch.equal(large.test.source.read(rows), small.test.source.read(rows))
