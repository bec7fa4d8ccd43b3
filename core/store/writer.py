"""Lays out a run's folder, as docs/formats.md shows it. A study's `run` decides what goes in."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import BaseFileLock

from faultlens.core.base import Request, UserError
from faultlens.core.base.formats import FORMAT
from faultlens.core.store import files, locks
from faultlens.core.store.references import REFERENCE_FILE
from faultlens.core.store.run import PATCH_FILE, WEIGHTS_FILE, Run
from faultlens.core.store.status import State, Status

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.store.cases import Pixels

_PROGRESS_INTERVAL = 0.25  # seconds


def create_run(folder: Path, request: Request) -> Run:
    """Make the folder of a queued run."""
    now = time.time()
    files.write_json(folder / "status.json", asdict(State(Status.QUEUED, created=now, updated=now)))
    files.write_json(folder / "request.json", request.to_json())  # last: it makes the folder a run
    return Run(folder)


def requeue(run: Run, held: BaseFileLock | None = None) -> None:
    """Queue a run that has stopped or waited, for a worker to take up. A `held` lock is released."""
    lock = held or locks.acquire(run.folder)
    try:
        (run.folder / "cancel").unlink(missing_ok=True)
        state = State(Status.QUEUED, created=run.created.timestamp(), updated=time.time())
        files.write_json(run.folder / "status.json", asdict(state))
    finally:
        lock.release()


class RunWriter:
    """Holds the run's lock from its creation until the `with` block ends."""

    def __init__(self, run: Run, held: BaseFileLock | None = None) -> None:
        self.run = run
        self._lock = held or locks.acquire(run.folder)
        self._state = State(Status.QUEUED, created=run.created.timestamp())
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def start(self, env: Mapping[str, Any]) -> None:
        """Begin the work. An interrupted attempt's cases, parts and checkpoints are kept; the rest is made anew.

        Once there are weights, the training is not repeated, so the tables and pictures that are whole stay too.
        """
        for left in list(self.run.folder.rglob(".*.tmp")):
            if "reviews" not in left.relative_to(self.run.folder).parts:  # a reviewer may be writing just now
                left.unlink(missing_ok=True)
        is_trained = self.run.has_weights
        for made in (*self.run.folder.glob("tables/*"), *self.run.folder.glob("pictures/*")):
            if not (is_trained and files.is_whole(made)):
                made.unlink()
        files.write_json(self.run.folder / "env.json", env)
        self._update(status=Status.RUNNING, findings=())

    def progress(self, fraction: float, stage: str) -> None:
        if stage != self._state.stage or time.time() - self._state.updated >= _PROGRESS_INTERVAL:
            self._update(progress=fraction, stage=stage)

    def cancel_requested(self) -> bool:
        return self.run.cancel_requested

    def table(self, name: str, table: "pd.DataFrame") -> None:
        files.write_table(self.run.folder / "tables" / f"{name}.parquet", table)

    def pictures(self, name: str, pixels: "Pixels") -> None:
        """Store a few images [N, C, H, W] to show."""
        from safetensors.numpy import save

        files.write_bytes(self.run.folder / "pictures" / f"{name}.safetensors", save({"images": pixels.copy("C")}))

    def reference(self, content: bytes) -> None:
        files.write_bytes(self.run.folder / REFERENCE_FILE, content)

    def patch(self, png: bytes) -> None:
        files.write_bytes(self.run.folder / PATCH_FILE, png)

    def cases_folder(self, scratch: str | None = None) -> Path:
        """Where the run's cases go, or those of a named working set that is deleted when the run is done."""
        return self.run.folder / "scratch" / scratch if scratch else self.run.folder / "cases"

    def checkpoints_folder(self) -> Path:
        return self.run.folder / "checkpoints"

    def weights(self, weights: bytes) -> None:
        files.write_bytes(self.run.folder / WEIGHTS_FILE, weights, durable=True)

    def record(self, name: str, record: Mapping[str, Any]) -> None:
        """Store what goes with the weights, such as `model.json`."""
        files.write_json(self.run.folder / name, {**record, "format": FORMAT})

    def estimated(self, words: str) -> None:
        self._update(estimate=words)

    def headline(self, words: str) -> None:
        if words != self._state.headline:
            self._update(headline=words)

    def finding(self, sentence: str) -> None:
        self._update(findings=[*self._state.findings, sentence])

    def part(self, key: str, request: Request) -> Run:
        """Return the sub-run under `key`: as it is if an earlier attempt finished it, otherwise queued to go on."""
        part = Run(self.run.folder / "parts" / key)
        if part.is_whole():
            return part
        return create_run(part.folder, request)

    def piece(self, key: str, record: Mapping[str, Any], tensors: bytes) -> None:
        """Store an experiment's finished task, which is not a run of its own."""
        files.write_bytes(self.run.folder / "pieces" / f"{key}.safetensors", tensors)
        files.write_json(
            self.run.folder / "pieces" / f"{key}.json", {**record, "format": FORMAT, "bytes": len(tensors)}
        )

    def finished_piece(self, key: str) -> dict[str, Any] | None:
        """Return what an earlier attempt stored under `key`, if it is whole."""
        path = self.run.folder / "pieces" / f"{key}.json"
        with suppress(UserError, OSError):
            record = files.read_json(path)
            return record if path.with_suffix(".safetensors").stat().st_size == record["bytes"] else None
        return None

    def piece_tensors(self, key: str) -> bytes:
        return files.read_bytes(self.run.folder / "pieces" / f"{key}.safetensors")

    def finish(self, summary: Mapping[str, Any]) -> None:
        files.write_json(self.run.folder / "summary.json", summary)
        self._update(status=Status.DONE, progress=1.0, stage="", findings=())
        for working in ("scratch", "checkpoints", "cases/checkpoints"):
            shutil.rmtree(self.run.folder / working, ignore_errors=True)

    def stop(self, status: Status, error: str | None = None, details: str = "", *, is_refused: bool = False) -> None:
        """End as failed or cancelled. `details`, such as a traceback, go to the log."""
        with suppress(OSError):  # on a full disk the run then reads as crashed, and can be resumed all the same
            self._update(status=status, error=error, is_refused=is_refused)
            if details:
                self.log(details)

    def log(self, details: str) -> None:
        with (self.run.folder / "log.txt").open("a", encoding="utf-8") as log:
            log.write(details)

    def _update(self, **changes: Any) -> None:
        self._state = replace(self._state, updated=time.time(), seconds=time.monotonic() - self._started, **changes)
        files.write_json(self.run.folder / "status.json", asdict(self._state))
