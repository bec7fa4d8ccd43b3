"""`faultlens export` and `faultlens report`."""

import argparse

from faultlens.core.cli.flags import workspace_of
from faultlens.core.cli.result import Result
from faultlens.core.reports.export import publish
from faultlens.core.store.workspace import Workspace

_WRITTEN = {
    "cases": "{:,} cases",
    "corrected": "the label file, with {:,} corrected,",
    "labelled": "the labels of {:,} new images",
    "test_images": "the data, with the {:,} test images that have no copy,",
}


def export(arguments: argparse.Namespace) -> Result:
    kinds = {name: hasattr(arguments, name) for name in ("labels", "without_copies")}
    images = not hasattr(arguments, "no_images")
    result = publish.export(arguments.run, arguments.to, images=images, **kinds, workspace=workspace_of(arguments))
    what = next(words.format(result[key]) for key, words in _WRITTEN.items() if key in result)
    return Result(result, [f"Wrote {what} to {result['to']}.", *(f"Warning: {w}" for w in result["warnings"])])


def report(arguments: argparse.Namespace) -> Result:
    from faultlens.core.service.library import stored

    run = Workspace(workspace_of(arguments)).find(arguments.run)
    path = stored.report(run, arguments.to)
    return Result({"run": run.id, "to": str(path)}, [f"Wrote {path}, of run {run.id}."])
