"""Lists images that need no labels. Their folders and sheets may tell the day or the camera instead."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from faultlens.core.base import UserError
from faultlens.core.base.file_names import suffix_of
from faultlens.core.engine.data import LabelFile
from faultlens.core.inputs.data.class_names import names_a_class
from faultlens.core.inputs.data.listings.label_files import list_table
from faultlens.core.inputs.data.listings.label_tables import (
    LABEL_SUFFIXES,
    LabelTable,
    read_labels_or_tags,
    read_without_labels,
)
from faultlens.core.inputs.data.listings.layouts import list_folder
from faultlens.core.inputs.data.listings.listing import Entry, Listing, contents_of, images_below


def list_sheet(path: Path, confined: bool = False) -> Listing:
    if table := read_without_labels(path):
        return _without_labels(list_table(table, confined))
    return list_table(read_labels_or_tags(path), confined)


def list_new_folder(root: Path, classes: Sequence[str] | None, confined: bool = False) -> Listing:
    """Labels are read where there are any. Otherwise every image counts, in whatever folder it lies."""
    contents = contents_of(root)
    if len(contents.folders) == 1 and not contents.files and not names_a_class(contents.folders[0], classes):
        return list_new_folder(root / contents.folders[0], classes, confined)
    sheets = {table.path.name.lower(): found for table in _sheets(root) if (found := _listed(table, confined))}
    if "labels.csv" not in sheets:
        listing = list_folder(root, classes, confined)
        if listing.label_files or any(names_a_class(label, classes) for label in listing.labels):
            return listing
    listing = Listing(root, [Entry(name, None, "test") for name in images_below(root)])
    for sheet in sheets.values():
        listing.label_files += sheet.label_files
        listing.notes += sheet.notes
        listing.skipped += sheet.skipped
    if not sheets and len({Path(entry.name).parent for entry in listing.entries}) > 1:
        listing.label_files.append(_of_folders([entry.name for entry in listing.entries]))
        listing.note("No folder is named after a class, so the images count as unlabelled, with the column folder.")
    return listing


def _sheets(root: Path) -> list[LabelTable]:
    found = []
    for name in contents_of(root).files:
        try:
            table = read_without_labels(root / name) if suffix_of(name) in LABEL_SUFFIXES else None
        except UserError:  # such as a JSON file of settings
            continue
        found += [table] if table else []
    return found


def _listed(table: LabelTable, confined: bool) -> Listing | None:
    """A sheet that names none of the images is about something else."""
    try:
        return list_table(table, confined)
    except UserError:
        return None


def _without_labels(listing: Listing) -> Listing:
    return replace(listing, entries=[Entry(entry.name, None, "test") for entry in listing.entries], labels=set())


def _of_folders(names: list[str]) -> LabelFile:
    rows = [[name, "", name.rpartition("/")[0]] for name in names]
    header = ("file", "label", "folder")
    return LabelFile(
        name="labels.csv", delimiter=",", header=header, rows=rows, images=names, file_column=0, label_column=1
    )
