"""The folder that holds a user's runs, downloads and caches."""

import os
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path

from faultlens.core.base.commands import HOME_VARIABLE, command_line, user_folder
from faultlens.core.base.errors import UserError
from faultlens.core.base.request import Request
from faultlens.core.base.study_commands import STUDY_COMMANDS
from faultlens.core.store.run import ID_TIME, Run, runs_in
from faultlens.core.store.writer import create_run

PathLike = str | os.PathLike[str]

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

    def create(self, request: Request) -> Run:
        name = f"{datetime.now(UTC).strftime(ID_TIME)}-{request.study}-{secrets.token_hex(3)}"
        try:
            return create_run(self.root / "runs" / name, request)
        except OSError as error:
            raise UserError(f"Cannot write in the workspace {self.root}: {error.strerror}.") from error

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
