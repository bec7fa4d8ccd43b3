"""The version that every stored format carries."""

from collections.abc import Mapping
from typing import Any

from faultlens.core.base.errors import UserError

FORMAT = 2
# How random numbers follow from a seed. Raise it when they change, since corruptions are compared draw by draw.
DRAWS = 2
FIRST_DRAWS = 1  # of a record that does not say


def require_readable(record: Mapping[str, Any], what: str) -> None:
    """Refuse a stored record that this version might misread."""
    version = record.get("format")
    if not isinstance(version, int):
        raise UserError(f"{what} has no format version, so faultlens did not write it.")
    if version > FORMAT:
        raise UserError(f"{what} has format {version}, and this faultlens reads up to {FORMAT}. Upgrade faultlens.")
