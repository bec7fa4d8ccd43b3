"""The ways in which a folder says what its images show: class folders, splits and label files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from faultlens.core.base import Caveat, Code
from faultlens.core.base.file_names import as_latin_1, has_image_suffix, suffix_of
from faultlens.core.inputs.data.class_names import names_a_class
from faultlens.core.inputs.data.listings.label_files import list_table
from faultlens.core.inputs.data.listings.label_studio import EXPORT_NAME
from faultlens.core.inputs.data.listings.label_tables import (
    LABEL_SUFFIXES,
    TEXT_SUFFIXES,
    LabelTable,
    NoHeader,
    read_labels_or_tags,
    read_table,
)
from faultlens.core.inputs.data.listings.listing import (
    Contents,
    Entry,
    Listing,
    Skipped,
    contents_of,
    images_below,
    part_named,
)
from faultlens.core.inputs.data.listings.passed_over import MAY_HOLD_LABELS, passed_over_notes
from faultlens.core.inputs.data.text import folded

_EXPORT_TABLE = "cases.csv"
_ALWAYS_LABELS = ("labels.csv", _EXPORT_TABLE)
_LABEL_STEMS = ("labels", "label", "metadata", "annotations", "ground truth", "groundtruth")
_ARCHIVES = ("zip", "tar", "gz", "tgz")
_CONTAINER = re.compile(r"(images?|imgs?|photos|pictures|data|jpe?g|png)\b.*")
_SHEET_FOLDER = re.compile(r"annotations?|labels?|meta ?(data)?|exports?|corrections?")
_FILES_SHOWN = 3
_FOLDERS_SHOWN = 5
_MAX_SHEETS = 50


def list_folder(root: Path, known: Sequence[str] | None = None, confined: bool = False) -> Listing:
    """List a folder for a model with the `known` classes. If `confined`, no label file may point outside it."""
    listing = _Reader(known, confined).listing(root)
    listing.notes += passed_over_notes(listing)
    return listing


@dataclass(frozen=True)
class _Reader:
    known: Sequence[str] | None
    confined: bool

    def listing(self, root: Path, in_split: bool = False) -> Listing:
        contents = contents_of(root)
        tables = _label_tables(root, contents)
        if tables:
            listing = self._from_tables(root, tables)
        elif self._only_wraps(root, contents, in_split):
            listing = self._from_only_folder(root / contents.folders[0], in_split)
        elif not in_split and _are_splits(root, contents.folders):
            listing = self._from_splits(root, contents)
        else:
            listing = _from_class_folders(root, contents, self.known)
        taken = [table.path for table in tables.values()]
        listing.passed_over += [path for path in _sheets(root, contents) if path not in (*taken, *listing.passed_over)]
        return listing

    def _only_wraps(self, root: Path, contents: Contents, in_split: bool) -> bool:
        """Say whether the one folder inside is the data set, as in a zip, and not its only class."""
        if len(contents.folders) != 1 or any(map(has_image_suffix, contents.files)):
            return False
        inner = contents_of(root / contents.folders[0])
        has_labels = any(name.lower() in _ALWAYS_LABELS for name in inner.files)
        name = as_latin_1(contents.folders[0])
        is_class = (in_split and not _is_container(name)) or names_a_class(name, self.known)
        return has_labels or not (inner.images and is_class)

    def _from_only_folder(self, folder: Path, in_split: bool) -> Listing:
        listing = self.listing(folder, in_split)
        if part_named(folder.name) == "train":
            listing.only_training = True
        if not listing.labels and not _is_container(folder.name):
            listing.note(
                f"{folder.name} is the only folder, and was not taken for a class. If it is one, give the model's "
                "class names as --classes."
            )
        return listing

    def _from_tables(self, root: Path, tables: dict[str | None, LabelTable]) -> Listing:
        listing = Listing(root)
        for part, table in tables.items():
            listing.include(list_table(table, self.confined), part if len(tables) > 1 else None)
        if len(tables) == 1:  # with a file for each split, the images of a third may well lie among them
            ((part, table),) = tables.items()
            listing.only_training = part == "train"
            _name_the_unlisted(listing, table.path)
        return listing

    def _from_splits(self, root: Path, contents: Contents) -> Listing:
        parts = {name: self.listing(root / name, in_split=True) for name in contents.folders if part_named(name)}
        training = [name for name in parts if part_named(name) == "train"]
        # A test folder without labels gives way to val.
        testing = sorted(set(parts) - set(training), key=lambda name: (not parts[name].labels, part_named(name), name))
        listing = Listing(root)
        for name in training:
            listing.include(parts[name], "train")
        used = list(training)
        if testing:
            listing.include(parts[testing[0]], "test")
            used.append(testing[0])
        others = [name for name in contents.folders if name not in used]
        unused = [f"{name}/" for name in others if images_below(root / name, depth=2)]
        unused += filter(has_image_suffix, contents.files)
        if unused:
            folders = " and ".join(f"{name}/" for name in used)
            listing.note(f"Only the images in {folders} are used, not {', '.join(unused[:_FOLDERS_SHOWN])}.")
        return listing


def _from_class_folders(root: Path, contents: Contents, known: Sequence[str] | None) -> Listing:
    listing = Listing(root)
    inside = {folder: images_below(root / folder) for folder in contents.folders}
    if all(_is_container(folder) for folder, images in inside.items() if images) and not _are_classes(inside):
        names = contents.images + [f"{folder}/{name}" for folder, images in inside.items() for name in images]
        listing.entries = [Entry(name, None, "test") for name in names]
        return listing
    for folder, images in inside.items():
        label = as_latin_1(folder)
        listing.labels.add(label)
        if not images and contents_of(root / folder).files:
            listing.imageless.add(label)
        listing.entries += [Entry(f"{folder}/{name}", label, "test") for name in images]
    packed = [name for name in contents.files if suffix_of(name) in _ARCHIVES and name.partition(".")[0] not in inside]
    if classes := [name for name in packed if names_a_class(name.partition(".")[0], known)]:
        text = f"{classes[0]} is named after a class, and its images are not measured. Unpack it, or move it away."
        listing.notes.append(Caveat(Code.PACKED_CLASS, text))
    elif packed:
        listing.note(f"{', '.join(packed[:_FILES_SHOWN])} lies beside the class folders, and is not unpacked.")
    listing.skipped = [Skipped(name, "it is in no class folder", "test") for name in contents.images]
    return listing


def _are_classes(inside: dict[str, list[str]]) -> bool:
    """Folders called `photo` and `image` are classes after all, if there are several and no digit numbers them."""
    filled = [folder for folder, images in inside.items() if images]
    return len(filled) > 1 and not any(part_named(folder) or re.search(r"\d", folder) for folder in filled)


def _is_container(name: str) -> bool:
    """Say whether a folder's name tells what kind of files it holds, and not what they show."""
    return bool(part_named(name) or _CONTAINER.fullmatch(folded(name)))


