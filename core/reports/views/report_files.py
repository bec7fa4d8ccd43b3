"""The files that `report` writes of a run, by their endings."""

from collections.abc import Sequence
from pathlib import Path

from faultlens.core.base import UserError
from faultlens.core.base.file_names import storable, suffix_of
from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.views import junit, markdown
from faultlens.core.results.baseline_file import baseline_text
from faultlens.core.results.per_image import per_image_results
from faultlens.core.store import files
from faultlens.core.store.run import Run


def report_file(run: Run, name: str, methods: Sequence[MethodSchema]) -> bytes:
    match suffix_of(name):
        case "html" | "htm":
            from faultlens.core.reports.views import html  # only here: the others need no Plotly

            content = html.report(run, methods)
        case "md":
            content = markdown.report(run, methods)
        case "xml":
            content = junit.report(run)
        case "json":
            content = baseline_text(per_image_results(run))
        case "safetensors":
            if "stored_reference" not in run.summary:
                raise UserError(f"Run {run.id} has no reference to store. Give a finished run of monitor.")
            return files.read_bytes(Path(run.summary["stored_reference"]))
        case _:
            raise UserError(
                f"A report's name must end in .html, .md for Markdown, .xml for JUnit, .json for a baseline or "
                f".safetensors for a stored reference, not {name!r}."
            )
    return storable(content).encode()
