"""`faultlens runs`: commands on stored runs that need no engine."""

import argparse

from faultlens.core.base import UserError
from faultlens.core.base.commands import command_line
from faultlens.core.base.schema import MethodSchema
from faultlens.core.cli.flags import workspace_of
from faultlens.core.cli.output import describe
from faultlens.core.cli.result import Result
from faultlens.core.reports.text.facts import columns
from faultlens.core.results.labels import data_label, model_label_of
from faultlens.core.store import files
from faultlens.core.store.catalog import cached_methods
from faultlens.core.store.deleting import delete_run
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.core.store.workspace import Workspace

_LOSSES_NAMED = 3


def manage_runs(arguments: argparse.Namespace) -> Result:
    workspace = Workspace(workspace_of(arguments))
    if arguments.action is None:
        return _listing(workspace)
    run = named_run(arguments, workspace)
    if arguments.action == "cancel":
        workspace.cancel(run)
        return Result({"run": run.id, "status": run.status}, [f"Asked {run.id} to stop. What it has found is kept."])
    if arguments.action == "delete":
        delete_run(workspace, run)
        return Result({"run": run.id, "deleted": True}, [f"Deleted {run.id}."])
    cached_methods(workspace, _described_methods)  # for the titles of the methods
    result = describe(run)
    if run.is_done and (missing := run.missing()):
        warning = f"This run has lost {', '.join(missing[:_LOSSES_NAMED])}.{files.remedy(run.folder / 'summary.json')}"
        result.record["warnings"].append(warning)
        result.lines.append(f"Warning: {warning}")
    return result


def named_run(arguments: argparse.Namespace, workspace: Workspace) -> Run:
    if arguments.run is None:
        listing = command_line(["runs"], workspace.root)
        raise UserError(f"`faultlens runs {arguments.action}` needs a run's id. `{listing}` lists them.")
    return workspace.find(arguments.run)


def _described_methods() -> list[MethodSchema]:
    from faultlens.core.engine.kinds import registry  # only if no command has cached them: it loads torch

    return registry.schemas()


def _listing(workspace: Workspace) -> Result:
    records = []
    rows = [("Run", "Status", "Took", "Model", "Data")]
    for run in workspace.runs():
        state = run.state
        records.append({"run": run.id, "status": state.status, "study": run.study, "folder": str(run.folder)})
        status = f"running {state.progress:.0%}" if state.status is Status.RUNNING else state.status
        subject = (model_label_of(run), data_label(run)) if run.study else ("unreadable", "")
        rows.append((run.id, status, f"{state.seconds:.0f} s", *subject))
    empty = [f"No runs yet in {workspace.root}. Try `{command_line(['study', 'tour'], workspace.root)}`."]
    return Result({"runs": records}, columns(rows) if records else empty)
