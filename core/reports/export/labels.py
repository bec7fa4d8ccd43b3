"""An audit's label file, with the corrections that its reviewers made."""

import re
from typing import NamedTuple

import pandas as pd

from faultlens.core.base.errors import UserError
from faultlens.core.base.results import UNCHANGED
from faultlens.core.reports.export.suite import defused
from faultlens.core.store.reviews import Reviews, Verdict
from faultlens.core.store.run import Run

_NUMBER = re.compile(r"[-+]?[\d.,]*(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)  # or a lone sign: no formula either


class CorrectedLabels(NamedTuple):
    name: str  # of the file that it may replace
    content: bytes
    corrected: int  # images
    warnings: list[str]


def written_labels(classes: pd.DataFrame) -> list[str]:
    """Return each class as the data writes it, or would: by its index if the others are, and else by its name."""
    written = classes["label_in_data"]
    known = classes[written != ""]
    are_indices = (known["label_in_data"] == known["index"].astype(str)).all()
    return written.where(written != "", classes["index"].astype(str) if are_indices else classes["name"]).tolist()


def corrected_labels(run: Run) -> CorrectedLabels:
    """Return every row of the label file, in its order. Only a clean mistake's verdict changes a label."""
    layout = run.summary.get("label_file")
    if layout is None:
        raise UserError(f"Run {run.id} has no label file to correct. Give a finished audit of images that have labels.")
    cases = Reviews(run).annotated(run.cases())
    mistakes = cases[cases["method"] == UNCHANGED]
    moved = mistakes[mistakes["label"] != mistakes["seed_label"]]
    written = written_labels(run.table("classes"))
    new_labels = {image: written[label] for image, label in zip(moved["seed"], moved["label"], strict=True)}

    rows = run.table("label_file")
    images = rows.pop("image")
    labels = str(layout["label_column"])
    files = str(layout["file_column"])
    rows[labels] = images.map(new_labels).where(images.isin(new_labels), rows[labels])
    rows[files] = rows[files].str.replace(r"^(?=[=+\-@])", "./", regex=True)  # the same file, and no formula
    rows = pd.concat([pd.DataFrame([layout["header"]], columns=rows.columns), rows])
    safe = rows.map(lambda cell: cell if _NUMBER.fullmatch(cell) else defused(cell))
    content = safe.to_csv(sep=layout["delimiter"].strip(" ") or ",", header=False, index=False, lineterminator="\n")

    invalid = int((mistakes["review"] == Verdict.INVALID).sum())
    disputed = int(mistakes["case"].isin(Reviews(run).disputed()).sum())
    guarded = int((safe != rows).to_numpy().sum())
    warnings = {
        "No clean mistake has been relabelled in Review, so the labels are as they were.": not new_labels,
        f"{invalid:,} images were judged not valid. Their rows are kept, with the labels that they had.": invalid,
        f"Reviewers disagree on {disputed:,} images, which keep the labels that they had.": disputed,
        f"{guarded:,} cells got an apostrophe, so that a spreadsheet does not run them as formulas.": guarded,
    }
    held = [sentence for sentence, holds in warnings.items() if holds]
    encoding = "utf-8" if content.isascii() else "utf-8-sig"  # without the mark, Excel garbles the other letters
    return CorrectedLabels(layout["name"], content.encode(encoding), len(new_labels), held)
