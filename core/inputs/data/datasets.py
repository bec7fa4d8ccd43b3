"""Data from a torch Dataset or DataLoader, read an item at a time."""

import bisect
import hashlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils import data as torch_data

from faultlens.core.base import Caveat, Code, UserError, brief
from faultlens.core.base.errors import as_user_error
from faultlens.core.engine import Data, Samples
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data.array_labels import as_written, matched
from faultlens.core.inputs.data.arrays import Scale, Values, as_array, channels_first, resized
from faultlens.core.inputs.data.depth import DepthSurvey, Whites
from faultlens.core.inputs.data.pictures import is_grey, to_pixels

_NAME = "the given Dataset"
_SURVEYED = 512  # items from which the range is judged. A later one outside that range is refused.
_SPOT_CHECKS = 16
_LABEL_KEYS = ("label", "labels", "y", "target")
_TRIES_FOR_RANDOMNESS = 24


def read_loader(loader: "torch_data.DataLoader[Any]", wanted: DataRequirements) -> Data:
    notes = []
    is_iterable = isinstance(loader.dataset, torch_data.IterableDataset)
    dataset: Any = list(loader.dataset) if is_iterable else loader.dataset  # type: ignore[call-overload]
    rows = list(range(len(dataset))) if is_iterable else _sampled_rows(loader)
    if rows and not _only_stacks(loader, dataset, _spread(rows, _SPOT_CHECKS)):
        text = (
            "The DataLoader's collate_fn does more than stack the items, and is not applied: they are measured as the "
            "Dataset gives them. Move its work into the Dataset, or hand over the Dataset itself."
        )
        notes.append(Caveat(Code.COLLATE_FN, text))
    return read_dataset(dataset, wanted, rows, notes)


def _only_stacks(loader: "torch_data.DataLoader[Any]", dataset: Any, rows: list[int]) -> bool:
    """Say whether a loader's batch holds just the images and labels of the items that it is made of."""
    if loader.collate_fn in (torch_data.default_collate, torch_data.default_convert):
        return True
    try:
        batch = [loader.collate_fn([_item(dataset, row) for row in rows])]
        images = np.array_equal(as_array(_image(batch, 0)), as_array([_image(dataset, row) for row in rows]))
        items = [_item(dataset, row) for row in rows]
        return images and (not _has_label(items[0]) or list(_label(batch[0])) == list(map(_label, items)))
    except Exception:  # the user's function may raise or return anything
        return False


def _has_label(item: Any) -> bool:
    return isinstance(item, Mapping) or (isinstance(item, tuple | list) and len(item) > 1)


def read_dataset(
    dataset: Any, wanted: DataRequirements, rows: list[int] | None = None, notes: Sequence[Caveat] = ()
) -> Data:
    """Read the items at `rows`, or all."""
    if isinstance(dataset, torch_data.IterableDataset):
        dataset = list(dataset)
    if rows is None:
        rows = list(range(len(dataset)))
    if not rows:
        raise UserError("The given Dataset is empty.")
    source, range_notes = _source(dataset, rows, wanted)
    first = source.item(rows[0])
    if not all(torch.equal(first, source.item(rows[0])) for _ in range(_TRIES_FOR_RANDOMNESS)):
        raise UserError("The Dataset gives another image each time it is asked. Take out its random transforms.")
    labelled = _has_label(_item(dataset, rows[0]))
    written = as_written(_labels(dataset, rows), _NAME) if labelled else ["0"] * len(rows)
    written, own_classes = _in_one_vocabulary(dataset, rows, written)
    labels, class_map = matched(written, own_classes, wanted if labelled else DataRequirements(), source.shape, _NAME)
    return Data(
        name=_NAME,
        test=Samples(source, torch.tensor(rows), labels, tuple(f"test/{row}" for row in rows)),
        classes=class_map.classes,
        fingerprint=hashlib.sha256(first.numpy().tobytes() + labels.numpy().tobytes()).hexdigest(),
        labelled=labelled,
        written_labels={} if class_map.labels_are_indices else class_map.written,
        tags=class_map.tags,
        notes=(*notes, *range_notes, *class_map.notes),
        cacheable=False,  # it cannot be known to be the same data another time
    )


def _sampled_rows(loader: "torch_data.DataLoader[Any]") -> list[int]:
    """Return the items that a loader draws from, each once."""
    batches = loader.batch_sampler
    sampler: Any = batches.sampler if type(batches) is torch_data.BatchSampler else batches or loader.sampler
    if isinstance(sampler, torch_data.RandomSampler) and sampler.num_samples >= len(sampler.data_source):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, torch_data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    rows = _one_epoch(sampler)
    if rows != _one_epoch(sampler):
        raise UserError("The DataLoader's sampler draws other images each time. Give its Dataset, or a Subset of it.")
    return rows


def _one_epoch(sampler: Any) -> list[int]:
    return sorted({int(row) for row_or_batch in sampler for row in np.ravel(row_or_batch)})


