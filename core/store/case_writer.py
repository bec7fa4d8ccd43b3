"""Streams test cases out to a folder of shards, which `CaseSet` reads."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import save

from faultlens.core.base.errors import UserError
from faultlens.core.base.formats import FORMAT
from faultlens.core.store import files
from faultlens.core.store.cases import Pixels

_SHARD_BYTES, _SHARD_ROWS = 4 << 20, 1500


class CaseWriter:
    """Shards start small and double, so that the first cases can be seen at once."""

    def __init__(self, folder: Path, about: Mapping[str, Any], *, go_on: bool = False) -> None:
        """With `go_on`, keep what an earlier attempt at the same work stored, and do not store those cases twice."""
        self.folder, self.checkpoints = folder, folder / "checkpoints"
        self._pending: list[tuple[Pixels, Pixels, pd.DataFrame]] = []
        self._shards = self._written_bytes = 0
        self._earlier: set[str] = set()
        record = json.loads(json.dumps({**about, "format": FORMAT}))
        if go_on and self._is_about(record):
            self._take_over()
        else:
            shutil.rmtree(folder, ignore_errors=True)
            files.write_json(folder / "about.json", record)

    def __enter__(self) -> "CaseWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()  # also on a cancel or an error: what was found is kept

    def add(self, images: Pixels, seeds: Pixels, table: pd.DataFrame) -> None:
        if self._earlier:
            new = np.array([name not in self._earlier for name in table["case"]], dtype=bool)
            images, seeds, table = images[new], seeds[new], table[new]
        if len(table):
            self._pending.append((images, seeds, table))
        rows, size = sum(len(part[0]) for part in self._pending), sum(part[0].nbytes for part in self._pending)
        if rows >= _SHARD_ROWS or size >= min(self._written_bytes, _SHARD_BYTES):
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        images, seeds, tables = zip(*self._pending, strict=True)
        # safetensors writes memory as it lies, and channels-last images lie in another order.
        pixels = {
            "images": np.ascontiguousarray(np.concatenate(images)),
            "seeds": np.ascontiguousarray(np.concatenate(seeds)),
        }
        stem = self.folder / f"{self._shards:06d}"
        files.write_bytes(stem.with_suffix(".safetensors"), save(pixels))
        files.write_table(stem.with_suffix(".parquet"), pd.concat(tables))  # last: it marks the shard complete
        self._pending.clear()
        self._shards += 1
        self._written_bytes += pixels["images"].nbytes

    def _is_about(self, record: dict[str, Any]) -> bool:
        with suppress(UserError):
            return files.read_json(self.folder / "about.json") == record
        return False

    def _take_over(self) -> None:
        """Keep the shards up to the first that is damaged. From there on, the work is done again."""
        tables = sorted(self.folder.glob("*.parquet"))
        for table in tables:
            pixels = table.with_suffix(".safetensors")
            if table.stem != f"{self._shards:06d}" or not files.is_whole(table) or not files.is_whole(pixels):
                shutil.rmtree(self.checkpoints, ignore_errors=True)  # first: they count on those shards
                break
            self._earlier.update(files.read_table(table)["case"])
            self._shards += 1
            self._written_bytes += pixels.stat().st_size // 2
        for table in reversed(tables[self._shards :]):
            table.unlink()
        for pixels in sorted(self.folder.glob("*.safetensors")):
            if not pixels.with_suffix(".parquet").exists():
                pixels.unlink()
