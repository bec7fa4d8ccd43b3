"""`--group`: images that show one item, such as a part, a patient or a video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import torch

from faultlens.core.base import Caveat, Code, UserError, unknown
from faultlens.core.engine import Data, Samples
from faultlens.core.inputs.data.text import folded

_ITEM = re.compile(r"(serial|part|patient|subject|item|unit|lesion|study|case|video|clip|specimen) ?(id|no|number)?")
_MIN_ITEMS = 10
_MIN_MEAN_SIZE = 1.5
_MAX_MEAN_SIZE = 10  # for a column whose header says nothing; a larger group is more likely a camera or a site
_PURE = 0.1  # of the mixed labels that chance would give


def with_groups(data: Data, column: str) -> Data:
    """An image whose cell is empty is a group of its own."""
    columns = _columns(data)
    if not columns:
        raise UserError(
            f"There is no column {column!r} to group by: that takes a label file with more columns than file and label."
        )
    named = [name for name in columns if folded(name) == folded(column)]
    if not named:
        raise unknown("column to group by", column, columns)
    cells = columns[column if column in named else named[0]]
    if not any(cells.values()):
        raise UserError(f"The column {named[0]} is empty, so it gives no groups.")
    numbers: dict[tuple[str, str], int] = {}

    def grouped(split: Samples) -> Samples:
        keys = [("item", cells[image].casefold()) if cells.get(image) else ("image", image) for image in split.ids]
        return replace(split, groups=torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys]))

    return replace(data, test=grouped(data.test), train=None if data.train is None else grouped(data.train))


def ungrouped_id_notes(data: Data, samples: Samples) -> Iterator[Caveat]:
    """Point out a column that plainly names items of which there are several images."""
    for name, cells in _columns(data).items():
        labels = defaultdict[str, list[int]](list)
        for image, label in zip(samples.ids, samples.labels.tolist(), strict=True):
            if cells.get(image):
                labels[cells[image]].append(label)
        size = sum(map(len, labels.values())) / max(1, len(labels))
        if len(labels) < _MIN_ITEMS or size < _MIN_MEAN_SIZE:
            continue
        if _ITEM.fullmatch(folded(name)) or (size <= _MAX_MEAN_SIZE and _shares_labels(list(labels.values()))):
            yield Caveat(
                Code.DATA_NOTE,
                f"The column {name} looks like the id of an item: {len(labels):,} values, with {size:.1f} images each. "
                "If those show the same item, give it as --group. Until then, intervals and tests take every image as "
                "independent.",
            )


def _shares_labels(groups: list[list[int]]) -> bool:
    """Say whether images with one value have one label far more often than chance would have it."""
    counts = Counter(label for group in groups for label in group)
    shares = [count / counts.total() for count in counts.values()]
    by_chance = sum(1 - sum(share ** len(group) for share in shares) for group in groups)
    is_a_class = len(groups) <= len(counts)
    mixed = sum(len(set(group)) > 1 for group in groups)
    return not is_a_class and by_chance >= _MIN_ITEMS / 2 and mixed <= _PURE * by_chance


def _columns(data: Data) -> dict[str, dict[str, str]]:
    """Return the cell of each image, for every column but those of the file and the label."""
    found = defaultdict[str, dict[str, str]](dict)
    for file in data.label_files:
        for place, name in enumerate(file.header):
            if name and place not in (file.file_column, file.label_column):
                for image, row in zip(file.images, file.rows, strict=True):
                    found[name].setdefault(image, row[place].strip())
    return dict(found)