def _are_splits(root: Path, folders: list[str]) -> bool:
    """Tell splits from classes, one of which may well be called train."""
    splits = [name for name in folders if part_named(name)]
    inside = [contents_of(root / name) for name in splits]
    return bool(splits) and (len(splits) == len(folders) or any(map(_has_labels, inside)))


def _has_labels(split: Contents) -> bool:
    return len(split.folders) > len(split.images) or any(map(_is_label_name, split.files))


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _is_label_name(name: str) -> bool:
    means_labels = folded(_stem(name)) in _LABEL_STEMS or bool(EXPORT_NAME.fullmatch(name))
    return name.lower() in _ALWAYS_LABELS or (suffix_of(name) in LABEL_SUFFIXES and means_labels)


def _label_tables(root: Path, contents: Contents) -> dict[str | None, LabelTable]:
    """Return the label file of all images under None, or one under train and one under test.

    Only a name that means labels counts: a predictions.csv has the same columns, and would make any model perfect.
    """
    for name in contents.files:
        if name.lower() in _ALWAYS_LABELS:
            return {None: read_labels_or_tags(root / name)}
    found: dict[str | None, LabelTable] = {}
    for name in sorted(contents.files, key=lambda name: suffix_of(name) not in TEXT_SUFFIXES):
        # A train.parquet holds the images themselves.
        part = part_named(_stem(name)) if suffix_of(name) in LABEL_SUFFIXES and suffix_of(name) != "parquet" else None
        is_surely_labels = folded(_stem(name)) == "labels" and suffix_of(name) in TEXT_SUFFIXES
        may_be_labels = part or _is_label_name(name)
        if is_surely_labels or (may_be_labels and not _has_class_folders(root, contents)):
            with suppress(NoHeader):  # such as a labels.txt of class names, or a test.csv without labels
                found.setdefault(part, read_table(root / name))
    if None in found:
        return {None: found[None]}
    by_split = {"train": found.get("train"), "test": found.get("test") or found.get("val")}
    return {split: table for split, table in by_split.items() if table}


