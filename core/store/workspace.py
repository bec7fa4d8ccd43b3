"""The folder that holds a user's runs, downloads and caches."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from faultlens.core.base import Request, UserError
from faultlens.core.base.commands import HOME_VARIABLE, command_line, user_folder
from faultlens.core.base.errors import cause_of
from faultlens.core.base.file_names import storable
from faultlens.core.base.study_commands import LAST_RUN, STUDY_COMMANDS
from faultlens.core.store import files
from faultlens.core.store.run import ID_TIME, Run, runs_in
from faultlens.core.store.writer import create_run

PathLike = str | os.PathLike[str]

PIXEL_CACHE = "cache/pixels.sqlite"
_RUN_ID = re.compile(r"\d{8}-\d{6}-[a-z0-9-]+(\.[a-z0-9-]+)*")
_SHORT_ID = re.compile(r"[0-9a-f]{6}")


def is_run_id(name: str) -> bool:
    return _RUN_ID.fullmatch(name) is not None


def names_a_run(name: str) -> bool:
    """Say whether it has the form of a run's id, or of the end of one."""
    return is_run_id(name) or _SHORT_ID.fullmatch(name) is not None


def full_path(path: PathLike) -> Path:
    if "\0" in os.fspath(path):
        raise UserError(f"{os.fspath(path)!r} is not a path.")
    return Path(os.path.realpath(os.path.expanduser(path)))


class Workspace:
    def __init__(self, path: PathLike | None = None) -> None:
        """Use `path`, else FAULTLENS_HOME, else the user's data folder. Nothing is created until it is needed."""
        self.root = full_path(path or os.environ.get(HOME_VARIABLE) or user_folder())
        if os.path.exists(self.root) and not os.path.isdir(self.root):
            raise UserError(f"The workspace {self.root} is a file. Give a folder.")

    @property
    def cache(self) -> Path:
        """Derived data, which may be deleted at any time."""
        return self.root / "cache"

    @property
    def pixel_cache(self) -> Path:
        return self.root / PIXEL_CACHE

    @property
    def uploads(self) -> Path:
        return self.root / "uploads"

    @property
    def handed_over(self) -> Path:
        """Models and images that were Python objects, saved for a dashboard. Its runs refer to them."""
        return self.root / "from-python"

    @property
    def people(self) -> Path:
        return self.root / "people"

    @property
    def question_waiting(self) -> Path:
        """A file that exists while a page's question waits for the engine."""
        return self.cache / "question-waiting"

    @property
    def worker_log(self) -> Path:
        return self.cache / "worker.log"

    @property
    def _no_run(self) -> Path:
        """A file that exists while the newest command has made no run. It holds the cause, once that is known."""
        return self.root / "no-run"

    def create(self, request: Request) -> Run:
        name = f"{datetime.now(UTC).strftime(ID_TIME)}-{request.study}-{secrets.token_hex(3)}"
        try:
            run = create_run(self.root / "runs" / name, request)
            self._no_run.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"Cannot write in the workspace {self.root}: {error.strerror}.") from error
        return run

    @contextmanager
    def making_a_run(self) -> Iterator[None]:
        """From now until a run is created, `last` names none. So it does even if this process is killed."""
        self.note_no_run()
        try:
            yield
        except Exception as error:
            if os.path.exists(self._no_run):
                self.note_no_run(error)
            raise

    def note_no_run(self, error: Exception | None = None) -> None:
        cause = cause_of(error) if error else ""
        with suppress(OSError):  # without a folder, there is no earlier run to mistake
            self._no_run.write_bytes(storable(cause).encode())  # in place: on a full disk, an empty file still counts

    def last(self) -> Run:
        """Return the newest run, unless a later command made none."""
        newest = next(iter(self.runs()), None)
        with suppress(FileNotFoundError):
            cause = files.read_bytes(self._no_run).decode(errors="replace")
            fate = f"stopped before it had one: {cause}" if cause else "was interrupted, or is still loading."
            earlier = f" For the run before it, give its id, {newest.id}." if newest else ""
            raise UserError(f"`last` names no run, since the newest command {fate}{earlier}")
        if newest is None:
            raise UserError(f"`last` names no run, since there is none in {self.root}.")
        return newest

    def with_last_named(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Put the newest run's id for `last`, in each setting that takes a run."""
        takers = ["cases", "candidate"]
        if not os.path.exists(LAST_RUN):  # a saved model's folder, or a baseline, may have that name
            takers += ["model", "baseline"]
        named = [name for name in takers if isinstance(settings.get(name), str) and settings[name] == LAST_RUN]
        return {**settings, **{name: self.last().id for name in named}}

    def runs(self, *, parts: bool = False) -> list[Run]:
        """Every run, newest first; with `parts`, also the sub-runs of studies."""
        found = [run for run in runs_in(self.root / "runs") if is_run_id(run.id)]
        if parts:
            found += [part for run in found if run.study not in STUDY_COMMANDS for part in run.parts().values()]
        return sorted(found, key=lambda run: run.created, reverse=True)

    def in_full(self, name: str) -> str:
        """Return the id that ends in `name`, as pages shorten it, if just one does; otherwise `name`."""
        if not _SHORT_ID.fullmatch(name):
            return name
        ending = [run.id for run in self.runs() if run.id.endswith(f"-{name}")]
        return ending[0] if len(ending) == 1 else name

    def find(self, run_id: str) -> Run:
        if run_id == LAST_RUN:
            return self.last()
        run_id = self.in_full(run_id)
        folder = self.root / "runs" / run_id.replace(".", "/parts/")
        if not is_run_id(run_id) or not (folder / "request.json").exists():
            listing = command_line(["runs"], self.root)
            raise UserError(f"There is no run {run_id!r} in {self.root}. `{listing}` lists them.")
        return Run(folder)

    def cancel(self, run: Run) -> None:
        """Ask a run to stop at its next check. What it has stored is kept."""
        if not run.is_active:
            raise UserError(f"Run {run.id} is not running: its status is {run.status}.")
        ((run.parent or run).folder / "cancel").touch()
