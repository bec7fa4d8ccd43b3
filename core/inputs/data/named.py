"""The data sets that have a name: embedded, drawn, downloaded through torchvision, or bundled with scikit-image."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from faultlens.core.base import UserError, brief
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.engine import Data
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data import washers
from faultlens.core.inputs.data.array_sets import from_arrays, read_npz
from faultlens.core.inputs.data.folder import read_listing
from faultlens.core.inputs.data.listings.listing import Entry, Listing

_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_IDX = "train-images-idx3-ubyte.gz, train-labels-idx1-ubyte.gz and their t10k twins"


class _Download(NamedTuple):
    reader: str  # torchvision's class
    subfolder: str  # in which that looks for the files
    files: str
    takes_split: bool = False  # as `split="train"`, and not `train=True`
    labels_attribute: str = "targets"


_DOWNLOADED = {
    "mnist": _Download("MNIST", "MNIST/raw", _IDX),
    "fashion-mnist": _Download("FashionMNIST", "FashionMNIST/raw", _IDX),
    "cifar10": _Download("CIFAR10", "", "cifar-10-python.tar.gz"),
    "svhn": _Download("SVHN", "", "train_32x32.mat and test_32x32.mat", takes_split=True, labels_attribute="labels"),
}


def read_named(name: str, folder: Path, wanted: DataRequirements) -> Data:
    if name == "photos":
        bundled = Path(str(files("skimage"))) / "data"
        return read_listing(Listing(bundled, [Entry(photo, None, "test") for photo in _PHOTOS]), name, wanted)
    wanted = DataRequirements(preprocessing=wanted.preprocessing)  # their labels are indices, and their pixels bytes
    if name in _DOWNLOADED:
        data = from_arrays(_downloaded(name, folder), name, wanted)
    elif name == "washers":
        data = from_arrays(washers.arrays(), name, wanted)
    elif name == "washers-night":
        data = from_arrays({"x": washers.night_shift()[0]}, name, wanted)
    else:
        with (files("faultlens.assets") / "data" / f"{name}.npz").open("rb") as embedded:
            data = read_npz(embedded, name, wanted)  # type: ignore[arg-type]
    return replace(data, classes=NAMED_SETS[name].classes, family=NAMED_SETS[name].family)


def _downloaded(name: str, folder: Path) -> dict[str, Any]:
    from torchvision import datasets

    download = _DOWNLOADED[name]
    folder.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = {}
    for split in ("train", "test"):
        which = {"split": split} if download.takes_split else {"train": split == "train"}
        try:
            with FileLock(folder / f"{name}.lock"):
                stored = getattr(datasets, download.reader)(folder, download=True, **which)
        except Exception as error:
            raise UserError(
                f"Cannot download {name}. Without a network, put {download.files} in {folder / download.subfolder}. "
                f"{brief(error, 120)}"
            ) from error
        arrays[f"x_{split}"] = stored.data
        arrays[f"y_{split}"] = getattr(stored, download.labels_attribute)
    return arrays