def _has_class_folders(root: Path, contents: Contents) -> bool:
    if _are_splits(root, contents.folders):
        return any(len(contents_of(root / name).folders) > 1 for name in contents.folders if part_named(name))
    classes = [name for name in contents.folders if not _is_container(name) and contents_of(root / name).images]
    return len(classes) > 1


def _name_the_unlisted(listing: Listing, table: Path) -> None:
    """Name the images that have no row, as when the file was cut short."""
    listed = {_comparable(name) for file in listing.label_files for name in file.images}
    labels = defaultdict[str, set[str | None]](set)
    for entry in listing.entries:
        labels[os.path.dirname(_comparable(entry.name))].add(entry.label)
    is_export = table.name.lower() == _EXPORT_TABLE
    # Where each folder holds one class, the other folders are classes too. Otherwise they may be masks or thumbnails.
    by_class = all(len(found) == 1 for found in labels.values()) and not is_export
    among = []
    elsewhere = []
    for name in filter(has_image_suffix, images_below(listing.root)):
        path = _comparable(name)
        if path in listed:
            continue
        if by_class or os.path.dirname(path) in labels:
            among.append(name)
        else:
            elsewhere.append(name)
    if part_named(table.stem) is not None:
        if among or elsewhere:
            listing.note(f"Only the images that {table.name} lists are used, not {len(among + elsewhere):,} others.")
        return
    listing.skipped += [Skipped(name, f"{table.name} has no row for it", "test") for name in among]
    if elsewhere and not is_export:
        listing.note(f"{len(elsewhere):,} images in other folders are not used, such as {elsewhere[0]}.")


def _comparable(path: str) -> str:
    """Return a path in the form in which Windows and macOS tell it from others."""
    return os.path.normpath(path).casefold()


def _sheets(root: Path, contents: Contents) -> list[Path]:
    """Return the files that may hold labels, in a folder or in one such as `annotations` inside it."""
    names = list(contents.files)
    for folder in contents.folders:
        if _SHEET_FOLDER.fullmatch(folded(folder)):
            names += [f"{folder}/{name}" for name in contents_of(root / folder).files]
    stems = {_stem(name) for name in contents.images}  # a file with an image's stem goes with that image
    sheets = [name for name in names if suffix_of(name) in MAY_HOLD_LABELS and _stem(name) not in stems]
    # Many files of one type, such as the boxes of each image, are no sheets.
    counts = Counter((os.path.dirname(name), suffix_of(name)) for name in sheets)
    return [root / name for name in sheets if counts[os.path.dirname(name), suffix_of(name)] <= _MAX_SHEETS]
