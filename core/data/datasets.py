"""Data from a torch Dataset, read an item at a time."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset

from faultlens.core.base.errors import UserError
from faultlens.core.data.arrays import as_labels, as_pixels, resized
from faultlens.core.data.pictures import to_pixels
from faultlens.core.engine.data import Data, Wanted
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import Samples

_NAME = "the given Dataset"


def read_dataset(dataset: Any, wanted: Wanted) -> Data:
    if isinstance(dataset, IterableDataset):
        dataset = list(dataset)
    if len(dataset) == 0:
        raise UserError("The given Dataset is empty.")
    first = _image(dataset[0])
    height, width = (first.height, first.width) if isinstance(first, Image.Image) else _one(first, wanted).shape[1:]
    sizes = {(height, width): "item 0"}
    source = _Items(dataset, wanted, wanted.preprocessing.for_sizes(sizes, _NAME)[0])
    if not all(torch.equal(source.item(0), source.item(0)) for _ in range(8)):
        raise UserError("The Dataset gives another image each time it is asked. Take out its random transforms.")
    labelled = isinstance(dataset[0], tuple | list | dict)
    labels = as_labels(_labels(dataset) if labelled else [0] * len(dataset), _NAME)
    own = tuple(map(str, getattr(dataset, "classes", None) or range(max(2, int(labels.max()) + 1))))
    # It cannot be known to be the same data another time, so nothing cached for it is ever used again.
    fingerprint = hashlib.sha256(source.item(0).numpy().tobytes() + labels.numpy().tobytes()).hexdigest()
    test = Samples.of(source, labels, "test")
    return Data(name=_NAME, test=test, classes=own, fingerprint=fingerprint, labelled=labelled, cacheable=False)


def _image(item: Any) -> Any:
    if isinstance(item, dict):
        return _field(item, ("image", "img", "pixel_values", "x"))
    return item[0] if isinstance(item, tuple | list) else item


def _labels(dataset: Any) -> list[Any]:
    targets = getattr(dataset, "targets", None)
    if targets is not None and len(targets) == len(dataset) and getattr(dataset, "target_transform", 1) is None:
        return [int(target) for target in targets]
    items = (dataset[row] for row in range(len(dataset)))
    found = (_field(item, ("label", "labels", "y")) if isinstance(item, dict) else item[1] for item in items)
    return [label.tolist() if hasattr(label, "tolist") else label for label in found]


def _field(item: dict[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in item:
            return item[name]
    raise UserError(f"The Dataset's items need the key {names[0]!r}. They have: {', '.join(item)}.")


def _one(image: Any, wanted: Wanted) -> Tensor:
    return as_pixels(torch.as_tensor(image)[None], _NAME, wanted.preprocessing)[0]


@dataclass(frozen=True)
class _Items:
    dataset: Any
    wanted: Wanted
    steps: Preprocessing

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.item(0).shape)

    def item(self, row: int) -> Tensor:
        image = _image(self.dataset[row])
        if isinstance(image, Image.Image):
            grey = getattr(_image(self.dataset[0]), "mode", "") == "L"
            return to_pixels(image, self.wanted.channels or (1 if grey else 3), self.steps)
        return resized(_one(image, self.wanted)[None], self.steps)[0]

    def read(self, rows: Tensor) -> Tensor:
        images, shape = [self.item(row) for row in rows.tolist()], self.shape
        if any(image.shape != shape for image in images):
            raise UserError("The Dataset's images differ in size. Give resize and crop, such as 256 and 224.")
        return torch.stack(images)
