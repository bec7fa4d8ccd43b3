"""An export, read back as data."""

from dataclasses import replace
from pathlib import Path

from faultlens.core.base.errors import UserError
from faultlens.core.data.folder import read_listing
from faultlens.core.data.listing import list_table
from faultlens.core.engine.data import Data, Wanted
from faultlens.core.engine.samples import Samples
from faultlens.core.store.suites import TABLE, about_suite


def read_suite(folder: Path, wanted: Wanted) -> Data:
    """Return the cases as they are: they are at the model's size already, and their labels are indices."""
    about = about_suite(folder)
    data = read_listing(list_table(folder / TABLE, confined=True), folder.name, _as_stored(wanted))
    if data.skipped:  # a gate must not pass because the hard cases went missing
        raise UserError(f"The suite lacks {len(data.skipped):,} of its images, such as {data.skipped[0]}.")
    classes = tuple(about.get("classes", data.classes))
    differ = wanted.classes and wanted.classes != classes and not classes[0].isdigit()
    notes = ("The suite's class names are not the model's. Labels were matched by index.",) if differ else ()
    return replace(data, classes=classes, written_labels={}, notes=notes)


def read_originals(folder: Path, wanted: Wanted) -> Samples | None:
    """Return the seeds under their own labels; None for a suite that has been stripped of them."""
    try:
        listing = list_table(folder / TABLE, confined=True, columns=("seed_file", "seed_label"))
        return read_listing(listing, folder.name, _as_stored(wanted)).test
    except UserError:
        return None


def _as_stored(wanted: Wanted) -> Wanted:
    return Wanted(preprocessing=replace(wanted.preprocessing, resize=None, crop=None), channels=wanted.channels)
