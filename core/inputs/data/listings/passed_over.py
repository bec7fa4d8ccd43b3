"""Files beside the images that may hold labels, and were not used. One that contradicts the labels stops a gate."""

import os
import re
from pathlib import Path

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.file_names import has_image_suffix, suffix_of
from faultlens.core.inputs.data.listings import label_studio
from faultlens.core.inputs.data.listings.agreement import disagreements
from faultlens.core.inputs.data.listings.label_tables import LABEL_SUFFIXES, LabelTable, read_table
from faultlens.core.inputs.data.listings.listing import Listing, part_named
from faultlens.core.inputs.data.listings.locating import Locator
from faultlens.core.inputs.data.text import folded, read_text

_WORKBOOKS = ("xls", "xlsx", "ods")
MAY_HOLD_LABELS = (*LABEL_SUFFIXES, *_WORKBOOKS, "mat")

_OF_PEOPLE = re.compile(r"label|correct|truth|review")
_OF_A_MODEL = re.compile(r"pred|submission|output|result|inference|logit|pseudo")
_MODELS_COLUMNS = re.compile(r"confidence|conf|score|prob|probability")
_FILES_SHOWN = 3
_HOW_TO_USE = "give it as --data: a CSV with the columns file and label"


def passed_over_notes(listing: Listing) -> list[Caveat]:
    has_splits = any(entry.split == "test" for entry in listing.entries)
    measured = [entry for entry in listing.entries if entry.split == "test" or not has_splits]
    labels = {os.path.normpath(listing.root / entry.name): entry.label or "" for entry in measured}
    notes = []
    unused = []
    for path in listing.passed_over:
        if not all(labels.values()):
            unused.append(path.name)
            continue
        table = _table_in(path)
        doubt = _contradiction(table, labels, listing.root) if table else _unreadable(path)
        if doubt:
            notes.append(Caveat(Code.OTHER_LABELS, doubt))
        elif table or part_named(path.stem):
            unused.append(path.name)
    if unused:
        text = f"No labels were read from {', '.join(unused[:_FILES_SHOWN])}. To use such a file, {_HOW_TO_USE}."
        notes.append(Caveat(Code.DATA_NOTE, text))
    return notes


def _table_in(path: Path) -> LabelTable | None:
    try:
        return read_table(path) if suffix_of(path.name) in LABEL_SUFFIXES else None
    except UserError:
        return None


def _contradiction(table: LabelTable, labels: dict[str, str], root: Path) -> str | None:
    if _holds_predictions(table):
        return None
    images = _images_of(table, labels, root)
    for column in (table.label_column, *table.rival_columns):
        theirs = dict(zip(images, table.column(column), strict=True))
        other = [theirs.get(image, "") for image in labels]
        if differing := disagreements(list(labels.values()), other):
            image, label = list(labels.items())[differing[0]]
            return (
                f"{table.path.name} was not used, and gives {len(differing):,} images other labels: "
                f"{os.path.basename(image)} is {other[differing[0]]!r} there, and {label!r} here. If it is right, give "
                "it as --data; if not, move it out of the folder."
            )
    return None


def _holds_predictions(table: LabelTable) -> bool:
    name = folded(table.path.stem)
    if label_studio.is_export(table.header) or "correct" in name or "truth" in name:
        return False
    has_scores = any(map(_MODELS_COLUMNS.fullmatch, table.header)) and not _OF_PEOPLE.search(name)
    return has_scores or bool(_OF_A_MODEL.search(name))


def _images_of(table: LabelTable, labels: dict[str, str], root: Path) -> list[str | None]:
    """Return the image of each row. The paths may start from the table's folder or from the data's."""
    locators = {folder: Locator(folder, confined=True) for folder in (table.path.parent, root)}
    part = part_named(table.path.stem)

    def image_of(written: str) -> str | None:
        for folder, locator in locators.items():
            try:
                found = locator.at(written) or locator.below(written, part)
            except UserError:  # several images have that name
                continue
            if found and (image := os.path.normpath(folder / found)) in labels:
                return image
        return None

    return [image_of(written) for written in table.column(table.file_column)]


def _unreadable(path: Path) -> str | None:
    """Doubt a sheet whose name says that it holds labels, unless a readable copy of it lies beside it."""
    name = folded(path.stem)
    if not _OF_PEOPLE.search(name) or _OF_A_MODEL.search(name):
        return None
    if suffix_of(path.name) in _WORKBOOKS:
        is_doubtful = not any(path.with_suffix(suffix).is_file() for suffix in (".csv", ".tsv"))
    else:
        is_doubtful = _names_images(path)
    if not is_doubtful:
        return None
    return (
        f"{path.name} may hold other labels than those in use, and cannot be read. If it is right, {_HOW_TO_USE}; if "
        "not, move it out of the folder."
    )


def _names_images(path: Path) -> bool:
    """Tell a sheet with columns of other names from a list of classes."""
    try:
        return any(map(has_image_suffix, re.split(r"[\s,;|\"]+", read_text(path).content)))
    except UserError:
        return False
