"""A data set: its splits, and what its labels mean."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import torch

from faultlens.core.base import Caveat, UserError
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.samples import Samples


@dataclass(frozen=True, kw_only=True)
class DataRequirements:
    """What the model asks of the data."""

    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    channels: int | None = None
    classes: tuple[str, ...] | None = None
    pixel_max: float | None = None  # the value that is white
    positive: str | None = None  # of images with several labels, the one to test
    are_new: bool = False  # they need no labels, so a sheet may have none, and folders may be cameras or days
    # (image shape, the data's number of classes) -> the model's. It runs the model, so it is asked only in doubt.
    count_outputs: Callable[[tuple[int, ...], int], int] = lambda shape, count: count


@dataclass(frozen=True, kw_only=True)
class LabelFile:
    """The rows of a label file as text, for its other columns and for writing it again."""

    name: str
    delimiter: str
    header: tuple[str, ...]  # as written
    rows: list[list[str]]  # each as wide as the header
    images: list[str]  # the id of each row's image; empty where there is no such file
    file_column: int
    label_column: int
    holds_tags: bool = False  # several labels for each image, so that it cannot be written again with one


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    test: Samples
    train: Samples | None = None
    classes: tuple[str, ...]
    fingerprint: str  # changes when the images or labels do
    family: str | None = None  # set for the named data sets
    skipped: tuple[str, ...] = ()  # files that could not be read, each with its cause
    skipped_from_train: int = 0  # how many of those belong to `train`
    only_training: bool = False  # it has training images and no others, so those stand in `test`
    labelled: bool = True  # if not, the model's own predictions stand in for the labels
    written_labels: dict[str, int] = field(default_factory=dict)  # the index of each folder name or label text
    tags: tuple[str, ...] = ()  # if images have several labels, all of them; `classes` are then no and yes for one
    label_files: tuple[LabelFile, ...] = ()
    notes: tuple[Caveat, ...] = ()  # about how it was read
    cacheable: bool = True  # whether the fingerprint covers every image

    @property
    def labels_needed(self) -> int:
        """How many classes a model must have."""
        return 1 + max(int(split.labels.max()) for split in (self.test, self.train) if split is not None)

    @property
    def mirror_safe(self) -> bool:
        """Whether training may flip its images left to right."""
        return all(named.mirror_safe for named in NAMED_SETS.values() if named.family == self.family)

    def lost_from(self, split: str) -> tuple[int, int]:
        """Return how many of the files that a split is drawn from were skipped, and how many there are."""
        if split == "train" and self.train is not None:
            return self.skipped_from_train, self.skipped_from_train + len(self.train)
        lost = len(self.skipped) - self.skipped_from_train
        return lost, lost + len(self.test)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.test.shape

    def for_training(self, rng: torch.Generator) -> tuple[Samples, Samples]:
        """Return training and test images. Data without splits holds out a fifth."""
        if not self.labelled:
            raise UserError(f"{self.name} has no labels, and training needs them. Sort its images into class folders.")
        if self.train is not None:
            return self.train, self.test
        if len(self.test) < 5:
            raise UserError(f"{self.name} has {len(self.test)} images: too few to train on and hold out a fifth.")
        test, train = self.test.split_groups(len(self.test) // 5, rng)
        if len(train) == 0:
            raise UserError(f"The images of {self.name} are all one group, so none can be held out from training.")
        return train, test

    def as_yes_or_no(self, label: int, name: str) -> Self:
        """Return the data with one question for each image: is it of this class?"""

        def asked(split: Samples) -> Samples:
            return replace(split, labels=(split.labels == label).long())

        train = None if self.train is None else asked(self.train)
        files = tuple(replace(file, holds_tags=True) for file in self.label_files)
        plain = replace(self, written_labels=dict(zip(yes_and_no(name), (0, 1), strict=True)), label_files=files)
        return replace(plain, test=asked(self.test), train=train, classes=yes_and_no(name))


def yes_and_no(label: str) -> tuple[str, str]:
    """Return the two classes of a question about one label."""
    return f"not {label}", label
