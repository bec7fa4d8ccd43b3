"""`faultlens export` and `faultlens report`."""

import argparse

from faultlens.core.cli.flags import workspace_of
from faultlens.core.cli.output import Result
from faultlens.core.reports.export import publish
from faultlens.core.store.workspace import Workspace


def export(arguments: argparse.Namespace) -> Result:
    labels = hasattr(arguments, "labels")
    images = not hasattr(arguments, "no_images")
    result = publish.export(
        arguments.run, arguments.to, images=images, labels=labels, workspace=workspace_of(arguments)
    )
    what = f"the label file, with {result['corrected']:,} corrected," if labels else f"{result['cases']:,} cases"
    return Result(result, [f"Wrote {what} to {result['to']}.", *(f"Warning: {w}" for w in result["warnings"])])


def report(arguments: argparse.Namespace) -> Result:
    from faultlens.core.service.library import stored

    run = Workspace(workspace_of(arguments)).find(arguments.run)
    path = stored.report(run, arguments.to)
    return Result({"run": run.id, "to": str(path)}, [f"Wrote {path}, of run {run.id}."])
