"""From a run, or the file that was made of one, to its scoresheet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from faultlens.core.base.errors import UserError
from faultlens.core.reports.text.labels import model_label_of
from faultlens.core.results.baseline_file import read_baseline
from faultlens.core.results.scoresheet import Scoresheet, read_scoresheet
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace, is_run_id


def scoresheet_of(run: Run, result: Mapping[str, Any] | None = None) -> Scoresheet:
    """`result` is that of a run which is about to end."""
    if result is None and not run.is_done:
        raise UserError(f"Run {run.id} has not finished: its status is {run.status}.")
    return read_scoresheet(run, result or run.summary, model_label_of(run))


def scoresheet_named(name: str, workspace: Workspace) -> Scoresheet:
    """`name` is a run's id, a run's folder, or a baseline file."""
    if is_run_id(name):
        return scoresheet_of(workspace.find(name))
    path = Path(name)
    return scoresheet_of(Run(path)) if (path / "request.json").is_file() else read_baseline(path)
