"""The files of an export."""

from pathlib import Path
from typing import Any

from faultlens.core.base.errors import UserError
from faultlens.core.base.formats import require_readable
from faultlens.core.store import files

TABLE, ABOUT, VERDICT_TABLE = "cases.csv", "suite.json", "verdicts.csv"


def about_suite(folder: Path) -> dict[str, Any]:
    """Return what an export says of itself. A folder with just a cases.csv says nothing."""
    if not (folder / TABLE).is_file():
        raise UserError(f"{folder} has no {TABLE}. Give a folder that `faultlens export` wrote.")
    if not (folder / ABOUT).exists():
        return {}
    record = files.read_json(folder / ABOUT)
    require_readable(record, str(folder / ABOUT))
    return record
