"""The label file as tables: its other columns for each image, and all its rows for writing it again."""

from collections.abc import Collection, Sequence

import pandas as pd

from faultlens.core.base.file_names import storable
from faultlens.core.engine import Data, Samples
from faultlens.core.engine.data import LabelFile
from faultlens.core.inputs.data.text import folded
from faultlens.core.results.audit import OWN_COLUMNS, LabelLayout

_SPLITS = "train|training|val|valid|validation|test|testing"


def other_columns(data: Data, samples: Samples) -> pd.DataFrame:
    """Return a row of text for each image. Of an image's repeated rows the first counts."""
    tables = []
    for file in _files_of(data, samples):
        others = [place for place in range(len(file.header)) if place not in (file.file_column, file.label_column)]
        table = pd.DataFrame(file.rows, index=file.images)[others]
        unused = [place for place in others if not file.header[place] and not table[place].any()]
        table = table.drop(columns=unused)
        names = [file.header[place] or f"column {place + 1}" for place in others if place not in unused]
        tables.append(table.set_axis(_distinct(names, OWN_COLUMNS), axis=1))
    if not tables:
        return pd.DataFrame(index=range(len(samples)))
    joined = pd.concat(tables)
    return joined[~joined.index.duplicated()].reindex(samples.ids).fillna("").reset_index(drop=True)


def slicing_columns(data: Data, samples: Samples, group: str | None, named: Sequence[str] | None) -> pd.DataFrame:
    """Return `other_columns`. One item is no slice, so `group` is left out unless the columns are `named`."""
    cells = other_columns(data, samples)
    if group and named is None:
        return cells[[name for name in cells.columns if folded(name) != folded(group)]]
    return cells


def decimal_mark(data: Data) -> str:
    """A spreadsheet parts cells by semicolons where the comma is its decimal mark."""
    return "," if any(file.delimiter == ";" for file in data.label_files) else "."


def label_rows(data: Data, samples: Samples, written: Sequence[str]) -> tuple[pd.DataFrame, LabelLayout]:
    """Return every row of the label file, under `image` and the numbers of its columns, and how it was laid out.

    For data without such a file, one is made of the whole split. `written` has each class as the data writes it.
    """
    files = _files_of(data, samples)
    file = files[0] if len(files) == 1 and not files[0].holds_tags else _made_up(data, samples, written)
    table = pd.DataFrame(file.rows).rename(columns=str).assign(image=file.images)
    layout = LabelLayout(
        name=storable(file.name),
        delimiter=file.delimiter,
        header=list(file.header),
        file_column=file.file_column,
        label_column=file.label_column,
    )
    return table, layout


def split_sheet(data: Data, test: Samples, written: Sequence[str]) -> pd.DataFrame:
    """Return the rows of a label file with these test images, and all the training images."""
    sheets = []
    for split, samples in (("train", data.train), ("test", test)):
        if samples is not None:
            own = {"file": samples.ids, "label": [written[label] for label in samples.labels.tolist()], "split": split}
            others = other_columns(data, samples)
            others = others.loc[:, ~others.apply(lambda cells: cells.str.fullmatch(_SPLITS, case=False)).all()]
            sheets.append(pd.DataFrame(own).join(others.set_axis(_distinct(list(others), own), axis=1)))
    return pd.concat(sheets, ignore_index=True).fillna("")


def _files_of(data: Data, samples: Samples) -> list[LabelFile]:
    ids = set(samples.ids)
    return [file for file in data.label_files if not ids.isdisjoint(file.images)]


def _made_up(data: Data, samples: Samples, written: Sequence[str]) -> LabelFile:
    split = data.test if data.train is None or samples.ids[0] in data.test.ids else data.train
    return LabelFile(
        name="labels.csv",
        delimiter=",",
        header=("file", "label"),
        rows=[[image, written[label]] for image, label in zip(split.ids, split.labels.tolist(), strict=True)],
        images=list(split.ids),
        file_column=0,
        label_column=1,
    )


def _distinct(names: Sequence[str], taken: Collection[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        start = f"{name} (label file)" if name in taken else name
        free = start
        number = 1
        while free in found:
            number += 1
            free = f"{start} ({number})"
        found.append(free)
    return found
