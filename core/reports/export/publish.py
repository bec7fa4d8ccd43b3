"""`export`, for the command and the library. It needs no engine."""

from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.errors import naming_refusals
from faultlens.core.reports.export import suite
from faultlens.core.reports.export.labels import corrected_labels
from faultlens.core.store import files
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike, Workspace, full_path


@naming_refusals()
def export(
    run: Run | str, to: PathLike, *, images: bool = True, labels: bool = False, workspace: PathLike | None = None
) -> dict[str, Any]:
    """Write a run's failures into the new folder `to`, and return what `faultlens export --json` prints.

    With `labels`, write instead an audit's label file as its reviewers corrected it, to the new file `to`.
    """
    if not str(to):
        raise UserError(f"Give the {'file' if labels else 'folder'} to export to.")
    found = run if isinstance(run, Run) else Workspace(workspace).find(run)
    if labels:
        return _export_labels(found, full_path(to))
    folder = full_path(to)
    count, warnings = suite.export(found, folder, images=images)
    return {"run": found.id, "to": str(folder), "cases": count, "warnings": warnings}


def _export_labels(run: Run, path: Path) -> dict[str, Any]:
    labels = corrected_labels(run, path.name)
    if path.exists():
        raise UserError(f"{path} exists, and an export never overwrites. Give a new file.")
    try:
        files.write_bytes(path, labels.content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    return {"run": run.id, "to": str(path), "corrected": labels.corrected, "warnings": labels.warnings}
