"""Reviewers' acts: verdicts, notes and undos. Each is a file of its own, written at once and never changed."""

import hashlib
import os
import re
import secrets
import threading
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.store import files
from faultlens.core.store.run import Run

Act = dict[str, Any]
_TIME_DIGITS = 20  # a file's name is the time in nanoseconds, a hyphen, and the act's id
_ACT_ID = re.compile(r"[0-9a-f]{6,32}")
_SOURCES = "reviews/sources.json"
_WRITING = threading.Lock()  # two tabs may send the same act at once


class ActLog:
    def __init__(self, run: Run) -> None:
        self.run = run

    def write(self, reviewer: str, act: Act, act_id: str | None = None) -> None:
        """Store an act. One with an `act_id` is stored once, however often it is given."""
        name = reviewer.strip()
        if not name:
            raise UserError("Give a reviewer's name first, so that the verdicts are kept as yours.")
        if act_id is not None and not _ACT_ID.fullmatch(act_id):
            raise UserError(f"{act_id!r} is not the id of a verdict.")
        folder = f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:24]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        with _WRITING:
            earlier = [os.path.basename(path) for path in self.stamp()]
            if act_id and act_id in map(id_of, earlier):
                return
            # Never before an earlier act, even if the clock has been set back.
            moment = max([time.time_ns(), *(int(file[:_TIME_DIGITS]) + 1 for file in earlier)])
            file = f"{moment:0{_TIME_DIGITS}d}-{act_id or secrets.token_hex(8)}.json"
            record = {"format": FORMAT, "reviewer": name, **act}
            try:
                files.write_json(self.run.folder / "reviews" / folder / file, record, durable=True)
            except OSError as error:
                raise UserError(f"The verdict was not saved: {error.strerror}. Those before it are safe.") from error

    def undo(self, reviewer: str, *, undoes: str | None = None, act_id: str | None = None) -> list[str]:
        """Take back this reviewer's act with the id `undoes`, or their latest. Return the cases that it was about."""
        for file, act in reversed(self.standing_of(reviewer).items()):
            if undoes in (None, id_of(file)):
                self.write(reviewer, {"undoes": file}, act_id)
                return list(act["cases"])
        return []

    def standing_of(self, reviewer: str) -> dict[str, Act]:
        return {file: act for file, act in standing_acts(self.stamp()).items() if act["reviewer"] == reviewer.strip()}

    def stamp(self) -> tuple[str, ...]:
        """Return the files that hold the acts. It changes whenever they do."""
        folders = [run.folder / "reviews" for run in self.lineage()]
        people = [entry.path for folder in folders if folder.is_dir() for entry in os.scandir(folder) if entry.is_dir()]
        return tuple(f"{person}/{name}" for person in people for name in os.listdir(person) if _is_act(name))

    def copy_to(self, other: Run) -> None:
        """Give another run the acts so far, and the runs that later ones come from: any of those may be deleted."""
        for path in map(Path, self.stamp()):
            if not (copy := other.folder / "reviews" / path.parent.name / path.name).exists():
                files.write_bytes(copy, path.read_bytes(), durable=True)
        sources = [run.id for run in self.lineage() if run.id != other.id]
        files.write_json(other.folder / _SOURCES, {"format": FORMAT, "runs": sources}, durable=True)

    def lineage(self) -> list[Run]:
        """Return the run, the one that it picked from, and so on. Some of them may have been deleted."""
        found = [self.run]
        while found[-1].shares_verdicts:
            picks = found[-1]
            if (picks.folder / _SOURCES).exists():
                return found + [self._beside(run_id) for run_id in files.read_json(picks.folder / _SOURCES)["runs"]]
            found.append(self._beside(str(picks.request.cases)))
        return found

    def _beside(self, run_id: str) -> Run:
        return Run((self.run.parent or self.run).folder.parent / run_id.replace(".", "/parts/"))


def id_of(file: str) -> str:
    return file[_TIME_DIGITS + 1 :].removesuffix(".json")


def standing_acts(paths: tuple[str, ...]) -> dict[str, Act]:
    """Return the verdicts and notes that were not undone, by the name of their file, oldest first."""
    acts = {os.path.basename(path): _read(path) for path in sorted(paths, key=os.path.basename)}
    undone = {act.get("undoes") for act in acts.values()}
    return {file: act for file, act in acts.items() if file not in undone and "cases" in act}


def _is_act(name: str) -> bool:
    return name.endswith(".json") and name[0] != "."  # copied through macOS, each file gains a ._ twin


@lru_cache(maxsize=50_000)
def _read(path: str) -> Act:
    record = files.read_json(Path(path))
    require_readable(record, path)
    return record
