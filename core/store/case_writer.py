"""Streams test cases out to a folder of shards, which `CaseSet` reads."""

import json
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from faultlens.core.base import UserError
from faultlens.core.base.formats import FORMAT
from faultlens.core.store import files
from faultlens.core.store.cases import CaseSet, Pixels

_SHARD_BYTES = 4 << 20
_SHARD_ROWS = 1500
_SHARD_COUNT = "shards.json"


class CaseWriter:
    """Shards start small and double, so that the first cases can be seen at once."""

    def __init__(self, folder: Path, about: Mapping[str, Any], *, go_on: bool = False) -> None:
        """With `go_on`, keep what an earlier attempt at the same work stored, and do not store those cases twice."""
        self.folder = folder
        self.checkpoints = folder / "checkpoints"
        self._set_aside = folder / "set-aside"
        self._pending: list[tuple[Pixels, Pixels, pd.DataFrame]] = []
        self._shards = 0
        self._written_bytes = 0
        self._earlier: set[str] = set()
        record = json.loads(json.dumps({**about, "format": FORMAT}))
        if go_on and not self._is_about_other_work(record):
            self._take_over()
        else:
            shutil.rmtree(folder, ignore_errors=True)
        if not files.is_whole(folder / "about.json"):
            files.write_json(folder / "about.json", record)

    def __enter__(self) -> "CaseWriter":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.flush()  # also on a cancel or an error: what was found is kept
        if error is None and self._set_aside.exists():
            self._take_back()

    def add(self, images: Pixels, seeds: Pixels, table: pd.DataFrame) -> None:
        if self._earlier:
            new = np.array([name not in self._earlier for name in table["case"]], dtype=bool)
            images = images[new]
            seeds = seeds[new]
            table = table[new]
        if len(table):
            self._pending.append((images, seeds, table))
        rows = sum(len(pixels) for pixels, _, _ in self._pending)
        size = sum(pixels.nbytes for pixels, _, _ in self._pending)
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

    def _is_about_other_work(self, record: dict[str, Any]) -> bool:
        with suppress(UserError):  # a damaged record is no reason to throw the cases away
            return files.read_json(self.folder / "about.json") | {"format": FORMAT} != record
        return False

    def _take_over(self) -> None:
        """Keep the shards up to the first that is damaged or lost. From there on, the work is done again."""
        tables = sorted(self.folder.glob("[!.]*.parquet"))
        for table in tables:
            if table.stem != f"{self._shards:06d}" or not _is_whole_shard(table):
                break
            self._earlier.update(files.read_table(table)["case"])
            self._shards += 1
            self._written_bytes += table.with_suffix(".safetensors").stat().st_size // 2
        stray_pixels = sorted(self.folder.glob("[!.]*.safetensors"))[self._shards :]
        if len(tables) > self._shards or self._checkpoint_counts_more():
            shutil.rmtree(self.checkpoints, ignore_errors=True)  # first: they count on those shards
        for table in reversed(tables[self._shards :]):
            if _is_whole_shard(table):
                aside = self._set_aside / f"{table.stem}-{secrets.token_hex(3)}"
                for suffix in (".safetensors", ".parquet"):
                    files.write_bytes(aside.with_suffix(suffix), table.with_suffix(suffix).read_bytes())
            table.unlink()
        for pixels in stray_pixels:
            pixels.unlink()

    def _checkpoint_counts_more(self) -> bool:
        """Say whether the last shards were lost since a checkpoint was saved."""
        with suppress(UserError):
            return bool(files.read_json(self.checkpoints / _SHARD_COUNT)["shards"] > self._shards)
        return False

    def before_checkpoint(self) -> None:
        """Write out the cases that a checkpoint is about to count on."""
        self.flush()
        files.write_json(self.checkpoints / _SHARD_COUNT, {"shards": self._shards})

    def _take_back(self) -> None:
        """Store the cases of later shards that were not found again, as after a search against the clock."""
        for table in sorted(filter(_is_whole_shard, self._set_aside.glob("[!.]*.parquet"))):
            self._earlier = set(CaseSet(self.folder).columns("case")["case"])
            pixels = load_file(table.with_suffix(".safetensors"))
            self.add(pixels["images"], pixels["seeds"], files.read_table(table))
            self.flush()
        shutil.rmtree(self._set_aside)


def _is_whole_shard(table: Path) -> bool:
    return files.is_whole(table) and files.is_whole(table.with_suffix(".safetensors"))
