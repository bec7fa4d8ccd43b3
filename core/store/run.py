"""A read-only view of a run's folder, which any process may open at any time."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from faultlens.core.base import Request, UserError, unknown
from faultlens.core.base.model_names import CYCLEGAN
from faultlens.core.store import files, locks
from faultlens.core.store.migrations import upgraded_request
from faultlens.core.store.status import State, Status

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.store.cases import CaseSet, Pixels

WEIGHTS_FILE = "model.safetensors"
PATCH_FILE = "patch.png"
MONITOR = "monitor"  # the study of new images
_STORED_SUFFIXES = (".json", ".parquet", ".png", ".safetensors")
_FILE_KEYS = ("weights", "patch", "stored_reference")  # of a result, that name a file of the run
ID_TIME = "%Y%m%d-%H%M%S"
_TIME_TO_START = 20.0  # seconds for a worker to take a queued run's lock


class Run:
    """One run of a study. `summary` is its result, with the same keys as the command's `--json`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}>"

    @cached_property
    def id(self) -> str:
        return f"{self.parent.id}.{self.folder.name}" if self.parent else self.folder.name

    @cached_property
    def parent(self) -> "Run | None":
        """The run that this one is a part of."""
        return Run(self.folder.parents[1]) if self.folder.parent.name == "parts" else None

    @property
    def workspace_root(self) -> Path:
        return (self.parent or self).folder.parents[1]

    @cached_property
    def request(self) -> Request:
        return upgraded_request(Request.from_json(files.read_json(self.folder / "request.json"), f"Run {self.id}"))

    @property
    def study(self) -> str:
        """The study's name, or "" if the request cannot be read."""
        return "" if self.problem else self.request.study

    @property
    def problem(self) -> str | None:
        """Why the request cannot be read."""
        try:
            _ = self.request
        except UserError as error:
            return str(error)
        return None

    @property
    def cancel_requested(self) -> bool:
        return (self.folder / "cancel").exists()

    @property
    def status(self) -> str:
        """One of the values of `Status`, as plain text."""
        return self.state.status.value

    @property
    def is_done(self) -> bool:
        return self._stored_state().status is Status.DONE

    @property
    def is_active(self) -> bool:
        return self.state.status.is_active

    @property
    def shares_verdicts(self) -> bool:
        """Whether its cases are those of the run in `--cases`, and so are the verdicts on them."""
        return self.study in ("select", MONITOR) and self.request.cases is not None

    @property
    def is_of_new_images(self) -> bool:
        """Whether it is a run of `monitor`, or one that went on from such a run."""
        if self.study == MONITOR or not (self.request.cases and self.request.reference):
            return self.study == MONITOR
        with suppress(UserError):
            return self.is_for_labelling or "adapt" in self.summary
        return False

    @property
    def is_for_labelling(self) -> bool:
        """Whether its cases are new images that wait for a label, and not failures."""
        if self.study not in ("select", MONITOR):
            return False
        with suppress(UserError):  # a list must not fail for one damaged run. Whoever reads its cases is told
            return self.has_cases and bool(self.cases().about.get("unlabelled"))
        return self.study == MONITOR

    @property
    def state(self) -> State:
        state = self._stored_state()
        if not state.status.is_active or locks.is_held(self.folder):
            return state
        state = self._stored_state()  # it may have ended just before the lock was tried
        starting = state.status is Status.QUEUED and time.time() - state.updated < _TIME_TO_START
        if not state.status.is_active or starting:
            return state
        return replace(state, status=Status.CRASHED, error="Its process ended before the run did.")

    @cached_property
    def created(self) -> datetime:
        return datetime.fromtimestamp(self._stored_state().created, UTC)

    @property
    def summary(self) -> dict[str, Any]:
        """The result, with the keys of the command's `--json`. Until the run is done it holds no figure."""
        state = self.state
        result = files.read_json(self.folder / "summary.json") if state.status is Status.DONE else {"warnings": []}
        # Paths are stored relative to the folder, so that a workspace can be moved.
        for key in _FILE_KEYS:
            if key in result:
                result[key] = str(self.folder / result[key])
        if "tables" in result:
            result["tables"] = {name: str(self.folder / path) for name, path in result["tables"].items()}
        head = {"run": self.id, "folder": str(self.folder), "study": self.request.study, "status": state.status.value}
        if state.error:
            result["cause"] = state.error
        return {**head, **result}

    @property
    def env(self) -> dict[str, Any]:
        """Package versions, the device, and hashes of weights and data; empty until the run has started."""
        path = self.folder / "env.json"
        return files.read_json(path) if path.exists() else {}

    @property
    def has_model(self) -> bool:
        return os.path.exists(f"{self.folder}/model.json")

    @property
    def has_trainer(self) -> bool:
        """Whether its `method` is a trainer that went on from a model's own weights."""
        return self.study == "harden"

    @property
    def has_weights(self) -> bool:
        """Whether it has stored weights that can still be read."""
        return (self.folder / WEIGHTS_FILE).exists() and files.is_whole(self.folder / WEIGHTS_FILE)

    @property
    def has_cases(self) -> bool:
        return os.path.exists(f"{self.folder}/cases/000000.parquet")

    def is_whole(self) -> bool:
        """Say whether the run is done, and all that it wrote can still be read."""
        if not self.is_done or self.missing():
            return False
        stored = (path for path in self.folder.rglob("[!.]*") if path.suffix in _STORED_SUFFIXES)
        return all(files.is_whole(path) for path in stored if "reviews" not in path.relative_to(self.folder).parts)

    def missing(self) -> list[str]:
        """Name what a finished run wrote, and no longer has."""
        try:
            stored = files.read_json(self.folder / "summary.json")
        except UserError:
            return ["summary.json"]
        needed = ["env.json", *stored.get("tables", {}).values()]
        needed += [stored[key] for key in _FILE_KEYS if stored.get(key)]
        if self.study == "check":
            needed.append("pictures/samples.safetensors")
        if self.study in ("harden", "train") and self.request.model != CYCLEGAN:
            needed.append("model.json")
        if _cases_stored(self.study, stored) is not None:
            needed.append("cases/about.json")
        needed += [f"parts/{key}/request.json" for key in stored.get("parts", ())]
        needed += [f"cases/{table.stem}.safetensors" for table in (self.folder / "cases").glob("[!.]*.parquet")]
        lost = [name for name in needed if not (self.folder / name).exists()]
        if "cases/about.json" in needed and not lost:
            try:
                len(self.cases())
            except UserError:
                lost.append("some of its cases")
        return lost + [f"{name} of {key}" for key, part in self.parts().items() for name in part.missing()]

    def table_names(self) -> list[str]:
        """Return the names that `table` takes."""
        return sorted(path.stem for path in (self.folder / "tables").glob("[!.]*.parquet"))

    def table(self, name: str) -> "pd.DataFrame":
        if name not in self.table_names():
            raise unknown(f"table of run {self.id}", name, self.table_names())
        return files.read_table(self.folder / "tables" / f"{name}.parquet")

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {name: self.table(name) for name in self.table_names()}

    def pictures(self, name: str, rows: Sequence[int] | None = None) -> "Pixels":
        import numpy as np
        from safetensors import safe_open

        path = self.folder / "pictures" / f"{name}.safetensors"
        with files.reading(path), files.opened(path), safe_open(path, framework="np") as file:
            pixels = file.get_tensor("images") if rows is None else [file.get_slice("images")[row] for row in rows]
            return np.asarray(pixels, dtype=np.uint8)

    def patch(self) -> bytes | None:
        """Return the PNG of the patch that the run learnt for all images, if it has one."""
        path = self.folder / PATCH_FILE
        if not path.exists() and not self.summary.get("patch"):
            return None
        files.require_whole(path)
        return files.read_bytes(path)

    def cases(self) -> "CaseSet":
        """The failures stored so far."""
        from faultlens.core.store.cases import CaseSet  # only here, so that listing runs stays instant

        made = None
        with suppress(UserError):
            if self.is_done:
                made = _cases_stored(self.study, files.read_json(self.folder / "summary.json"))
        if made is None and not (self.folder / "cases" / "about.json").exists():
            raise UserError(f"Run {self.id} holds no test cases. Give a run of `generate` or `select`.")
        return CaseSet(self.folder / "cases", made)

    def parts(self) -> dict[str, "Run"]:
        found = runs_in(self.folder / "parts")
        return {part.folder.name: part for part in sorted(found, key=lambda part: part.created)}

    def _stored_state(self) -> State:
        try:
            record = files.read_json(self.folder / "status.json")
            return State(Status(record.pop("status", "")), **record)
        except (UserError, TypeError, ValueError) as error:
            return State(Status.CRASHED, created=self._requested(), error=str(error))

    def _requested(self) -> float:
        try:
            return (self.folder / "request.json").stat().st_mtime
        except OSError:
            return 0.0


def runs_in(folder: Path) -> list[Run]:
    """Return the runs directly in `folder`. Each is read once for as long as its request file stays the same."""
    if not os.path.isdir(folder):
        return []
    found = []
    for name in os.listdir(folder):
        try:
            request = os.stat(f"{folder}/{name}/request.json")
        except OSError:
            continue
        found.append(_known(str(folder), name, request.st_mtime_ns, request.st_size))
    return found


@lru_cache(maxsize=20_000)
def _known(folder: str, name: str, *_stamp: int) -> Run:
    return Run(Path(folder, name))


def _cases_stored(study: str, result: dict[str, Any]) -> int | None:
    """Return how many cases a finished run has stored, or None if its study stores none."""
    if study == "harden":
        has_none = {"corruptions", "repair", "adapt"} & result.keys()
        return None if has_none else int(result["before"]["replayed"]["total"])
    return result.get("selected" if study == "select" else "cases")
