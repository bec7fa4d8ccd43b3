"""The library's `export`, which needs no engine."""

from typing import Any

from faultlens.core.base.errors import UserError, naming_refusals
from faultlens.core.reports.export import suite
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike, Workspace, full_path


@naming_refusals()
def export(run: Run | str, to: PathLike, *, images: bool = True, workspace: PathLike | None = None) -> dict[str, Any]:
    """Write a run's failures into the new folder `to`, and return what `faultlens export --json` prints."""
    if not str(to):
        raise UserError("Give the folder to export to.")
    found = run if isinstance(run, Run) else Workspace(workspace).find(run)
    folder = full_path(to)
    count, warnings = suite.export(found, folder, images=images)
    return {"run": found.id, "to": str(folder), "cases": count, "warnings": warnings}
