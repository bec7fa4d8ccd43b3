"""The files of an export."""

from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.formats import require_readable
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.store import files

TABLE = "cases.csv"
ABOUT = "suite.json"
VERDICT_TABLE = "verdicts.csv"


def about_suite(folder: Path) -> dict[str, Any]:
    """Return what an export says of itself. A folder with just a cases.csv says nothing."""
    if not (folder / TABLE).is_file():
        raise UserError(f"{folder} has no {TABLE}. Give a folder that `faultlens export` wrote.")
    if not (folder / ABOUT).exists():
        return {}
    record = files.read_json(folder / ABOUT)
    require_readable(record, str(folder / ABOUT))
    classes = record.get("classes", ["", ""])
    count = record.get("cases", 0)
    if not (isinstance(classes, list) and len(classes) > 1 and all(isinstance(name, str) for name in classes)):
        raise UserError(f"{folder / ABOUT} must have at least two names under classes. Export the suite again.")
    if type(count) is not int or record.get("data") not in (None, *NAMED_SETS):
        raise UserError(f"{folder / ABOUT} has a count of cases or a data set that is not valid. Export it again.")
    return record
