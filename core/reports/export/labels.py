"""An audit's label file, with the corrections that its reviewers made."""

import re
import zipfile
from collections.abc import Iterator
from importlib.resources import files as package_files
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from faultlens.core.base import UserError
from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.reports.export import label_arrays, label_text
from faultlens.core.reports.export.suite import defused
from faultlens.core.results.audit import written_labels
from faultlens.core.store import files
from faultlens.core.store.reviews import Reviews, Verdict
from faultlens.core.store.run import Run

_NUMBER = re.compile(r"[-+]?[\d.,]*(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)  # or a lone sign: no formula either
_PLACE_IN_DATA = r"(train|val|test)/\d+"  # the name of an image that has no file
_DEPTHS = ("*", "*/*", "*/*/*")  # at which a folder may have its label file


class CorrectedLabels(NamedTuple):
    content: bytes
    corrected: int  # images
    warnings: list[str]


def file_name(run: Run) -> str:
    """Return a name for the corrected labels, in the form in which they can be audited."""
    arrays = arrays_file(run)
    return f"corrected-{arrays.name if arrays else run.summary['label_file']['name']}"


def how_to_renew_scores(run: Run) -> str:
    if arrays_file(run):
        return "To renew them, download the corrected labels, which come as a whole .npz, and audit that file."
    rows = run.table("label_file")
    if rows[str(run.summary["label_file"]["file_column"])].str.fullmatch(_PLACE_IN_DATA).all():
        return "To renew them, audit the same images with the corrected labels, which are listed by their place."
    if run.request.data.lower().endswith(".zip"):
        return "To renew them, unpack the zip, put the corrected labels with its images, and audit that file."
    return "To renew them, put the corrected labels in the data's folder, beside any label file, and audit that file."


def corrected_labels(run: Run, name: str) -> CorrectedLabels:
    """Return the labels as a file of that name holds them. Only a clean mistake's verdict changes a label."""
    if "label_file" not in run.summary:
        raise UserError(f"Run {run.id} has no label file to correct. Give a finished audit of images that have labels.")
    cases = Reviews(run).annotated(run.cases())
    mistakes = cases[cases["method"] == UNCHANGED]
    moved = mistakes[mistakes["label"] != mistakes["seed_label"]]
    written = written_labels(run.table("classes"))
    new_labels = {image: written[label] for image, label in zip(moved["seed"], moved["label"], strict=True)}

    as_arrays = name.lower().endswith(".npz")
    content = _as_arrays(run, new_labels) if as_arrays else _as_text(run, new_labels)
    is_invalid = mistakes["review"] == Verdict.INVALID
    invalid = int(is_invalid.sum())
    disputed = int(mistakes.loc[~is_invalid, "case"].isin(Reviews(run).disputed()).sum())
    guarded = 0 if as_arrays else sum(_safe(label) != label for label in new_labels.values())
    only_listed = not as_arrays and arrays_file(run)
    warnings = {
        "No clean mistake has been relabelled in Review, so the labels are as they were.": not new_labels,
        f"{invalid:,} images were judged not valid. Their rows are kept, with the labels that they had.": invalid,
        f"Reviewers disagree on {disputed:,} images, which keep the labels that they had.": disputed,
        f"{guarded:,} new labels got an apostrophe, so that a spreadsheet does not run them as formulas.": guarded,
        f"This file only lists the labels. For one that can be audited, export to {file_name(run)}.": only_listed,
    }
    return CorrectedLabels(content, len(new_labels), [sentence for sentence, holds in warnings.items() if holds])


def arrays_file(run: Run) -> Path | None:
    data = run.request.data
    if data in NAMED_SETS:
        shipped = Path(str(package_files("faultlens.assets") / "data" / f"{data}.npz"))
        return shipped if shipped.exists() else None
    return Path(data) if data.lower().endswith(".npz") and Path(data).is_file() else None


def _as_arrays(run: Run, new_labels: dict[str, str]) -> bytes:
    if (path := arrays_file(run)) is None:
        raise UserError(
            f"Only an .npz that is still in its place can be written again, and run {run.id} read {run.request.data}. "
            "Export to a .csv file."
        )
    rows = run.table("label_file").set_index("image")
    return label_arrays.with_new_labels(path, rows[str(run.summary["label_file"]["label_column"])], new_labels)


def _as_text(run: Run, new_labels: dict[str, str]) -> bytes:
    """Change the file that was audited. Where there is none, or it has changed since, write the rows that were read."""
    layout = run.summary["label_file"]
    rows = run.table("label_file")
    labels = str(layout["label_column"])
    names = str(layout["file_column"])
    new = [_safe(new_labels[image]) if image in new_labels else None for image in rows.pop("image")]
    audited = [label_text.AuditedRow(*row) for row in zip(rows[names], rows[labels], new, strict=True)]
    for original in _namesakes(Path(run.request.data), layout["name"]):
        if changed := label_text.with_new_labels(original, layout, audited):
            return changed

    # These two columns may be made of folders' and files' names. Each is read back as it was.
    rows[labels] = [row.new_label or _safe(row.label) for row in audited]
    rows[names] = rows[names].str.replace(r"^(?=[=+\-@])", "./", regex=True)
    delimiter = layout["delimiter"].strip(" ") or ","
    content = rows.to_csv(sep=delimiter, header=layout["header"], index=False, lineterminator="\n")
    return content.encode("utf-8" if content.isascii() else "utf-8-sig")  # or Excel garbles the other letters


def sheet_text(sheet: pd.DataFrame) -> bytes:
    """Return a label file whose first columns are `file` and `label`."""
    safe = sheet.map(lambda cell: _safe(cell) if isinstance(cell, str) else cell).rename(columns=_safe)
    safe["file"] = sheet["file"].str.replace(r"^(?=[=+\-@])", "./", regex=True)
    content = safe.to_csv(index=False, lineterminator="\n")
    return content.encode("utf-8" if content.isascii() else "utf-8-sig")


def _namesakes(data: Path, name: str) -> Iterator[bytes]:
    """Yield the content of each file that may be the label file."""
    with files.reading(data):
        if data.suffix.lower() == ".zip" and data.is_file():
            with zipfile.ZipFile(data) as archive:
                yield from (archive.read(one) for one in archive.namelist() if PurePosixPath(one).name == name)
        elif data.is_dir():
            found = (path for depth in _DEPTHS for path in data.glob(depth))
            yield from (path.read_bytes() for path in found if path.name == name and path.is_file())
        elif data.name == name and data.is_file():
            yield data.read_bytes()


def _safe(label: str) -> str:
    return label if _NUMBER.fullmatch(label) else str(defused(label))
