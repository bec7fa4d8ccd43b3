"""Test cases on disk, in shards: 8-bit images with their seeds, and a table with a row for each."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from safetensors import safe_open

from faultlens.core.base.formats import require_readable
from faultlens.core.store import files

Pixels = NDArray[np.uint8]  # [N, C, H, W]

_OPEN_SHARDS = 64


class CaseSet:
    """The complete shards of a folder, as they were when first read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._handles: dict[int, Any] = {}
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
        return pd.concat(self._tables.values(), ignore_index=True) if self._tables else pd.DataFrame()

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def index(self) -> "pd.Index[str]":
        """Finds a case's position from its id."""
        names: pd.Index[str] = pd.Index(self.table["case"])
        return names

    def view(self, rows: pd.DataFrame) -> "CaseSet":
        """Return the cases of some rows of `table`, whose columns may have been changed."""
        view = copy.copy(self)
        vars(view).pop("index", None)
        view.table, view._stored_rows = rows.reset_index(drop=True), self._stored(rows.index)
        return view

    def _stored(self, rows: ArrayLike) -> NDArray[np.int64]:
        wanted = np.asarray(rows, dtype=np.int64)
        return wanted if self._stored_rows is None else self._stored_rows[wanted]

    def row(self, position: int) -> dict[Any, Any]:
        return self.table.iloc[position].to_dict()

    def rows_of(self, names: "pd.Series[str]") -> list[int]:
        """Return the positions of the cases with these ids."""
        positions: list[int] = np.flatnonzero(self.table["case"].isin(names)).tolist()
        return positions

    def images(self, rows: ArrayLike) -> Pixels:
        return self._read("images", rows)

    def seeds(self, rows: ArrayLike) -> Pixels:
        return self._read("seeds", rows)

    @cached_property
    def _tables(self) -> dict[Path, pd.DataFrame]:
        return {path: files.read_table(path) for path in sorted(self.folder.glob("*.parquet"))}

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *map(len, self._tables.values())])

    def _read(self, key: str, rows: ArrayLike) -> Pixels:
        wanted = self._stored(rows)
        pixels = np.empty((len(wanted), *self.about["shape"]), dtype=np.uint8)
        shards = np.searchsorted(self._starts, wanted, side="right") - 1
        for shard in np.unique(shards).tolist():
            path = list(self._tables)[shard].with_suffix(".safetensors")
            with files.reading(path):
                stored = self._open(shard, path).get_slice(key)
                for place in np.flatnonzero(shards == shard):
                    pixels[place] = stored[int(wanted[place] - self._starts[shard])]
        return pixels

    def _open(self, shard: int, path: Path) -> Any:
        if shard not in self._handles:
            if len(self._handles) >= _OPEN_SHARDS:
                self._handles.clear()
            self._handles[shard] = safe_open(path, framework="np")
        return self._handles[shard]
