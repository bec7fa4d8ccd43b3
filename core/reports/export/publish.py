"""`export`, for the command and the library. It needs no engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.errors import naming_refusals
from faultlens.core.reports.export import clean_split, suite
from faultlens.core.reports.export.labels import corrected_labels
from faultlens.core.reports.export.new_labels import new_labels
from faultlens.core.store import files
from faultlens.core.store.locating import monitor_behind
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike, Workspace, full_path


@naming_refusals()
def export(
    run: Run | str,
    to: PathLike,
    *,
    images: bool = True,
    labels: bool = False,
    without_copies: bool = False,
    workspace: PathLike | None = None,
) -> dict[str, Any]:
    """Write a run's failures into the new folder `to`, and return what `faultlens export --json` prints.

    With `labels`, write instead an audit's label file as its reviewers corrected it, to the new file `to`.
    With `without_copies`, write its data without the test images that have a copy.
    """
    if not str(to):
        raise UserError(f"Give the {'file' if labels or without_copies else 'folder'} to export to.")
    found = run if isinstance(run, Run) else Workspace(workspace).find(run)
    path = full_path(to)
    if labels and without_copies:
        raise UserError("Export the corrected labels first, audit them, and export that run without its copies.")
    if labels and (monitor := monitor_behind(Workspace(found.workspace_root), found.id)):
        given = new_labels(monitor, path.name, path.parent)
        _write_new(path, given.content, {path.parent / name: image for name, image in given.beside.items()})
        return {"run": found.id, "to": str(path), "labelled": given.labelled, "warnings": given.warnings}
    if labels:
        corrected = corrected_labels(found, path.name)
        _write_new(path, corrected.content)
        return {"run": found.id, "to": str(path), "corrected": corrected.corrected, "warnings": corrected.warnings}
    if without_copies:
        content, kept = clean_split.without_copies(found, path.name)
        _write_new(path, content)
        return {"run": found.id, "to": str(path), "test_images": kept, "warnings": []}
    count, warnings = suite.export(found, path, images=images)
    return {"run": found.id, "to": str(path), "cases": count, "warnings": warnings}


def _write_new(path: Path, content: bytes, beside: Mapping[Path, bytes] | None = None) -> None:
    every = {**(beside or {}), path: content}
    if taken := next((one for one in reversed(every) if one.exists()), None):
        raise UserError(f"{taken} exists, and an export never overwrites. Give a new file.")
    try:
        for one, its_content in every.items():
            files.write_bytes(one, its_content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
