"""The library's calls that compute nothing: they list what there is, and write files of a run."""

from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.schema import MethodSchema
from faultlens.core.base.study_commands import LAST_RUN
from faultlens.core.reports.export import publish
from faultlens.core.reports.views.no_result import write_no_result
from faultlens.core.reports.views.report_files import report_file
from faultlens.core.service.library.checking import library_call
from faultlens.core.service.library.run import Run, described_methods
from faultlens.core.store import files
from faultlens.core.store.run import Run as StoredRun
from faultlens.core.store.workspace import PathLike, Workspace, full_path


@library_call
def export(
    run: StoredRun | str,
    to: PathLike,
    *,
    images: bool = True,
    labels: bool = False,
    without_copies: bool = False,
    workspace: PathLike | None = None,
) -> dict[str, Any]:
    """Write a run's failures as PNG files and a CSV: a suite that `evaluate` and `audit` can replay.

    Args:
        run: The run, its id, or "last".
        to: A new folder; with `labels` or `without_copies`, a new file.
        images: If False, write only the labels and verdicts.
        labels: Write instead an audit's label file, as its reviewers corrected it; or the labels given to new images.
        without_copies: Write instead an audit's data without the test images that have a copy, as a .csv or an .npz.
        workspace: Where to look for a run that is given by its id.

    Returns:
        What `faultlens export --json` prints.
    """
    return publish.export(_as_stored(run, workspace), to, images=images, labels=labels, without_copies=without_copies)


@library_call
def report(run: StoredRun | str, to: PathLike, *, workspace: PathLike | None = None) -> Path:
    """Write a run's report as one file, and return its path.

    Args:
        run: The run, its id, or "last".
        to: The file. Its ending says which kind: .html, .md for a pull request, .xml for JUnit, .json for a
            baseline, or .safetensors for the reference of a run of `monitor`.
        workspace: Where to look for a run that is given by its id.
    """
    path = full_path(to)
    try:
        content = report_file(_as_stored(run, workspace), path.name, methods())
    except UserError as error:
        if run == LAST_RUN:
            write_no_result(path, str(error))
        raise
    try:
        files.write_bytes(path, content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    return path


@library_call
def runs(workspace: PathLike | None = None) -> list[Run]:
    """Return the stored runs, newest first.

    Args:
        workspace: Where they are kept. By default FAULTLENS_HOME, or your data folder.
    """
    return [Run(run.folder) for run in Workspace(workspace).runs()]


@library_call
def open_run(run_id: str, workspace: PathLike | None = None) -> Run:
    """Return a stored run.

    Args:
        run_id: Its id, the six characters that end it, or "last" for the newest.
        workspace: Where it is kept. By default FAULTLENS_HOME, or your data folder.
    """
    return Run(Workspace(workspace).find(run_id).folder)


@library_call
def methods() -> list[MethodSchema]:
    """Describe every attack, fuzzer, corruption, criterion, selector, trainer and study, with its options."""
    return described_methods()


def _as_stored(run: StoredRun | str, workspace: PathLike | None) -> StoredRun:
    """The library's run adds columns to its tables, and no file should have those."""
    return StoredRun(run.folder) if isinstance(run, StoredRun) else Workspace(workspace).find(run)
