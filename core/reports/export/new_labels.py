"""The labels that people gave to new images, as data that `audit` and `harden` read.

The fair sample becomes the test split, and every other label the training split. So a ranked pick never counts
towards an accuracy.
"""

import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from faultlens.core.base import UserError
from faultlens.core.base.pictures import png
from faultlens.core.reports.export.labels import sheet_text
from faultlens.core.results.audit import OWN_COLUMNS, written_labels
from faultlens.core.results.monitoring import IMAGE_COLUMNS
from faultlens.core.store import labelling
from faultlens.core.store.cases import Pixels
from faultlens.core.store.reviews import Verdict
from faultlens.core.store.run import Run


class NewLabels(NamedTuple):
    content: bytes
    beside: dict[str, bytes]  # images that have no file yet, by their path from the sheet's folder
    labelled: int
    warnings: list[str]


def file_name(monitor: Run) -> str:
    """It is not labels.csv, beside which every other image of the folder would count as skipped."""
    return "labelled.csv" if monitor.summary["images_folder"] else "labelled.npz"


def new_labels(monitor: Run, name: str, folder: Path | None = None) -> NewLabels:
    """The sheet's paths start from `folder`, in which it will lie; by default from that of the images."""
    given = labelling.every_label(monitor)
    rows = given[given["review"] == Verdict.RELABELLED].sort_values("image").reset_index(drop=True)
    if rows.empty:
        raise UserError(f"No image of run {monitor.id} is labelled yet. Label some on the dashboard's Review page.")
    rows["split"] = np.where(rows["is_fair"], "test", "train")
    left_out = given["review"].value_counts()
    warnings = [
        f"{left_out[verdict]:,} images are left out, since they {why}. So an audit of this file scores a little higher."
        for verdict, why in ((Verdict.INVALID, "show none of the classes"), (Verdict.UNSURE, "are unsure"))
        if verdict in left_out
    ]
    if name.lower().endswith(".npz"):
        return NewLabels(_as_arrays(monitor, rows), {}, len(rows), warnings)
    beside = {}
    paths = rows["image"]
    if (root := monitor.summary["images_folder"]) is None:
        paths = pd.Series([f"{Path(name).stem}-images/{number:06d}.png" for number in rows.index])
        beside = dict(zip(paths, map(png, _pixels(monitor, rows)), strict=True))
    elif folder is not None:
        paths = paths.map(lambda image: _path_from(folder, Path(root, image)))
    others = monitor.table("images").set_index("image").drop(columns=[*OWN_COLUMNS, *IMAGE_COLUMNS], errors="ignore")
    sheet = pd.DataFrame({"file": paths, "label": _as_written(monitor, rows["label"]), "split": rows["split"]})
    others = others.reindex(rows["image"], columns=[name for name in others.columns if name.casefold() not in sheet])
    return NewLabels(sheet_text(sheet.join(others.reset_index(drop=True))), beside, len(rows), warnings)


def _as_written(monitor: Run, labels: "pd.Series[int]") -> "pd.Series[str]":
    """Names alone say which class is which only to a model that knows them, or if they are all there."""
    summary = monitor.summary
    names = summary["class_keys"]
    if not summary["has_class_names"]:
        names = written_labels(monitor.table("classes"))
        if labels.nunique() < len(names):
            return labels.astype(str)
    return labels.map(dict(enumerate(names)))


def _as_arrays(monitor: Run, rows: pd.DataFrame) -> bytes:
    arrays = {}
    for split, own in rows.groupby("split"):
        arrays[f"x_{split}"] = _pixels(monitor, own).transpose(0, 2, 3, 1)
        arrays[f"y_{split}"] = own["label"].to_numpy(np.int64)
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    return content.getvalue()


def _pixels(monitor: Run, rows: pd.DataFrame) -> Pixels:
    cases = {run.id: run.cases() for run in (monitor, *labelling.picks_from(monitor))}
    return np.concatenate([cases[run].images([row]) for run, row in zip(rows["run"], rows["row"], strict=True)])


def _path_from(folder: Path, image: Path) -> str:
    on_one_drive = image.anchor == folder.anchor
    return Path(os.path.relpath(image, folder) if on_one_drive else image).as_posix()
