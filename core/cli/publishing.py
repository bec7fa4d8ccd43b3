"""`faultlens export` and `faultlens report`."""

import argparse

from faultlens.core.cli.flags import workspace_of
from faultlens.core.cli.output import Result
from faultlens.core.reports.export import publish


def export(arguments: argparse.Namespace) -> Result:
    result = publish.export(
        arguments.run, arguments.to, images=not hasattr(arguments, "no_images"), workspace=workspace_of(arguments)
    )
    return Result(
        result, [f"Wrote {result['cases']:,} cases to {result['to']}.", *(f"Warning: {w}" for w in result["warnings"])]
    )


def report(arguments: argparse.Namespace) -> Result:
    from faultlens.core.service import api

    path = api.report(arguments.run, arguments.to, workspace=workspace_of(arguments))
    return Result({"run": arguments.run, "to": str(path)}, [f"Wrote {path}."])
