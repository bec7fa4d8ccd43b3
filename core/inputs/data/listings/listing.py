"""Which image files a data set holds, and what it calls them."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.file_names import has_image_suffix, is_clutter, may_be_image
from faultlens.core.engine.data import LabelFile
from faultlens.core.inputs.data.text import folded
from faultlens.core.store.workspace import PIXEL_CACHE

LAYOUT = "Expected a folder for each class (cats/1.jpg), those under train/ and test/, a labels.csv, or just images."
_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
_PLACEHOLDER = re.compile(r"\.(.+)\.icloud|(.+)\.dvc")  # for a file that has not been fetched
_DEEPEST = 64  # folders inside folders
_PART_NAME = re.compile(rf"(?:seg )?({'|'.join(_PARTS)}) ?(?:set|data|split|images?|imgs?|labels?|annotations?)?")


class Entry(NamedTuple):
    name: str  # relative to the listing's root
    label: str | None
    split: str  # train or test


class Skipped(NamedTuple):
    name: str
    cause: str
    split: str


@dataclass
class Listing:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)  # also those that no image has
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[Caveat] = field(default_factory=list)
    imageless: set[str] = field(default_factory=set)  # labels whose folders hold only other files
    only_training: bool = False  # by the name of its folder or label file
    label_files: list[LabelFile] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)  # files that may hold labels, and were not used
    classes: list[str] | None = None  # in their order, where the data gives its labels one

    def note(self, text: str) -> None:
        """Say what was done, where that leaves every figure right."""
        self.notes.append(Caveat(Code.DATA_NOTE, text))

    def include(self, inner: "Listing", split: str | None = None) -> None:
        """Add the listing of a folder inside this one, all under `split` if one is given."""
        start = "".join(f"{part}/" for part in inner.root.relative_to(self.root).parts)
        for name, label, own_split in inner.entries:
            self.entries.append(Entry(_joined(start, name), label, split or own_split))
        for name, cause, own_split in inner.skipped:
            self.skipped.append(Skipped(_joined(start, name), cause, split or own_split))
        for file in inner.label_files:
            self.label_files.append(replace(file, images=[name and _joined(start, name) for name in file.images]))
        self.labels |= inner.labels
        self.imageless |= inner.imageless
        self.notes += inner.notes
        self.passed_over += inner.passed_over


class Contents(NamedTuple):
    folders: list[str]
    files: list[str]

    @property
    def images(self) -> list[str]:
        """Its files that may be images. One that shares an image's stem, such as its boxes, goes with that image."""
        stems = {os.path.splitext(name)[0] for name in self.files if has_image_suffix(name)}
        return [
            name
            for name in self.files
            if has_image_suffix(name) or (may_be_image(name) and os.path.splitext(name)[0] not in stems)
        ]


def part_named(name: str) -> str | None:
    """Return train, val or test for a name such as `Training`, `val_images` or `testLabels`."""
    match = _PART_NAME.fullmatch(folded(name))
    return _PARTS[match[1]] if match else None


def split_of(part: str | None) -> str:
    return "train" if part == "train" else "test"


def contents_of(folder: Path) -> Contents:
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, _is_folder(entry)) for entry in scan)
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    folders = [name for name, is_folder in entries if is_folder and not is_clutter(name)]
    folders = [name for name in folders if not os.path.exists(folder / name / PIXEL_CACHE)]  # a workspace is no class
    files = {name for name, is_folder in entries if not is_folder and not is_clutter(name)}
    for name, _ in entries:
        if placeholder := _PLACEHOLDER.fullmatch(name):
            awaited = placeholder[1] or placeholder[2]
            if has_image_suffix(awaited):
                files.add(awaited)  # so that it is named as missing
    return Contents(folders, sorted(files))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def images_below(folder: Path, depth: int = _DEEPEST, above: frozenset[Path] = frozenset()) -> list[str]:
    """Return the images in a folder and in those inside it, down to `depth`. A link back up is not followed."""
    place = folder.resolve()
    if place in above:
        return []
    contents = contents_of(folder)
    found = contents.images
    if depth == 0:
        return found
    for inner in contents.folders:
        found += [f"{inner}/{name}" for name in images_below(folder / inner, depth - 1, above | {place, place.parent})]
    return found


def _joined(start: str, name: str) -> str:
    return name if os.path.isabs(name) else start + name
