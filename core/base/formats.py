"""The version that every stored format carries."""

from collections.abc import Mapping
from typing import Any

from faultlens.core.base.errors import UserError

FORMAT = 2


def require_readable(record: Mapping[str, Any], what: str) -> None:
    """Refuse a stored record that this version might misread."""
    version = record.get("format")
    if not isinstance(version, int):
        raise UserError(f"{what} has no format version, so faultlens did not write it.")
    if version > FORMAT:
        raise UserError(f"{what} has format {version}, and this faultlens reads up to {FORMAT}. Upgrade faultlens.")
