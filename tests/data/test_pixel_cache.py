import os
import sqlite3

import numpy as np
import pytest
import torch
from helpers import save_folder, small_problem
from PIL import Image

import faultlens
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data import pictures, pixel_cache
from faultlens.core.inputs.data.load import load_data
from faultlens.core.inputs.data.pixel_cache import PixelCache
from faultlens.core.store.workspace import Workspace

NETWORK, X, Y = small_problem()


@pytest.fixture
def decoded(monkeypatch):
    """A list with an entry for each file that is decoded."""
    calls = []
    decode = pictures.to_pixels
    monkeypatch.setattr(pictures, "to_pixels", lambda *given: (calls.append(1), decode(*given))[1])
    return calls


def pixels_of(folder, **steps):
    images = load_data(str(folder), Workspace(), DataRequirements(preprocessing=Preprocessing(**steps))).test
    return images.source.read(images.rows)


def test_each_file_is_decoded_once_for_all_passes_and_runs(tmp_path, decoded, short_searches):
    folder = save_folder(tmp_path / "images", X, Y)
    first = faultlens.audit(NETWORK, folder, options={"corruptions": "fog"})
    assert len(decoded) == len(X)
    assert faultlens.evaluate(NETWORK, folder, preset="quick").summary["clean"] == first.summary["scores"]["clean"]
    assert len(decoded) == len(X)


def test_cached_pixels_are_pillows_for_each_way_of_resizing(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(150, 150, 3), dtype=np.uint8))
    folder = tmp_path / "images"
    folder.mkdir()
    for name in "ab":
        image.save(folder / f"{name}.png")
    for name, kind in 2 * (("bilinear", Image.Resampling.BILINEAR), ("bicubic", Image.Resampling.BICUBIC)):
        found = pixels_of(folder, resize="20", interpolation=name).permute(0, 2, 3, 1).numpy()
        assert np.array_equal(found, np.stack(2 * [image.resize((20, 20), kind)]))


def test_a_changed_file_is_noticed_though_its_size_and_date_are_as_before(tmp_path):
    path = tmp_path / "images" / "one.bmp"
    path.parent.mkdir()
    Image.new("L", (8, 8), 10).save(path)
    before = path.stat()
    held = load_data(str(path.parent), Workspace(), DataRequirements()).test
    assert held.source.read(held.rows).unique().tolist() == [10]
    Image.new("L", (8, 8), 20).save(tmp_path / "other.bmp")
    os.utime(tmp_path / "other.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "other.bmp").replace(path)
    assert pixels_of(path.parent).unique().tolist() == held.source.read(held.rows).unique().tolist() == [20]


@pytest.mark.parametrize("harm", ["truncated", "overwritten", "pixels"])
def test_a_damaged_cache_gives_the_right_pixels_and_mends_itself(harm, tmp_path, decoded):
    folder = save_folder(tmp_path / "images", X, Y)
    right = pixels_of(folder)
    path = Workspace().cache / "pixels.sqlite"
    if harm == "pixels":
        database = sqlite3.connect(path, isolation_level=None)
        database.execute("UPDATE images SET pixels = zeroblob(64)")
        database.close()
    else:
        path.write_bytes(path.read_bytes()[:20_000] if harm == "truncated" else b"no database" * 100)
    assert torch.equal(pixels_of(folder), right) and torch.equal(pixels_of(folder), right)
    assert len(decoded) == 2 * len(X)


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    cache = PixelCache(tmp_path / "file" / "pixels.sqlite")
    cache.put({b"key": b"pixels"})
    assert cache.get([b"key"]) == {}


def test_the_oldest_images_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(pixel_cache, "MAX_BYTES", 1 << 20)
    cache = PixelCache(tmp_path / "pixels.sqlite")
    keys = [bytes([number]) for number in range(100)]
    for key in keys:
        cache.put({key: key * 50_000})
    assert cache.path.stat().st_size < 1.2 * (1 << 20)
    assert list(cache.get([keys[0], keys[-1]])) == [keys[-1]]


def test_a_workspace_among_the_class_folders_is_not_taken_for_one(tmp_path):
    folder = save_folder(tmp_path / "images", X, Y)
    first, again = (faultlens.check(NETWORK, folder, workspace=folder / "0-results").summary for _ in range(2))
    assert (again["clean"], again["warnings"]) == (first["clean"], first["warnings"])