def _in_one_vocabulary(dataset: Any, rows: list[int], written: list[str]) -> tuple[list[str], list[str] | None]:
    """Return the labels, and the names that they index. Joined data sets may each have their own indices."""
    leaves = [_leaf(dataset, row) for row in rows]
    distinct = {id(leaf): leaf for leaf in leaves}
    classes = {key: _own_classes(leaf) for key, leaf in distinct.items()}
    first, *others = classes.values()
    if all(other == first for other in others):
        return written, first
    own = [classes[id(leaf)] or [] for leaf in leaves]
    if not all(label.isdigit() and int(label) < len(names) for label, names in zip(written, own, strict=True)):
        return written, None
    return [names[int(label)] for label, names in zip(written, own, strict=True)], None


def _leaf(dataset: Any, row: int) -> Any:
    """Return the data set that an item really comes from."""
    if isinstance(dataset, torch_data.Subset):
        return _leaf(dataset.dataset, int(dataset.indices[row]))
    if isinstance(dataset, torch_data.ConcatDataset):
        part = bisect.bisect_right(dataset.cumulative_sizes, row)
        start = dataset.cumulative_sizes[part - 1] if part else 0
        return _leaf(dataset.datasets[part], row - start)
    return dataset


def _own_classes(dataset: Any) -> list[str] | None:
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):  # as Hugging Face's data sets have
        return next((getattr(features[key], "names", None) for key in _LABEL_KEYS if key in features), None)
    classes = getattr(dataset, "classes", None)
    if classes is None or getattr(dataset, "target_transform", None) is not None:  # that makes the indices the user's
        return None
    indices = getattr(dataset, "class_to_idx", None) or {}
    if any(indices.get(name, index) != index for index, name in enumerate(classes)):
        return None
    return [str(name) for name in classes]


def _labels(dataset: Any, rows: list[int]) -> list[Any]:
    """Take `targets`, which spares decoding every image, if it says what the items say."""
    targets: Any = getattr(dataset, "targets", None)
    is_untransformed = hasattr(dataset, "target_transform") and dataset.target_transform is None
    is_offered = targets is not None and len(targets) == len(dataset) and is_untransformed
    if is_offered and all(_plain(targets[row]) == _label(_item(dataset, row)) for row in _spread(rows, _SPOT_CHECKS)):
        return [_plain(targets[row]) for row in rows]
    return [_label(_item(dataset, row)) for row in rows]


def _item(dataset: Any, row: int) -> Any:
    def failure(error: Exception) -> str:
        return f"The data, of type {type(dataset).__name__}, gives no item {row}. {brief(error)}"

    with as_user_error(failure, reword_ours=True):
        return dataset[row]


def _label(item: Any) -> Any:
    if isinstance(item, Mapping):
        return _plain(_field(item, _LABEL_KEYS))
    return _plain(item[1])


def _plain(label: Any) -> Any:
    return label.tolist() if hasattr(label, "tolist") else label


def _image(dataset: Any, row: int) -> Any:
    item = _item(dataset, row)
    if isinstance(item, Mapping):
        return _field(item, ("image", "img", "pixel_values", "x"))
    return item[0] if isinstance(item, tuple | list) else item


def _field(item: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in item:
            return item[name]
    raise UserError(f"The Dataset's items need the key {names[0]!r}. They have: {', '.join(map(str, item))}.")


def _spread(rows: list[int], count: int) -> list[int]:
    return [rows[place] for place in np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def _batch_of_one(image: Any) -> NDArray[Any]:
    return channels_first(as_array(image)[None], _NAME)


def _source(dataset: Any, rows: list[int], wanted: DataRequirements) -> tuple["_Items", list[Caveat]]:
    first = _image(dataset, rows[0])
    survey = DepthSurvey(wanted.pixel_max)
    if isinstance(first, Image.Image):
        channels = 1
        to_survey = _SURVEYED if survey.looks_into(first) or is_grey(first) else 1
        for row in _spread(rows, to_survey):
            image = _image(dataset, row)
            survey.add(image, f"Item {row}")
            if not is_grey(image):
                channels = 3
        width, height = ImageOps.exif_transpose(first).size
        scale = Scale()
        notes = survey.notes(_NAME)
    else:
        channels, height, width = _batch_of_one(first).shape[1:]
        surveyed = [Values.of(_batch_of_one(_image(dataset, row)), _NAME) for row in _spread(rows, _SURVEYED)]
        values = reduce(operator.or_, surveyed)
        scale = values.scale(wanted)
        notes = values.notes(_NAME, wanted)
    steps, _ = wanted.preprocessing.for_sizes({(height, width): f"item {rows[0]}"}, _NAME)
    return _Items(dataset, rows[0], wanted.channels or channels, steps, scale, survey.whites()), notes


@dataclass(frozen=True)
class _Items:
    dataset: Any
    first_row: int
    channels: int  # for items that are PIL images
    steps: Preprocessing
    scale: Scale
    whites: Whites

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.item(self.first_row).shape)

    def item(self, row: int) -> Tensor:
        image = _image(self.dataset, row)
        if isinstance(image, Image.Image):
            return to_pixels(image, self.channels, self.steps, self.whites)
        pixels = self.scale.pixels(_batch_of_one(image), f"Item {row} of {_NAME}")
        return resized(pixels, self.steps)[0]

    def read(self, rows: Tensor) -> Tensor:
        images = [self.item(row) for row in rows.tolist()]
        if any(image.shape != self.shape for image in images):
            raise UserError("The Dataset's images differ in size. Give resize and crop, such as 256 and 224.")
        return torch.stack(images)
