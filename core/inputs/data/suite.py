"""An export, read back as data."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Data
from faultlens.core.engine.data import DataRequirements, yes_and_no
from faultlens.core.inputs.data.class_names import are_placeholders, by_name, matching_note
from faultlens.core.inputs.data.folder import read_listing
from faultlens.core.inputs.data.listings.label_files import list_table
from faultlens.core.inputs.data.listings.label_tables import LabelTable, NoHeader, read_table
from faultlens.core.inputs.data.text import whole_number
from faultlens.core.store.suites import ABOUT, TABLE, about_suite


def read_suite(folder: Path, wanted: DataRequirements) -> Data:
    """Return every case, or refuse: a gate must not pass because the hard ones went missing."""
    about = about_suite(folder)
    table = read_table(folder / TABLE)
    if table.rows and not any(table.column(table.file_column)):
        raise UserError(f"{folder.name} was exported without its images, so it cannot be replayed.")
    data = _read(table, about, wanted)
    if data.skipped:
        raise UserError(f"The suite lacks {len(data.skipped):,} of its images, such as {data.skipped[0]}.")
    if len(data.test) < about.get("cases", 0):
        raise UserError(
            f"{TABLE} lists {len(data.test):,} cases, but {ABOUT} says that the suite has {about['cases']:,}. Export "
            f"it again; or, if rows were taken out on purpose, correct the count in {ABOUT}."
        )
    if "prediction" in table.header and len(table.rows[-1].cells) <= table.header.index("prediction"):
        raise UserError(f"The last row of {TABLE} is cut short. Export the suite again.")
    if "cases" not in about:
        images = len(list(folder.glob("cases/*.png")))
        if len(data.test) < images:
            raise UserError(
                f"{TABLE} lists {len(data.test):,} cases, but the suite has {images:,} images. Export it again."
            )
        text = f"The suite has no {ABOUT} with a count, so its {TABLE} was checked against its {images:,} images."
        data = replace(data, notes=(*data.notes, Caveat(Code.DATA_NOTE, text)))
    return data


def seed_files(folder: Path) -> dict[str, str]:
    """Return the file of each case's seed, by the case's own file. A clean mistake has none."""
    try:
        table = read_table(folder / TABLE, columns=("file", "seed_file"))
    except NoHeader:
        return {}
    pairs = zip(table.column(table.file_column), table.column(table.label_column), strict=True)
    return {case: seed for case, seed in pairs if seed}


def read_originals(folder: Path, wanted: DataRequirements) -> Data | None:
    """Return the seeds under their own labels; None for a suite that has none."""
    try:
        table = read_table(folder / TABLE, columns=("seed_file", "seed_label"))
        with_seeds = list(compress(table.rows, table.column(table.file_column)))  # a clean mistake has none
        return _read(replace(table, rows=with_seeds), about_suite(folder), wanted)
    except UserError:
        return None


def _read(table: LabelTable, about: dict[str, Any], wanted: DataRequirements) -> Data:
    """The images are at the model's size and scale already, and the labels are indices among the suite's classes."""
    folder = table.path.parent
    listing = list_table(table, confined=True)
    listing.entries = [entry._replace(split="test") for entry in listing.entries]
    listing.notes = list(table.notes)  # several cases may share a seed
    classes = tuple(about.get("classes", ()))
    known = None
    if any(whole_number(label) is None for label in listing.labels):  # a spreadsheet's user corrected one by its name
        known = classes or wanted.classes
    steps = replace(wanted.preprocessing, resize=None, crop=None)
    as_stored = DataRequirements(preprocessing=steps, channels=wanted.channels, classes=known)
    data = replace(read_listing(listing, folder.name, as_stored), written_labels={})
    if not classes:
        return data
    if data.labels_needed > len(classes):
        raise UserError(f"{TABLE} has the label {data.labels_needed - 1}, but {ABOUT} names {len(classes)} classes.")
    return _in_the_models_order(replace(data, classes=classes), wanted.classes)


def _in_the_models_order(data: Data, known: tuple[str, ...] | None) -> Data:
    is_one_label = data.classes == yes_and_no(data.classes[-1]) and len(data.classes) == 2
    if not known or known == data.classes or data.classes[0].isdigit() or is_one_label:
        return data
    try:
        places = by_name(data.classes, known)
    except UserError:  # a name that stands twice
        places = {}
    if len(set(places.values())) < len(data.classes):
        text = "The suite's class names are not the model's. Labels were matched by index."
        note = matching_note(text, is_guess=not (are_placeholders(known) or are_placeholders(data.classes)))
        return replace(data, notes=(*data.notes, note))
    moved = torch.tensor([places[name] for name in data.classes])
    return replace(data, classes=known, test=replace(data.test, labels=moved[data.test.labels]))
