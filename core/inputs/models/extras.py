"""The packages that only some models need."""

from importlib import import_module
from typing import Any

from faultlens.core.base import UserError


def import_extra(package: str, extra: str | None = None) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        command = f"pip install 'faultlens[{extra or package}]'"
        raise UserError(f"This model needs {package}. Install it with `{command}`.") from error
