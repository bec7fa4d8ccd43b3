"""Planted copies, beside CleanVision if it is installed: `python benchmarks/copies.py [found|scale|share|map ...]`."""

import random
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from edits import EDITS, HELD_OUT_EDITS
from PIL import Image, ImageOps
from scale import measured
from subjects import DATA

import faultlens
from faultlens.core.inputs.data import washers

ASSETS = Path(__file__).parents[1] / "assets" / "data"
ALL_EDITS = EDITS | HELD_OUT_EDITS
OTHER_CHECKS = "classes,operating-point,slices,label-noise,calibration,suite,attacks,corruptions"
Pictures = list[Image.Image]


def _sets() -> Iterator[tuple[str, Pictures, Pictures, int]]:
    """Yield training images, test images, and how many copies to plant by each edit."""
    sources = {"CIFAR-10": np.load(DATA / "cifar10-20k.npz"), "Fashion-MNIST": np.load(ASSETS / "fashion-mini.npz")}
    for name, arrays in sources.items():
        train, test = np.roll(arrays["x_train"][:12_000], -5000, 0), arrays["x_test"][-2000:]
        yield name, *([Image.fromarray(one.squeeze()) for one in split] for split in (train, test)), 50
    paths = sorted((DATA / "imagenet-100").glob("*.JPEG"))
    photographs = [ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in paths]
    yield "photographs", photographs[:75], photographs[75:], 5
    parts = washers.arrays()
    yield "washers, from one fixed camera", *([*map(Image.fromarray, parts[key])] for key in ("x_train", "x_test")), 20


def _ours(train: Pictures, test: Pictures, folder: str) -> set[int]:
    arrays = {"x_train": np.stack(train), "x_test": np.stack(test)}
    arrays |= {"y_train": np.zeros(len(train), int), "y_test": np.arange(len(test)) % 2}
    model = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(4 * len(train[0].getbands()), 2)
    )
    pairs = faultlens.audit(model, arrays, options={"checks": "copies"}, workspace=folder).table("duplicates")
    return {int(image.partition("/")[2]) for image in pairs.loc[pairs["other_split"] == "train", "image"]}


def _cleanvision(train: Pictures, test: Pictures, folder: str) -> set[int]:
    from cleanvision import Imagelab

    own = Path(tempfile.mkdtemp(dir=folder))
    for split, pictures in (("train", train), ("test", test)):
        for place, picture in enumerate(pictures):
            picture.save(own / f"{split}_{place}.png")
    lab = Imagelab(str(own), verbose=False)
    lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, n_jobs=1, verbose=False)
    sets = [
        [Path(one).stem.split("_") for one in found]
        for kind in ("near", "exact")
        for found in lab.info[f"{kind}_duplicates"]["sets"]
    ]
    leaks = [found for found in sets if any(split == "train" for split, _ in found)]
    return {int(place) for found in leaks for split, place in found if split == "test"}


def found(folder: str) -> None:
    finders = {"faultlens": _ours} | ({"CleanVision": _cleanvision} if find_spec("cleanvision") else {})
    for name, train, test, each in _sets():
        rng = random.Random(2)
        edits = [edit for edit in ALL_EDITS.values() for _ in range(each)]
        copies = [edit(original, rng) for edit, original in zip(edits, train, strict=False)]
        for finder, find in finders.items():
            is_flagged = np.isin(range(len(copies) + len(test)), list(find(train, copies + test, folder)))
            by_edit = is_flagged[: len(copies)].reshape(len(ALL_EDITS), each).sum(1)
            usual, held_out = by_edit[: len(EDITS)].sum(), by_edit[len(EDITS) :].sum()
            print(
                f"{name}, {finder}: {usual} of {each * len(EDITS)} usual copies, {held_out} of "
                f"{each * len(HELD_OUT_EDITS)} others, and {is_flagged[len(copies) :].sum()} of {len(test):,} "
                f"untouched images. Of {each} each: {dict(zip(ALL_EDITS, by_edit.tolist(), strict=True))}",
                flush=True,
            )


def _blends(count: int, seed: int) -> np.ndarray:
    """Return as many different thumbnails as are wanted, each the mean of two of CIFAR-10's."""
    with np.load(DATA / "cifar10-20k.npz") as cifar:
        x = cifar["x_train"] // 2
    first, second = np.random.default_rng(seed).integers(len(x), size=(2, count))
    return x[first] + x[second]


def scale(folder: str) -> None:
    weights = faultlens.train("minicnn", (_blends(20, 0), np.arange(20) % 2), options={"epochs": 1}, workspace=folder)
    for tested in (1000, 10_000):
        arrays = {"x_train": _blends(5 * tested, 1), "x_test": _blends(tested, 2)}
        np.savez(
            path := f"{folder}/data.npz", **arrays, y_train=np.arange(5 * tested) % 2, y_test=np.arange(tested) % 2
        )
        start = time.perf_counter()
        used = measured(
            "audit", f"--model={weights.id}", f"--data={path}", "--set=checks=copies", f"--workspace={folder}"
        )
        seconds = time.perf_counter() - start
        print(f"{tested:,} against {5 * tested:,}: {seconds:.0f} s in all, {used['megabytes']:.0f} MB above idle")


def share(folder: str) -> None:
    published = {"weights": DATA / "resnet20-cifar10/resnet20-12fca82f.th", "data": DATA / "cifar10-20k.npz"}
    published |= {"model": "resnet20", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    faultlens.audit(limit=100, workspace=folder)  # so that no import is timed
    for name, subject in (("LeNet-5 on fashion-mini", {}), ("ResNet-20 on CIFAR-10", published)):
        seconds = []
        for options in ({"checks": OTHER_CHECKS}, {}):
            start = time.perf_counter()
            faultlens.audit(**subject, options=options, workspace=folder)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: {seconds[0]:.1f} s without the two checks, and {seconds[1]:.1f} s with them", flush=True)


def feature_map(folder: str) -> None:
    for model, data, split in (
        ("lenet5", "fashion-mini", "train"),
        ("resnet20@cifar10", DATA / "cifar10-20k.npz", "test"),
    ):
        start = time.time()
        run = faultlens.study("explore", model, data, split=split, workspace=folder)
        drawn = (run.folder / "tables" / "map.parquet").stat().st_mtime - start
        print(f"{model}, 10,000 images: the map after {drawn:.1f} s, and FOL after {time.time() - start:.1f} s")


PARTS = {"found": found, "scale": scale, "share": share, "map": feature_map}

if __name__ == "__main__":
    if DATA is None:
        sys.exit("Skipped: FAULTLENS_TEST_DATA is not set.")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](scratch)
