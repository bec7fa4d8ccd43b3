"""An audit's data without the test images that have a copy."""

import io
import re

import numpy as np

from faultlens.core.base import UserError
from faultlens.core.reports.export.labels import arrays_file, sheet_text
from faultlens.core.results.copies import CLEAN_SPLIT, TABLE
from faultlens.core.store import files
from faultlens.core.store.run import Run


def file_name(run: Run) -> str:
    return "without-copies.npz" if arrays_file(run) else "without-copies.csv"


def without_copies(run: Run, name: str) -> tuple[bytes, int]:
    """Return a file of that name, and the number of its test images."""
    if CLEAN_SPLIT not in run.table_names():
        cause = "found no copies among its test images" if TABLE in run.table_names() else "did not look for copies"
        raise UserError(f"Run {run.id} {cause}, so there is no split to export.")
    sheet = run.table(CLEAN_SPLIT)
    kept = sheet.loc[sheet["split"] == "test", "file"]
    if not name.lower().endswith(".npz"):
        return sheet_text(sheet), len(kept)
    path = arrays_file(run)
    if path is None:
        raise UserError(f"Run {run.id} read no .npz that is still in its place. Export to a .csv file.")
    with files.reading(path), np.load(path) as stored:
        arrays = dict(stored)
    has_training = bool((sheet["split"] == "train").any())
    named = ([key for key in arrays if re.search(word, key, re.IGNORECASE)] for word in ("test", "val"))
    keys = next(filter(None, named), [] if has_training else list(arrays))
    count = len(run.table("label_file"))
    keys = [key for key in keys if arrays[key].shape[:1] == (count,)]
    if not any(arrays[key].ndim > 2 for key in keys):
        raise UserError(
            f"{path.name} does not hold the audited images in an array of their own. Export to a .csv file."
        )
    rows = [int(image.partition("/")[2]) for image in kept]
    content = io.BytesIO()
    np.savez(content, **arrays | {key: arrays[key][rows] for key in keys})
    return content.getvalue(), len(kept)
