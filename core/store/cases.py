"""Test cases on disk, in shards: 8-bit images with their seeds, and a table with a row for each."""

import copy
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from safetensors import safe_open

from faultlens.core.base import UserError
from faultlens.core.base.formats import require_readable
from faultlens.core.store import files

Pixels = NDArray[np.uint8]  # [N, C, H, W]

_MEASURES = ("confidence", "seed_confidence", "l0", "l2", "linf", "ssim", "zol", "fol", "fol_exact", "deepgini")
# What a table without rows has, so that code which reads it works for a model that nothing broke.
_COLUMNS = {
    **dict.fromkeys(("case", "seed", "chain", "method"), "str"),
    **dict.fromkeys(("label", "prediction"), "int64"),
    **dict.fromkeys(_MEASURES, "float32"),
    "repaired": "bool",
}


class CaseSet:
    """The complete shards of a folder, as they were when first read."""

    def __init__(self, folder: Path, made: int | None = None) -> None:
        """`made` is how many a finished run stored. Fewer are refused, as a gap between shards is."""
        self.folder = folder
        self.made = made
        self._stored_rows: NDArray[np.int64] | None = None  # set in a view

    @cached_property
    def about(self) -> dict[str, Any]:
        """What the cases were made from: model, data, split, classes, image shape and threat."""
        record = files.read_json(self.folder / "about.json")
        require_readable(record, str(self.folder))
        return record

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per case. A row's position is what `images` and `seeds` take."""
        return self._joined(None)

    def columns(self, *names: str) -> pd.DataFrame:
        """Return some columns of `table`, without reading the others if it has not been read."""
        return self.table.reindex(columns=names) if "table" in vars(self) else self._joined(list(names))

    def __len__(self) -> int:
        return int(self._starts[-1]) if self._stored_rows is None else len(self._stored_rows)

    @cached_property
    def index(self) -> "pd.Index[str]":
        """Finds a case's position from its id."""
        names: pd.Index[str] = pd.Index(self.table["case"])
        return names

    def view(self, rows: pd.DataFrame) -> Self:
        """Return the cases of some rows of `table`, whose columns may have been changed."""
        _ = self._starts  # so that the view has the same shards, even if more are written
        view = copy.copy(self)
        vars(view).pop("index", None)
        view.table = rows.reset_index(drop=True)
        view._stored_rows = self._stored(rows.index)
        return view

    def by_shard(self) -> Iterator["CaseSet"]:
        """Yield all stored cases in order, as views that each hold no more than one shard's table."""
        # An audit's cases are of several kinds, and not every shard has each kind's columns.
        columns = list(dict.fromkeys(name for path in self._paths for name in files.column_names(path)))
        for path, start in zip(self._paths, self._starts, strict=False):
            table = files.read_table(path).reindex(columns=columns)
            yield self.view(table.set_axis(table.index + start))

    def row(self, position: int) -> dict[Any, Any]:
        return self.table.iloc[position].to_dict()

    def rows_of(self, names: "pd.Series[str]") -> list[int]:
        """Return the positions of the cases with these ids."""
        positions: list[int] = np.flatnonzero(self.table["case"].isin(names)).tolist()
        return positions

    def images(self, rows: ArrayLike) -> Pixels:
        """Return the changed images of the cases in these rows, as uint8 [N, C, H, W]."""
        return self._read("images", rows)

    def seeds(self, rows: ArrayLike) -> Pixels:
        """Return the originals that they were made from."""
        return self._read("seeds", rows)

    @cached_property
    def _paths(self) -> list[Path]:
        paths = sorted(self.folder.glob("[!.]*.parquet"))
        for number, path in enumerate(paths):
            expected = self.folder / f"{number:06d}.parquet"
            if path != expected and not expected.exists():
                raise UserError(f"Some cases are lost: there is no {expected}.{files.remedy(expected)}")
        return [self.folder / f"{number:06d}.parquet" for number in range(len(paths))]

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        starts = np.cumsum([0, *map(files.count_rows, self._paths)])
        if self.made is not None and starts[-1] < self.made:
            raise UserError(
                f"Some cases are lost: {self.folder} has {starts[-1]:,} of the {self.made:,} that were stored."
                f"{files.remedy(self.folder)}"
            )
        return starts

    def _joined(self, columns: list[str] | None) -> pd.DataFrame:
        if not self._starts[-1]:
            return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS).reindex(columns=columns)
        return pd.concat([files.read_table(path, columns) for path in self._paths], ignore_index=True)

    def _stored(self, rows: ArrayLike) -> NDArray[np.int64]:
        wanted = np.asarray(rows, dtype=np.int64)
        count = len(self)
        if (outside := wanted[(wanted < -count) | (wanted >= count)]).size:
            raise IndexError(f"There is no case in row {outside[0]}: there are {count:,}, and rows count from 0.")
        wanted = np.where(wanted < 0, wanted + count, wanted)
        return wanted if self._stored_rows is None else self._stored_rows[wanted]

    def _read(self, key: str, rows: ArrayLike) -> Pixels:
        wanted = self._stored(rows)
        pixels = np.empty((len(wanted), *self.about["shape"]), dtype=np.uint8)
        shards = np.searchsorted(self._starts, wanted, side="right") - 1
        for shard in np.unique(shards).tolist():
            path = self._paths[shard].with_suffix(".safetensors")
            with files.reading(path), files.opened(path), safe_open(path, framework="np") as file:
                stored = file.get_slice(key)
                for place in np.flatnonzero(shards == shard):
                    pixels[place] = stored[int(wanted[place] - self._starts[shard])]
        return pixels
